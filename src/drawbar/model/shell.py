"""Reads the script of a `sh -c` container well enough to warn about it. Nothing here runs it.

Quotes, comments, here-documents, pipes and lists are understood. Control flow is not: callers get
the commands in the order written.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from msgspec import Struct

from drawbar.model.kind import Manifest

_SHELL = re.compile(r"(?:ba|da|a|z|k)?sh")
_SCRIPT_FLAG = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*")
_TOKEN = re.compile(
    r"""(?P<skip>[ \t]+|\\\n|\#[^\n]*)
    |(?P<redirect>\d?(?:<<<|<<-?|>>|>&|<&|>\||[<>](?!\())|&>>?)
    |(?P<word>(?:
        [$<>]\((?:[^()]|\([^()]*+\))*+\) | `[^`]*+` | '[^']*+' | "(?:\\.|[^"\\])*+" | \\.
        | [^\s;&|()<>'"`\\]
    )++)
    |(?P<separator>&&|\|\||\|&|[;&|()\n])""",
    re.VERBOSE | re.DOTALL,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PREFIXES = ("exec", "time", "env", "nohup", "stdbuf", "timeout", "nice")
_PREFIX_ARGUMENT = re.compile(r"-.*|[0-9.]+[smhd]?")
_KEYWORDS = ("then", "else", "do", "{")  # a command follows on the same line


class Command(Struct, frozen=True):
    words: tuple[str, ...]  # with no quotes or redirections
    writes: tuple[str, ...] = ()  # where its output is redirected to
    then: str = ";"  # what joins it to the next command: one of ; & && || | ( )

    @property
    def call(self) -> tuple[str, ...]:
        """The program and its arguments, without assignments and wrappers such as `exec`."""
        is_wrapped = False
        for index, word in enumerate(self.words):
            if word in _PREFIXES:
                is_wrapped = True
            elif not (
                word in _KEYWORDS
                or _ASSIGNMENT.match(word)
                or (is_wrapped and _PREFIX_ARGUMENT.fullmatch(word))
            ):
                return self.words[index:]
        return ()

    @property
    def program(self) -> str:
        return PurePosixPath(self.call[0]).name if self.call else ""


class Script(Struct, frozen=True):
    text: str
    options: tuple[str, ...]  # the shell's own, such as `-ec`
    field: str  # where it is in the container, such as `args[0]`


def command_words(container: Manifest) -> list[tuple[str, str]]:
    """The words of a container's command and arguments, each with its field."""
    return [
        (str(word), f"{field}[{index}]")
        for field in ("command", "args")
        for index, word in enumerate(container.get(field) or ())
    ]


def script_of(container: Manifest) -> Script | None:
    words = command_words(container)
    options: list[str] | None = None
    for word, field in words:
        if options is None:
            options = [] if _SHELL.fullmatch(PurePosixPath(word).name) else None
        elif word.startswith("-") or (options and options[-1].endswith("o")):
            options.append(word)
        else:
            is_script = any(map(_SCRIPT_FLAG.fullmatch, options))
            return Script(word, tuple(options), field) if is_script else None
    return None


def commands_of(container: Manifest) -> list[Command]:
    """The commands of a container's script, or else its one command."""
    if script := script_of(container):
        return list(_commands(script.text))
    return [Command(tuple(word for word, _ in command_words(container)))]


def _commands(text: str) -> Iterator[Command]:
    words: list[str] = []
    writes: list[str] = []
    documents: list[str] = []
    at, redirect, text = 0, "", f"{text}\n"
    # Text that is no token, such as an open quote, ends the reading.
    while token := _TOKEN.match(text, at):
        at = token.end()
        if token["redirect"]:
            redirect = token["redirect"].lstrip("0123456789")
        elif token["word"]:
            word = re.sub("['\"]", "", token["word"])
            if redirect in ("<<", "<<-"):
                documents.append(word.lstrip("\\"))
            elif redirect in (">", ">>", ">|", "&>", "&>>"):
                writes.append(word)
            elif not redirect:
                words.append(word)
            redirect = ""
        elif separator := token["separator"]:
            if words or writes:
                then = {"\n": ";", "|&": "|"}.get(separator, separator)
                yield Command(tuple(words), tuple(writes), then)
            words, writes = [], []
            while separator == "\n" and documents:
                end = re.compile(rf"^\t*{re.escape(documents.pop(0))}$", re.MULTILINE)
                at = found.end() if (found := end.search(text, at)) else len(text)
