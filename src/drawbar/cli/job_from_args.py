"""Builds a job from the FILE and the flags of `run` or `submit`."""

import codecs
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path, PurePosixPath

from msgspec import structs

from drawbar.apis.base import Uneditable
from drawbar.apis.registry import read_job
from drawbar.cli.errors import read_flag, stop, stop_on
from drawbar.cli.inputs import load_beside, load_one_job
from drawbar.cli.options import JobFlags, ScriptFlags
from drawbar.client.submit.script import Script, Volume, name_for, script_job, valid_name
from drawbar.common.merge import merged
from drawbar.common.quantities import parse_quantity
from drawbar.frameworks.pytorch.torchrun import LAUNCHER
from drawbar.manifests.editing import with_overrides
from drawbar.manifests.pod_lint import pod_errors
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.kueue import QUEUE_LABEL
from drawbar.model.settings import PREFIX, Settings, with_setting

_NO_IMAGE = "IMAGE"  # a local run needs none
_OBJECT_NAME = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_SMALLEST_MEMORY = 1 << 20
_LAUNCHER = re.compile(rf"{LAUNCHER}|(ba)?sh")
_FILE_ENDINGS = (".py", ".sh", ".yaml", ".yml", ".json", ".ipynb")
_LONGEST_NAME = 63
_SHELL = re.compile(r"\b(ba|da|k|z)?sh\b")
# The flag that fills a field, by the end of the field's path.
_FLAGS = {
    "metadata.name": "--name",
    ".image": "--image",
    ".replicas": "--nodes",
    "nprocPerNode": "--processes",
    "backoffLimit": "--retries",
    "queue-name": "--queue",
}


@dataclass(frozen=True, kw_only=True)
class BuiltJob:
    manifest: Manifest
    job: Job
    folder: Path  # the working directory here
    script: str | None = None  # its path in that folder
    others: Sequence[Manifest] = ()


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


def split_words(file: str, words: list[str]) -> tuple[list[str], list[str]]:
    """Split the arguments into files and the words after them.

    After a manifest, words replace its command, so a typo would start a job that cannot run.
    """
    files, rest = [file], list(words)
    if not words or is_script(file):
        return files, words
    if _LAUNCHER.fullmatch(file) and not os.path.exists(file):  # noqa: PTH110
        stop(f"FILE is the script itself; leave out `{file}` and its flags")
    while rest and rest[0].lower().endswith((".yaml", ".yml", ".json")):
        if rest[0] in files or not os.path.exists(rest[0]):  # noqa: PTH110
            remedy = "correct it, or give one FILE at a time"
            stop(f"{rest[0]} follows {file}, and is not another file; {remedy}")
        files.append(rest.pop(0))
    if rest and rest[0].startswith("-"):
        stop(
            "what follows -- replaces a manifest's whole command; begin it with the program, "
            f"as in -- python train.py {rest[0].partition('=')[0]}"
        )
    return files, rest


def build(
    files: Sequence[str], words: Sequence[str], flags: JobFlags, variables: Mapping[str, str]
) -> BuiltJob:
    """Build and validate the job. `files` is one script, or manifests that hold one job."""
    file, code, image, queue = files[0], flags.code, flags.image, flags.queue
    for word in (file, *words, *variables, *variables.values()):
        if re.search("[\ud800-\udfff]", word):
            stop("an argument or variable is not UTF-8, as a job's text must be; retype it")
    if code and not os.path.isdir(code):  # noqa: PTH112
        stop(f"--code: {code} is not a folder; name the folder that has your code")
    if file.lower().endswith(".ipynb"):
        stop(f"{file} is a notebook; make it a script with `jupyter nbconvert --to script`")
    script: str | None = None
    if is_script(file):
        locate = _locate_module if is_module(file) else _locate_script
        folder, script = locate(file, code)
        described = _script(folder / script, script, words, flags, image or _NO_IMAGE)
        if is_module(file):
            described = structs.replace(described, module=file, name=valid_name(file))
        manifest = script_job(described)
        others = load_beside(flags.with_files or ())
    else:
        loaded = load_one_job(*files, beside=flags.with_files or ())
        for flag in (f.name for f in fields(ScriptFlags) if getattr(flags, f.name) is not None):
            other = ", or for a local run use --workers" if flag == "nodes" else ""
            typed = flag.replace("_", "-")
            stop(f"--{typed} is for a script, and {file} is a manifest; set it there{other}")
        manifest, others = loaded.manifest, loaded.others
        folder = code.absolute() if code else loaded.folder
    if flags.name is not None:
        manifest = _renamed(manifest, others, flags.name)
    if queue is not None:
        if not re.fullmatch(_OBJECT_NAME, queue):
            stop(f"--queue: got {queue!r}; give a name from `kubectl get localqueues`")
        manifest = merged(manifest, {"metadata": {"labels": {QUEUE_LABEL: queue}}})
    for name, text in (("hang-timeout", flags.hang_timeout), ("restart", flags.restart)):
        if text is not None:
            read_flag(name, partial(with_setting, Settings(), name), text)
            manifest = merged(manifest, {"metadata": {"annotations": {f"{PREFIX}{name}": text}}})
    job, command = _read_valid(manifest, others), () if script else words
    with stop_on(Uneditable):
        manifest = with_overrides(manifest, job, variables=variables, image=image, command=command)
    job = _read_valid(manifest, others)
    for problem in pod_errors(job):
        if {"--image": image, "--queue": queue}.get(_flag_of_field(problem.path) or ""):
            stop(f"{_flag_of_field(problem.path)}: {problem.message}")
    return BuiltJob(manifest=manifest, job=job, folder=folder, script=script, others=others)


def read_variables(texts: Sequence[str] | None) -> dict[str, str]:
    variables = {}
    for name, has_value, value in (text.partition("=") for text in texts or ()):
        if not name:
            stop("--env: the name is missing; write NAME=VALUE")
        if not has_value and name not in os.environ:
            stop(f"--env: {name} is not set in your shell; export it, or write {name}=VALUE")
        variables[name] = value if has_value else os.environ[name]
    return variables


def _flag_of_field(path: str) -> str | None:
    return next((flag for end, flag in _FLAGS.items() if path.rstrip("\"']").endswith(end)), None)


def _read_valid(manifest: Manifest, others: Sequence[Manifest]) -> Job:
    job = read_job(manifest, others)
    for problem in job.problems:
        stop(f"{_flag_of_field(problem.path) or problem.path}: {problem.message}")
    return job


def _renamed(manifest: Manifest, others: Sequence[Manifest], name: str) -> Manifest:
    """Rename the job. An invalid name is refused, with the closest valid one as a suggestion."""

    def named(text: str) -> Manifest:
        return merged(manifest, {"metadata": {"name": text}})

    def fits(text: str) -> bool:
        return all(each.path != "metadata.name" for each in read_job(named(text), others).problems)

    if not fits(name):
        choices = (valid_name(name, size) for size in range(_LONGEST_NAME, 0, -1))
        better = next(filter(fits, choices), valid_name(name))
        if name and valid_name(name, len(name)) == name:
            stop(f"--name: gives the pod name too many characters; try --name {better}")
        stop(
            f"--name: got {name!r}; a name has only a-z, 0-9 and '-', starts with a letter and "
            f"does not end with '-'; try --name {better}"
        )
    return named(name)


def _locate_module(module: str, code: Path | None) -> tuple[Path, str]:
    """As `_locate_script`, for a module. Python looks for a module in the working directory."""
    folder = (code or Path()).resolve()
    if not (path := _module_file(module, folder)):
        stop(
            f"{module} is neither a file nor a module in {folder}; check the name, or give the "
            "folder that holds its package with --code DIR"
        )
    return folder, path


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


def _check_encoding(file: Path, interpreter: Sequence[str]) -> None:
    """Refuse UTF-16, and in a shell script a byte order mark or CRLF. Files are sent unchanged."""
    try:
        with file.open("rb") as opened:
            line = opened.readline(4096)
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


def _script(file: Path, path: str, words: Sequence[str], flags: ScriptFlags, image: str) -> Script:
    shebang = _shebang(file)
    is_python = file.suffix.lower() == ".py" or "python" in " ".join(shebang)
    interpreter = () if is_python else shebang or ["sh"]
    _check_encoding(file, interpreter)
    gpu = flags.gpu_resource or "nvidia.com/gpu"
    if not re.fullmatch(rf"{_OBJECT_NAME}/[\w.-]+", gpu, re.ASCII):
        stop(f"--gpu-resource: got {gpu!r}; write it as a node lists it, such as amd.com/gpu")
    if flags.cpus is not None and parse_quantity(flags.cpus) <= 0:
        stop(f"--cpus: got {flags.cpus!r}; write a number, such as 8 or 0.5")
    for flag, size in (("--memory", flags.memory), ("--shm", flags.shm)):
        if size is not None and parse_quantity(size) < _SMALLEST_MEMORY:
            stop(f"{flag}: got {size!r}; write a size with its unit, such as 512Mi or 64Gi")
    for secret in flags.secret or ():
        if not re.fullmatch(_OBJECT_NAME, secret):  # not quoted: it may well be the secret itself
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
        name=name_for(file.name),
        image=image,
        nodes=flags.nodes or 1,
        processes=flags.processes,
        resources={name: str(amount).strip() for name, amount in amounts.items() if amount},
        shared_memory=flags.shm and flags.shm.strip(),
        volumes=volumes,
        secrets=flags.secret or (),
        retries=flags.retries or 0,
    )


def _volume(text: str) -> Volume:
    match = re.fullmatch(rf"({_OBJECT_NAME}):(/+[^:/][^:]*)(?::(ro|rw))?", text)
    if not match:
        stop(
            f"--volume: got {text!r}; write a name from `kubectl get pvc` and a path, "
            "as in datasets:/data or datasets:/data:ro"
        )
    return Volume(match[1], str(PurePosixPath("/", match[2].lstrip("/"))), match[3] == "ro")
