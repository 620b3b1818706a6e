"""Finds the script or module that FILE names, and reads the flags that only a script takes."""

import codecs
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from drawbar.cli.errors import stop
from drawbar.cli.options import JobFlags
from drawbar.client.submit.script import Script, Volume, name_for, valid_name
from drawbar.common.quantities import parse_quantity

OBJECT_NAME = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_NO_IMAGE = "IMAGE"  # a local run needs none
_SMALLEST_MEMORY = 1 << 20
_FILE_ENDINGS = (".py", ".sh", ".yaml", ".yml", ".json", ".ipynb")
_SHELL = re.compile(r"\b(ba|da|k|z)?sh\b")
_ACCELERATE = re.compile(rb"\baccelerate\s+launch\b")
_SEARCHED_BYTES = 1 << 20


def is_script(file: str) -> bool:
    if file.lower().endswith((".py", ".sh")) or is_module(file):
        return True
    return os.path.isfile(file) and bool(_shebang(Path(file)))  # noqa: PTH113


def is_module(file: str) -> bool:
    """Whether FILE is a name for `python -m`, such as `pkg.train`. A file of that name wins."""
    if file.lower().endswith(_FILE_ENDINGS) or os.path.isfile(file):  # noqa: PTH113
        return False
    is_name = all(map(str.isidentifier, file.split(".")))
    return is_name and ("." in file or bool(_module_file(file, Path())))


def _module_file(module: str, folder: Path) -> str | None:
    stem = module.replace(".", "/")
    paths = (f"{stem}/__main__.py", f"{stem}.py")
    return next((path for path in paths if os.path.isfile(folder / path)), None)  # noqa: PTH113


def read_script(file: str, words: Sequence[str], flags: JobFlags) -> tuple[Path, Script]:
    """Return the working directory here, and the script."""
    module = file if flags.module or is_module(file) else ""
    folder, path = _locate_module(module, flags) if module else _locate_script(file, flags.code)
    return folder, _script(folder / path, path, module, words, flags)


def _locate_module(module: str, flags: JobFlags) -> tuple[Path, str]:
    """As `_locate_script`. The path is empty for a module that must be installed."""
    folder = (flags.code or Path()).resolve()
    if path := _module_file(module, folder):
        return folder, path
    if not all(map(str.isidentifier, module.split("."))) or module.endswith(".py"):
        stop(f"-m: got {module!r}; write a module's name, as in -m pkg.train for pkg/train.py")
    is_own = os.path.isdir(folder / module.partition(".")[0])  # noqa: PTH112
    is_below = _module_file(module, folder / "src") and not flags.requirements
    if is_own or is_below or not flags.module:
        stop(
            f"{module} is neither a file nor a module in {folder}; check the name, or give the "
            f"folder that holds its package with --code {folder / 'src' if is_below else 'DIR'}"
        )
    return folder, ""


def _locate_script(file: str, code: Path | None) -> tuple[Path, str]:
    """Return the working directory, and the script's path in it."""
    script = Path(file)
    if code and not os.path.exists(script) and os.path.isfile(code / script):  # noqa: PTH110, PTH113
        script = code / script
    if not os.path.isfile(script):  # noqa: PTH113
        stop(f"{script} is not a file; check the path")
    path = script.parent.resolve() / script.name
    folder = code.resolve() if code else path.parent
    if not path.is_relative_to(folder):
        stop(f"--code: {script} is not inside {code}; name a folder that holds the script")
    return folder, path.relative_to(folder).as_posix()


def _shebang(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            line = file.readline(256).decode(errors="replace")
        return shlex.split(line[2:]) if line.startswith("#!") else []
    except (OSError, ValueError):
        return []


def _checked_text(file: Path, interpreter: Sequence[str]) -> bytes:
    """Read a script. Refuses UTF-16, and in a shell script a byte order mark or CRLF."""
    try:
        with file.open("rb") as opened:
            line, rest = opened.readline(4096), opened.read(_SEARCHED_BYTES)
    except OSError as error:
        stop(f"{file.name} cannot be read: {error.strerror}")
    if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        stop(f"{file.name} is UTF-16 text, which cannot be run; save it as UTF-8")
    if _SHELL.search(" ".join(interpreter)):
        remedy = "which a shell misreads; save it as plain UTF-8 with LF, or run `dos2unix` on it"
        if line.startswith(codecs.BOM_UTF8):
            stop(f"{file.name} starts with a byte order mark, {remedy}")
        if line.endswith(b"\r\n"):
            stop(f"{file.name} has Windows line endings, {remedy}")
    return line + rest


def _script(file: Path, path: str, module: str, words: Sequence[str], flags: JobFlags) -> Script:
    shebang = _shebang(file)
    is_python = module or file.suffix.lower() == ".py" or "python" in " ".join(shebang)
    interpreter = () if is_python else shebang or ["sh"]
    text = _checked_text(file, interpreter) if path else b""
    gpu = flags.gpu_resource or "nvidia.com/gpu"
    if not re.fullmatch(rf"{OBJECT_NAME}/[\w.-]+", gpu, re.ASCII):
        stop(f"--gpu-resource: got {gpu!r}; write it as a node lists it, such as amd.com/gpu")
    if flags.cpus is not None and parse_quantity(flags.cpus) <= 0:
        stop(f"--cpus: got {flags.cpus!r}; write a number, such as 8 or 0.5")
    for flag, size in (("--memory", flags.memory), ("--shm", flags.shm)):
        if size is not None and parse_quantity(size) < _SMALLEST_MEMORY:
            stop(f"{flag}: got {size!r}; write a size with its unit, such as 512Mi or 64Gi")
    for secret in flags.secret or ():
        if not re.fullmatch(OBJECT_NAME, secret):  # not quoted: it may well be the secret itself
            stop("--secret: that is not a Secret's name; give one from `kubectl get secrets`")
    volumes = list(map(_volume, flags.volume or ()))
    paths = ["/dev/shm", *(volume.path for volume in volumes)]
    for taken in (path for path in paths if paths.count(path) > 1):
        stop(f"--volume: {taken} is mounted twice; give each volume a path of its own")
    amounts = {gpu: flags.gpus, "cpu": flags.cpus, "memory": flags.memory}
    return Script(
        path=path,
        interpreter=interpreter,
        arguments=words,
        module=module,
        launches_accelerate=bool(interpreter and _ACCELERATE.search(text)),
        name=valid_name(module) if module else name_for(file.name),
        image=flags.image or _NO_IMAGE,
        gpus=flags.gpus or 0,
        nodes=flags.nodes or 1,
        processes=flags.processes,
        resources={name: str(amount).strip() for name, amount in amounts.items() if amount},
        shared_memory=flags.shm and flags.shm.strip(),
        volumes=volumes,
        secrets=flags.secret or (),
        retries=flags.retries or 0,
    )


def _volume(text: str) -> Volume:
    match = re.fullmatch(rf"({OBJECT_NAME}):(/+[^:/][^:]*)(?::(ro|rw))?", text)
    if not match:
        stop(
            f"--volume: got {text!r}; write a name from `kubectl get pvc` and a path, "
            "as in datasets:/data or datasets:/data:ro"
        )
    return Volume(match[1], str(PurePosixPath("/", match[2].lstrip("/"))), match[3] == "ro")
