"""Installs `--requirements` for a local run, in an environment on top of the user's own."""

import contextlib
import fcntl
import hashlib
import subprocess
from pathlib import Path

from drawbar.installer import install
from drawbar.local.errors import Unrunnable
from drawbar.local.folders import STATE, persistent_folder
from drawbar.local.options import Options
from drawbar.terminal.output import Terminal

_REMEDIES = {
    install.NO_PIP: "choose an environment that has pip with --python PATH",
    install.NO_INDEX: "check this machine's network and pip's settings",
}


def with_requirements(python: Path, options: Options, terminal: Terminal) -> Path:
    """Return the interpreter that has the requirements. The user's environment is not changed.

    Edited files get a new environment, so that a package which is no longer listed is missed here
    as it would be on a cluster. pip runs every time, which finishes an install that was cut off.
    """
    file = options.requirements[0]
    try:
        parts = [
            python,
            python.resolve(),
            options.folder,
            *map(Path.read_bytes, options.requirements),
        ]
        digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
        folder = persistent_folder("environments", digest)
        with (folder / "lock").open("w") as lock:
            with contextlib.suppress(OSError):  # some file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            code = _install([python, install.__file__, file, folder], options.folder, terminal)
    except OSError as error:
        raise Unrunnable(
            f"--requirements: cannot make an environment in {STATE}: {error.strerror}; run from a "
            "folder that you may write to"
        ) from error
    if code:
        remedy = _REMEDIES.get(code, "correct what pip names above")
        raise Unrunnable(f"--requirements: {file.name} could not be installed; {remedy}")
    return folder / "bin/python"


def _install(command: list[str | Path], folder: Path, terminal: Terminal) -> int:
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            terminal.note(line.rstrip())
    return process.returncode
