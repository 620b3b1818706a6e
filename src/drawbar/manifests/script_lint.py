"""Warnings about a container's shell script: a hidden failure, and a write that must fail."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.spelling import shown
from drawbar.model.kind import Manifest
from drawbar.model.shell import Command, Script, commands_of, script_of

_PYTHON = re.compile(r"python[0-9.]*")
_LAUNCHER = re.compile(
    r"torchrun|mpirun|mpiexec|horovodrun|deepspeed|accelerate|tune|fleetrun|.+\.(py|sh)"
)
_FILTERS = ("tee", "cat", "ts", "sed", "awk", "grep", "tail")
_REPORTS = (
    *("echo", "printf", "env", "printenv", "date", "hostname", "ls", "df", "du", "free", "ps"),
    *("pip", "pip3", "nvidia-smi", "find", *_FILTERS),
)
_CONTROL_FLOW = ("if", "for", "while", "until", "case", "trap", "function", "{")
_READS_EXIT_CODE = re.compile(r"\$\{?\?|PIPESTATUS")
_EXITS_ON_ERROR = re.compile(r"-[a-zA-Z]*e[a-zA-Z]*|errexit")
_READ_ONLY_SOURCES = ("configMap", "secret", "downwardAPI", "projected", "image")
_ROOTS_FOLDERS = ("/", "/root", "/etc", "/usr", "/opt", "/var", "/home", "/mnt")


def hidden_failures(container: Manifest, path: str) -> Iterator[Diagnostic]:
    """A script that exits 0 when the program that it runs fails."""
    script, commands = script_of(container), commands_of(container)
    at = _main_command(commands)
    if not script or at is None:
        return
    main, here = commands[at], f"{path}.{script.field}"
    # `grep -q` and the like are tests, and a pipe into anything else may be the work itself.
    if _is_filtered(commands, at) and not re.search("pipefail|PIPESTATUS", str(container)):
        yield Diagnostic(
            here,
            f"pipes {shown(main.program)} into {commands[at + 1].program}, whose exit code hides "
            "a failure; run the script with bash, and begin it with `set -eo pipefail`",
        )
    elif last := _runs_regardless(script, commands, at):
        yield Diagnostic(
            here,
            f"goes on to {shown(last.program)} when {shown(main.program)} fails, which hides the "
            "failure; begin the script with `set -e`",
        )


def _main_command(commands: Sequence[Command]) -> int | None:
    """The last one that runs a program of the user's, or else the last whose output is filtered."""
    indexes = range(len(commands) - 1, -1, -1)
    filtered = (
        at for at in indexes if _is_filtered(commands, at) and commands[at].program not in _REPORTS
    )
    return next(
        (at for at in indexes if _runs_program(commands[at])),
        next((at for at in filtered if _only_reports(commands[at + 1 :])), None),
    )


def _runs_program(command: Command) -> bool:
    arguments = " ".join(command.call[1:])
    if _PYTHON.fullmatch(command.program):
        return not re.match(r"-c |-V|--version|-m (pip|venv)\b", arguments)
    if command.program in ("sh", "bash"):
        return ".sh" in arguments
    return bool(_LAUNCHER.fullmatch(command.program))


def _only_reports(commands: Sequence[Command]) -> bool:
    return all(command.program in _REPORTS for command in commands)


def _is_filtered(commands: Sequence[Command], at: int) -> bool:
    if commands[at].then != "|" or at + 1 == len(commands) or not commands[at].program:
        return False
    reader = commands[at + 1]
    is_test = reader.program == "grep" and "-q" in reader.words
    return reader.program in _FILTERS and not is_test and reader.then not in ("&", "||")


def _runs_regardless(script: Script, commands: Sequence[Command], at: int) -> Command | None:
    """The last command, if it plainly runs whether or not the one at `at` has failed."""
    options = [*script.options, *(w for c in commands[:at] if c.program == "set" for w in c.words)]
    is_plain = not any(c.then in "()" or c.program in _CONTROL_FLOW for c in commands)
    if not is_plain or _READS_EXIT_CODE.search(script.text) or "exec" in commands[at].words:
        return None
    end = next((i for i in range(at, len(commands)) if commands[i].then not in ("|", "&&")), None)
    if end is None or commands[end].then != ";" or any(map(_EXITS_ON_ERROR.fullmatch, options)):
        return None
    rest = [command for command in commands[end + 1 :] if command.program]
    # A program that is not known here may be the training itself, or a check of its result.
    tidies = (*_REPORTS, "cp", "mv", "rm", "sync", "sleep", "touch", "tar", "rsync", "kill")
    copies = ("aws", "gsutil", "gcloud", "rclone", "curl")
    return rest[-1] if rest and all(c.program in (*tidies, *copies) for c in rest) else None


def denied_writes(pod: Manifest, container: Manifest, path: str) -> Iterator[Diagnostic]:
    """The first file that the script writes where the pod's own settings forbid it."""
    script, folder = script_of(container), container.get("workingDir", "")
    for command in commands_of(container) if script else ():
        names = [word for word in command.call[1:] if not word.startswith("-")]
        if command.program in ("cd", "pushd"):
            folder = posixpath.join(folder, names[0]) if names else ""
        for target in (*command.writes, *(names if command.program in ("tee", "touch") else ())):
            file = posixpath.normpath(posixpath.join(folder, target))
            is_known = file.startswith("/") and not re.search(r"[$`~(]", file)
            if script and is_known and (fault := _why_unwritable(pod, container, file)):
                yield Diagnostic(f"{path}.{script.field}", f"writes {shown(file)}, {fault}")
                return


def _why_unwritable(pod: Manifest, container: Manifest, file: str) -> str:
    place = PurePosixPath(file)
    if place.is_relative_to("/dev") or place.is_relative_to("/proc"):
        return ""
    mounts = [m for m in container.get("volumeMounts", ()) if place.is_relative_to(m["mountPath"])]
    if mounts:
        mount = max(mounts, key=lambda each: len(each["mountPath"]))
        fault = (
            f"but the volume {mount['name']} is read-only; write to another, such as an emptyDir"
        )
        return "" if is_writable(pod, mount) else fault
    security = pod.get("securityContext", {}) | container.get("securityContext", {})
    if security.get("readOnlyRootFilesystem"):
        return "but readOnlyRootFilesystem is set; mount an emptyDir, and write there"
    user = security.get("runAsUser")
    if (user or security.get("runAsNonRoot")) and str(place.parent) in _ROOTS_FOLDERS:
        return (
            f"but {f'user {user}' if user else 'a user other than root'} cannot write to "
            f"{place.parent} in most images; write under /tmp, or set workingDir to a volume"
        )
    return ""


def is_writable(pod: Manifest, mount: Manifest) -> bool:
    volume: Manifest = next((v for v in pod.get("volumes", ()) if v["name"] == mount["name"]), {})
    is_claimed_read_only = volume.get("persistentVolumeClaim", {}).get("readOnly")
    is_fixed = any(source in volume for source in _READ_ONLY_SOURCES)
    return not (mount.get("readOnly") or is_claimed_read_only or is_fixed)
