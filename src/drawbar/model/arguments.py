"""The arguments of a job's own program: where they are in its command, and how to change some."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from drawbar.model.code import own_command
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.shell import commands_of, script_of

_FLAG = re.compile(r"--?[^\W\d][^\s=]*(?==|$)")
_SETTING = re.compile(r"[+~]{0,2}([^\W\d][\w./@-]*)=")  # as Hydra and torchtune take them
_SHELL_ARGUMENTS = re.compile(r"\$[@*]|\$\{[@*]\}")
_LAUNCHERS = ("mpirun", "mpiexec", "horovodrun", "torchrun", "deepspeed", "launch")
_SCRIPT_ENDINGS = (".py", ".sh")


class Call(Struct, frozen=True):
    """A container's command and args, split after the name of the program."""

    start: Sequence[str]  # as they are in the manifest
    written: Sequence[str]  # the arguments, likewise

    @property
    def dollar(self) -> str:
        """How to write `$`. The kubelet and torchrun each turn `$$` into `$`."""
        is_torchrun = any(PurePosixPath(word).name == "torchrun" for word in self.start)
        return "$$$$" if is_torchrun else "$$"

    @property
    def includes_program(self) -> bool:
        """Whether the arguments are a launcher's, with a program somewhere among them."""
        return bool(self.start) and PurePosixPath(self.start[-1]).name in _LAUNCHERS

    @property
    def arguments(self) -> list[str]:
        return [word.replace(self.dollar, "$") for word in self.written]


def call_of(container: Manifest) -> Call | None:
    """None if the command is not known, or is a shell's script that passes no arguments on."""
    command = own_command(container.get("command") or ())
    words = [str(word) for word in (*command, *(container.get("args") or ()))]
    first = 0
    if script := script_of(container):
        first = words.index(script.text) + 2  # the word after the script is its `$0`
        if first > len(words) or not _SHELL_ARGUMENTS.search(script.text):
            return None
    at = _end_of_program(words[first:])
    if at is None:
        at = _first_flag(words) if command and not first else 0
    return Call(words[: first + at], words[first + at :]) if words else None


def arguments_of(job: Job) -> list[str]:
    """The arguments that tell a job from others with the same code. They are only to be shown."""
    # A role with a `.py` file is the one that trains, where others only fetch or wait.
    for role in sorted(job.roles, key=lambda role: (role.is_idle, ".py" not in role.command_line)):
        if call := call_of(role.trainer):
            return call.arguments
        for command in reversed(commands_of(role.trainer)):
            if (at := _end_of_program(command.call)) is not None:
                return list(command.call[at:])
    return []


def _end_of_program(words: Sequence[str]) -> int | None:
    """The index after the script or module, past any launcher and its flags."""
    for at, word in enumerate(words):
        if word.endswith(_SCRIPT_ENDINGS) and not word.startswith("-"):
            return at + 1
        if word in ("-m", "--module", "--") and at + 1 < len(words):
            name = words[at + 1]
            if not name.startswith(("-", "torch.distributed.", "accelerate.")):
                return at + 2
    return None


def _first_flag(words: Sequence[str]) -> int:
    starts = (at for at, word in enumerate(words) if at and is_named(word))
    return next(starts, len(words))


def is_named(word: str) -> bool:
    """Whether it begins an argument that has a name: `--lr`, `--lr=0.1` or `lr=0.1`."""
    return bool(_FLAG.match(word) or _SETTING.match(word))


class _Option(Struct, frozen=True):
    name: str  # empty for a word that belongs to no flag
    words: list[str]
    values: int

    @property
    def key(self) -> tuple[str, str]:
        """`--set a=1` and `--set b=2` are different options."""
        is_pair = len(self.words) == 2 and (setting := _SETTING.match(self.words[1]))
        return self.name, setting[1] if is_pair and setting else ""


def with_changes(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """Put each new option in the place of the old one of its name, or else after the old ones.

    Only the program knows which words belong to a flag. So an old option is replaced only if it
    stands once, with as many values. Otherwise both stay, and parsers let the later one win.
    """
    end = old.index("--") if "--" in old else len(old)
    options, changes = list(_options(old[:end])), list(_options(new))
    counts = Counter(each.key for each in options), Counter(each.key for each in changes)
    places = {(each.key, each.values): at for at, each in enumerate(options) if each.name}
    for change in changes:
        at = places.get((change.key, change.values))
        if at is not None and all(count[change.key] == 1 for count in counts):
            first, was = change.words[0], options[at].words[0]
            # Hydra needs the `+` of a key that is not in the config.
            plus = "" if first[0] in "+~" else was[: len(was) - len(was.lstrip("+"))]
            options[at] = _Option(change.name, [plus + first, *change.words[1:]], change.values)
        else:
            options.append(change)
    return [*(word for each in options for word in each.words), *old[end:]]


def _options(words: Sequence[str]) -> Iterator[_Option]:
    at = 0
    while at < len(words):
        word, end = words[at], at + 1
        flag, setting = _FLAG.match(word), _SETTING.match(word)
        if flag and flag[0] == word:
            end += end < len(words) and not _FLAG.match(words[end])
            while end < len(words) and not is_named(words[end]):
                end += 1
            yield _Option(word, list(words[at:end]), end - at - 1)
        else:
            yield _Option(flag[0] if flag else setting[1] if setting else "", [word], 1)
        at = end
