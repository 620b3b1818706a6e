"""Reads the FILE argument of a command. Every command reads its files through here."""

import random
import sys
from pathlib import Path

from msgspec import Struct

from drawbar.cli.errors import UNUSABLE, stop
from drawbar.frameworks.registry import FRAMEWORKS, read_job
from drawbar.jobs.contents import Contents, read_contents, with_name
from drawbar.jobs.documents import MAX_FILE_BYTES, Message
from drawbar.jobs.kind import Manifest
from drawbar.jobs.model import Job
from drawbar.jobs.text import listed, printable

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # the API server's, which spell no words


class Input(Struct, frozen=True):
    name: str  # the file, as messages call it
    folder: Path
    contents: Contents
    suffix: str  # what completes a `generateName`


class LoadedJob(Struct, frozen=True):
    manifest: Manifest  # mended, rewritten as `v1`, with a name and with no status
    job: Job
    others: list[Manifest]  # the file's other objects, such as ConfigMaps and Secrets
    folder: Path


class UnreadableFile(Exception):
    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def load(path: str | Path) -> Input:
    """Read a file, or standard input for `-`. What is wrong inside it is in the contents."""
    is_stdin = str(path) == "-"
    try:
        if is_stdin:
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
    except IsADirectoryError:
        raise UnreadableFile(path, "is a folder; name a manifest file in it") from None
    except OSError as error:
        raise UnreadableFile(path, f"cannot be read: {error.strerror}") from None
    kinds = {name: framework.kind for name, framework in FRAMEWORKS.items()}
    suffix = "".join(random.choices(_SUFFIX_LETTERS, k=5))
    contents = read_contents(data, kinds, read_job, suffix)
    if is_stdin:
        return Input("<stdin>", Path.cwd(), contents, suffix)
    # A pipe, such as `<(helm template .)`, lies in no folder of the user's.
    folder = Path(path).absolute().parent if Path(path).is_file() else Path.cwd()
    return Input(str(path), folder, contents, suffix)


def describe(name: str, message: Message, level: str = "") -> str:
    """One line, in the form that editors and CI systems turn into a link."""
    place = f"{name}:{message.line}" if message.line else name
    parts = [place, level or ("error" if message.is_error else "warning")]
    text = ": ".join(filter(None, [*parts, message.path, message.text]))
    return printable(text).replace("\n", "\\n")


def no_job_in(name: str) -> str:
    return f"no training job in {name}; `kind` must be one of {', '.join(FRAMEWORKS)}"


def load_valid(path: str | Path) -> Input:
    """A file with at least one job and no errors. Prints its messages, and exits if it is not."""
    try:
        loaded = load(path)
    except UnreadableFile as error:
        stop(str(error))
    for message in loaded.contents.messages:
        print(describe(loaded.name, message), file=sys.stderr)
    if loaded.contents.errors:
        raise SystemExit(UNUSABLE)
    if not loaded.contents.jobs:
        stop(no_job_in(loaded.name))
    return loaded


def load_one_job(path: str | Path) -> LoadedJob:
    """The one valid job in a file. Prints the file's messages, and exits if there is none."""
    loaded = load_valid(path)
    found, *more = loaded.contents.jobs
    if more:
        jobs = listed([f"{each.name} (line {each.node.line})" for each in (found, *more)])
        stop(f"{loaded.name} holds several jobs, {jobs}; give each a file of its own")
    manifest = with_name(found.manifest, loaded.suffix)
    return LoadedJob(manifest, found.job, loaded.contents.others, loaded.folder)
