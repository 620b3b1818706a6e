"""Chooses the files that are sent with a job, and reads them."""

import os
import posixpath
import re
import stat
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec, PathSpec

from drawbar.client.submit.code import MAX_BYTES, MAX_FILES, CodeFile
from drawbar.client.submit.needs import imported_modules, missing_files
from drawbar.client.submit.requirements import Requirements
from drawbar.common.text import decode, listed
from drawbar.installer import install
from drawbar.model.code import INSTALLER

_MAX_WARNINGS = 10
_NEVER_SENT = (
    ".git .hg .svn .drawbar __pycache__ *.pyc .ipynb_checkpoints .mypy_cache .pytest_cache "
    ".ruff_cache .tox .idea .vscode .DS_Store node_modules .gitignore .dockerignore"
)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_SECRET_NAMES = (
    ".env .env.* *.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .git-credentials .s3cfg .boto "
    ".aws .azure .docker .gnupg .kube .ssh kubeconfig *.kubeconfig id_rsa* id_dsa* id_ecdsa* "
    "id_ed25519* *.pem *.key *.p12 *.pfx *.jks *.tfstate credentials credentials.* secret.* "
    "secrets.* secrets .secrets token token.txt kaggle.json service-account*.json"
)
_NOT_SECRET = (".example", ".sample", ".template", ".py")
_SECRET_TEXT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\\n|\s)+[A-Za-z0-9+/]{20}"
    rb"|\b(?:hf_[A-Za-z0-9]{34}|gh[pousr]_[A-Za-z0-9]{36}|AKIA[A-Z0-9]{16})\b"
    rb"|^kind: *Secret\s*$|\bclient-key-data: *\S{20}",
    re.MULTILINE,
)
# One of these is in each match of the pattern, and they are far quicker to look for.
_SECRET_WORDS = b"PRIVATE hf_ ghp_ gho_ ghu_ ghs_ ghr_ AKIA Secret client-key-data".split()
_REMEDY = (
    "List what the job does not need in .dockerignore or .gitignore, give --code a smaller "
    "folder, or put data on a --volume"
)
_GitRules = list[tuple[Path, GitIgnoreSpec]]  # each with its folder, the outermost first


class CannotPack(Exception):
    """The code cannot be sent as it is. The message says what to change."""


@dataclass(slots=True)
class Packed:
    files: list[CodeFile] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)  # left out
    unsupported: list[str] = field(default_factory=list)  # left out, each with its reason
    ignored: list[str] = field(default_factory=list)  # left out by ignore files
    warnings: list[str] = field(default_factory=list)
    unused_requirements: str = ""  # such a file, if it is sent and nothing installs it


def pack_script(script: Path, command: str, requirements: Requirements | None = None) -> Packed:
    packed = _read(script.parent, {}, {script.name: script, **_to_install(requirements)}, Packed())
    _check_requirements(packed, requirements)
    source = next(file.data for file in packed.files if file.path == script.name)
    if siblings := _imported_siblings(script, source):
        packed.warnings.append(
            f"{script.name} imports {listed(siblings)} from its folder, and only the script "
            "is sent; send the folder with --code DIR"
        )
    missing = missing_files(script.parent, packed.files, script.name, command)
    for user, paths in missing.items():
        if paths := [p for p in paths if p.partition("/")[0].removesuffix(".py") not in siblings]:
            packed.warnings.append(_not_sent(user, paths, "send the folder with --code DIR"))
    return packed


def pack_requirements(requirements: Requirements) -> Packed:
    """For a job whose code is in its image."""
    packed = _read(requirements.folder, {}, _to_install(requirements), Packed())
    _check_requirements(packed, requirements)
    return packed


def pack_folder(
    folder: Path, script: str | None, command: str, requirements: Requirements | None = None
) -> Packed:
    """Pack a folder. The script, given by its path in it, is sent even if it is ignored."""
    packed = Packed()
    named = ({script: folder / script} if script else {}) | _to_install(requirements)
    _read(folder, dict(_Walk(folder, packed, named).files()), named, packed)
    _check_requirements(packed, requirements)
    if not requirements:
        packed.unused_requirements = _unused_requirements(packed.files, command)
    if not packed.files:
        raise CannotPack(
            f"--code: {folder} has no file that can be sent; check it and its ignore files"
        )
    missing = list(missing_files(folder, packed.files, script, command).items())
    remedy = "if the job needs that, correct the ignore file, or put it in the image or a --volume"
    packed.warnings += [_not_sent(*each, remedy) for each in missing[:_MAX_WARNINGS]]
    if rest := sorted({path for _, paths in missing[_MAX_WARNINGS:] for path in paths}):
        packed.warnings.append(_not_sent("other code", rest, remedy))
    return packed


def _to_install(requirements: Requirements | None) -> dict[str, Path]:
    """The files that an install needs, by their paths in the job. They go even if ignored."""
    if not requirements:
        return {}
    folder = requirements.folder
    inside = (path for path in requirements.packages if path.is_relative_to(folder))
    packages = (each for p in inside for each in (p.glob("*.whl") if p.is_dir() else [p]))
    return {
        INSTALLER: Path(install.__file__),
        **{requirements.path_in_job(file): file for file in requirements.files},
        **{each.relative_to(folder).as_posix(): each for each in packages},
    }


def _check_requirements(packed: Packed, requirements: Requirements | None) -> None:
    if not requirements:
        return
    name, folder = requirements.files[0].name, requirements.folder
    sent = {folder / file.path for file in packed.files}
    for path in (*requirements.projects, *requirements.packages):
        # A folder of packages outside the code may well be one on a volume.
        is_elsewhere = path in requirements.packages and path.is_dir()
        if not (is_elsewhere or sent & {path, path / "pyproject.toml", path / "setup.py"}):
            raise CannotPack(
                f"{name} installs {path}, which will not be sent; give --code a folder that "
                "holds it, and keep it out of the ignore files"
            )
    if requirements.has_password:
        packed.warnings.append(
            f"{name} has a password in a URL, which all who can read ConfigMaps there will see; "
            "write ${NAME} in its place, and pass that with --secret"
        )


def _unused_requirements(files: Sequence[CodeFile], command: str) -> str:
    name = "requirements.txt"
    starters = (file.data for file in files if file.path.endswith((".sh", ".bash")))
    is_used = name in command or any(name.encode() in data for data in starters)
    return name if any(file.path == name for file in files) and not is_used else ""


def _not_sent(user: str, paths: Sequence[str], remedy: str) -> str:
    return f"{user} uses {listed(paths, 10)}, which will not be sent; {remedy}"


def format_size(size: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def _read(folder: Path, sizes: dict[str, int], named: dict[str, Path], packed: Packed) -> Packed:
    """Read the files that were found, and those that the user has named, which always go."""
    sizes = sizes | {path: file.stat().st_size for path, file in named.items() if file.is_file()}
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = [f"{path} ({format_size(n)})" for path, n in Counter(sizes).most_common(5)]
        raise CannotPack(
            f"the code has {format_size(total)}, and at most {MAX_BYTES >> 20} MiB can be sent "
            f"with a job. The largest: {', '.join(largest)}. {_REMEDY}"
        )
    if len(sizes) > MAX_FILES:
        _refuse_count(f"{len(sizes)} files", list(sizes))
    for path in sorted(sizes):
        file = named.get(path, folder / path)
        try:
            data, mode = file.read_bytes(), file.stat().st_mode
        except OSError as error:
            raise CannotPack(
                f"{file} cannot be read: {error.strerror}; fix that, or ignore the file"
            ) from error
        if _holds_secret(data):
            if path not in named:
                packed.secrets.append(path)
                continue
            packed.warnings.append(
                f"{path} seems to hold a key or token, which all who can read ConfigMaps there "
                "will see; pass it with --secret NAME"
            )
        packed.files.append(CodeFile(path, data, bool(mode & stat.S_IXUSR)))
    return packed


def _holds_secret(data: bytes) -> bool:
    return any(word in data for word in _SECRET_WORDS) and bool(_SECRET_TEXT.search(data))


def _refuse_count(amount: str, paths: Sequence[str]) -> None:
    folders = Counter(path.partition("/")[0] + "/" if "/" in path else "./" for path in paths)
    fullest = ", ".join(f"{name} ({count})" for name, count in folders.most_common(3))
    raise CannotPack(
        f"the code has {amount}, and at most {MAX_FILES} can be sent with a job. "
        f"Most are in {fullest}. {_REMEDY}"
    )


def _imported_siblings(script: Path, source: bytes) -> list[str]:
    tops = sorted(imported_modules(source) - {script.stem})
    here = script.parent
    return [top for top in tops if (here / f"{top}.py").exists() or any(here.glob(f"{top}/*.py"))]


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def _is_secret(name: str) -> bool:
    return _matches(name.lower(), _SECRET_NAMES) and not name.endswith(_NOT_SECRET)


def _lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return []
    except OSError as error:
        raise CannotPack(
            f"{path} cannot be read: {error.strerror}; fix that, or what it lists would be sent"
        ) from error
    return decode(data, "replace").splitlines()


def _valid_patterns(lines: Sequence[str]) -> Iterator[str]:
    """Skip lines that are not patterns, as Git does."""
    for line in lines:
        try:
            GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            continue
        yield line


def _docker_lines(folder: Path) -> Iterator[str]:
    """Translate .dockerignore to Git's patterns: each starts at the top and matches files too."""
    for line in _lines(folder / ".dockerignore"):
        pattern = line.strip().removeprefix("!").strip()
        if pattern and not line.startswith("#"):
            sign = "!" if line.strip().startswith("!") else ""
            yield f"{sign}/{posixpath.normpath(pattern).lstrip('/')}"


class _Walk:
    def __init__(self, folder: Path, packed: Packed, named: Container[str]) -> None:
        self._folder = folder.resolve()
        self._packed = packed
        self._named = named
        self._found: list[str] = []
        docker = list(_valid_patterns(list(_docker_lines(folder))))
        self._docker = [
            (line[0] != "!", PathSpec.from_lines("gitignore", [line.lstrip("!")]))
            for line in docker
        ]
        self._docker_exceptions = [line[2:] for line in docker if line[0] == "!"]

    def files(self) -> Iterator[tuple[str, int]]:
        above = self._folder.parents
        root = next((p for p in (self._folder, *above) if (p / ".git").exists()), self._folder)
        rules = [_git_rules(root, ".git/info/exclude")]
        rules += [_git_rules(p, ".gitignore") for p in reversed(above) if p.is_relative_to(root)]
        if _is_ignored_by_git(self._folder, True, rules):
            rules = []  # whoever names an ignored folder wants it
        yield from self._inside(self._folder, rules)

    def _inside(self, folder: Path, rules: _GitRules) -> Iterator[tuple[str, int]]:
        rules = [*rules, _git_rules(folder, ".gitignore")]
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    is_folder = os.path.isdir(entry)  # noqa: PTH112 (quiet on a loop of links)
                    yield from self._entry(Path(entry.path), is_folder, rules)
        except OSError as error:
            raise CannotPack(
                f"{error.filename} cannot be read: {error.strerror}; fix that, or ignore it"
            ) from error

    def _entry(self, path: Path, is_folder: bool, rules: _GitRules) -> Iterator[tuple[str, int]]:
        name = path.relative_to(self._folder).as_posix()
        if name in self._named or _matches(path.name, _NEVER_SENT):
            return
        if is_folder and any(os.path.exists(path / mark) for mark in _ENVIRONMENT_MARKS):  # noqa: PTH110
            return
        is_ignored = _is_ignored_by_git(path, is_folder, rules)
        if is_ignored or self._is_ignored_by_docker(name, is_folder):
            self._packed.ignored.append(name + "/" * is_folder)
            return
        target = Path(os.path.realpath(path)) if path.is_symlink() else path
        if not target.is_relative_to(self._folder):
            self._packed.unsupported.append(f"{name} (a link that leads out of the folder)")
        elif any(map(_is_secret, (path.name, *target.relative_to(self._folder).parts))):
            self._packed.secrets.append(name + "/" * is_folder)
        elif re.search("[\ud800-\udfff]", name):
            self._packed.unsupported.append(f"{name} (its name is not UTF-8)")
        elif is_folder and target != path:
            self._packed.unsupported.append(f"{name} (a link to a folder)")
        elif is_folder:
            yield from self._inside(path, rules)
        elif not os.path.isfile(path):  # noqa: PTH113 (this one takes a loop of links quietly)
            self._packed.unsupported.append(f"{name} (not a file)")
        else:
            self._found.append(name)
            if len(self._found) > MAX_FILES:  # looking further only takes time
                _refuse_count(f"over {MAX_FILES} files", self._found)
            yield name, path.stat().st_size

    def _is_ignored_by_docker(self, name: str, is_folder: bool) -> bool:
        """The last line that matches the path, or a folder above it, decides."""
        parts = name.split("/")
        paths = ["/".join(parts[: n + 1]) for n in range(len(parts))]
        verdicts = (v for v, spec in reversed(self._docker) if any(map(spec.match_file, paths)))
        may_hold_exception = is_folder and any(
            line.startswith(f"{name}/") or any(mark in line for mark in "*?[")
            for line in self._docker_exceptions
        )
        return next(verdicts, False) and not may_hold_exception


def _git_rules(folder: Path, name: str) -> tuple[Path, GitIgnoreSpec]:
    return folder, GitIgnoreSpec.from_lines(_valid_patterns(_lines(folder / name)))


def _is_ignored_by_git(path: Path, is_folder: bool, rules: _GitRules) -> bool:
    """The nearest ignore file that matches the path decides."""
    for folder, spec in reversed(rules):
        if path != folder:
            name = path.relative_to(folder).as_posix() + "/" * is_folder
            if (verdict := spec.check_file(name).include) is not None:
                return verdict
    return False
