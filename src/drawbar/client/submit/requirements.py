"""Finds the files that a requirements file needs. Everything else in it is left to pip."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from drawbar.common.text import decode

_MAX_BYTES = 1 << 20
_MAX_FILES = 50
_OUTSIDE = ".drawbar/requirements"  # where those go that are not in the code's folder
_OPTION = re.compile(r"(-[rcef]|--(?:requirement|constraint|editable|find-links)\b)[ =]*(.+)")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# In a URL, as USER:PASSWORD@ or as TOKEN@. pip fills in a ${VARIABLE} itself.
PASSWORD = re.compile(r"://[^/\s:@]*:(?!\$\{)[^/\s@]+@|https?://(?!\$\{)[^/\s:@]+@")
_OTHER_FORMATS = {
    (".toml", "setup.py", "setup.cfg"): "write `-e .` in a requirements.txt, and send --code",
    (".yaml", ".yml"): "list its packages in a requirements.txt",
    ("Pipfile", "uv.lock", "poetry.lock", "Pipfile.lock"): "export it as a requirements.txt",
}


class BadRequirements(Exception):
    """The message says what to change."""


@dataclass(slots=True)
class Requirements:
    folder: Path  # the job's working directory, from which pip finds local packages
    files: list[Path] = field(default_factory=list)  # the one named, then those that it includes
    packages: list[Path] = field(default_factory=list)  # wheels, archives, and folders of them
    projects: list[Path] = field(default_factory=list)  # folders that pip builds
    has_password: bool = False

    def path_in_job(self, file: Path) -> str:
        """Where one of `files` is in the working directory. They keep their relative places."""
        inside = all(each.is_relative_to(self.folder) for each in self.files)
        if inside:
            return file.relative_to(self.folder).as_posix()
        top = os.path.commonpath([each.parent for each in self.files])
        return f"{_OUTSIDE}/{file.relative_to(top).as_posix()}"


def read_requirements(file: Path, folder: Path) -> Requirements:
    for endings, remedy in _OTHER_FORMATS.items():
        if file.name.endswith(endings):
            raise BadRequirements(f"--requirements: {file} is not in pip's format; {remedy}")
    found = Requirements(folder.resolve())
    if not os.path.exists(file) and os.path.isfile(folder / file):  # noqa: PTH110, PTH113
        file = folder / file
    _read(file, found, "--requirements")
    return found


def _read(file: Path, found: Requirements, named_by: str) -> None:
    if not os.path.isfile(file):  # noqa: PTH113 (this one takes any name, quietly)
        raise BadRequirements(f"{named_by}: {file} is not a file; check the path")
    path = file.parent.resolve() / file.name
    if path in found.files:
        return
    if len(found.files) == _MAX_FILES:
        raise BadRequirements(f"{named_by}: over {_MAX_FILES} files are included; merge some")
    found.files.append(path)
    for number, line in _lines(file, named_by):
        where = f"{file}:{number}"
        found.has_password |= bool(PASSWORD.search(line))
        option = _OPTION.fullmatch(line)
        flag, value = (option[1].lstrip("-")[0], _first_word(option[2])) if option else ("", line)
        if "${" in value or (not option and line.startswith("-")):
            continue
        if flag in ("r", "c"):
            if "://" not in value:
                _read(Path(os.path.normpath(file.parent / value)), found, where)
        elif flag == "f":
            places = (top / value for top in (path.parent, found.folder))
            found.packages += [place.resolve() for place in places if os.path.exists(place)][:1]  # noqa: PTH110
        elif local := _local_path(value, is_editable=flag == "e"):
            target = (found.folder / local).resolve()
            if not os.path.exists(target):  # noqa: PTH110
                raise BadRequirements(
                    f"{where}: {local} is not in {found.folder}, the job's working directory; "
                    "write the path from there, or choose the folder with --code DIR"
                )
            (found.projects if target.is_dir() else found.packages).append(target)


def _lines(file: Path, named_by: str) -> Iterator[tuple[int, str]]:
    try:
        with file.open("rb") as opened:
            data = opened.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadRequirements(f"{named_by}: {file} cannot be read: {error.strerror}") from error
    if len(data) > _MAX_BYTES:
        raise BadRequirements(f"{named_by}: {file} has over 1 MiB; name a list of packages")
    start = ""
    for number, line in enumerate([*decode(data, "replace").splitlines(), ""], 1):
        line = start + re.sub(r"(^|\s)#.*", "", line)
        start = line[:-1] if line.endswith("\\") else ""
        if line.strip() and not start:
            yield number, line.strip()


def _first_word(text: str) -> str:
    try:
        return next(iter(shlex.split(text)), "")
    except ValueError:
        return text


def _local_path(text: str, *, is_editable: bool) -> str:
    """The relative path in a requirement, as in `./lib[gpu]; python_version < "3.12"`, or ""."""
    path = re.split(r"[;\[]|\s--", text)[0].strip()
    is_path = path.startswith(".") or "/" in path or path.endswith(_ARCHIVES) or is_editable
    return path if is_path and not re.search(r"^[/~]|[@:\0]", path) else ""
