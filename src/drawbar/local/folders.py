"""Where a run keeps files: `.drawbar/` for what lasts, and a private folder for what must not."""

import contextlib
import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from drawbar.local.errors import Unrunnable

STATE = Path(".drawbar")
_JANITOR = """trap '' INT TERM HUP; read -r _
rm -rf -- "$1" || { sleep 1; chmod -R u+w -- "$1"; rm -rf -- "$1"; }"""


def lasting_folder(*parts: str) -> Path:
    """A folder under `.drawbar/`, which keeps itself out of Git."""
    folder = STATE.joinpath(*parts).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not (STATE / ".gitignore").exists():
        (STATE / ".gitignore").write_text("*\n")
    return folder


def log_folder(chosen: Path | None, job_name: str) -> Path:
    try:
        if chosen:
            chosen.mkdir(parents=True, exist_ok=True)
            return chosen
        lasting_folder("logs", job_name)
        started = time.strftime("%Y%m%d-%H%M%S")
        for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
            folder = STATE / "logs" / job_name / f"{started}{suffix}"
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        raise Unrunnable(
            f"cannot keep logs in {chosen or STATE}: {error.strerror}; "
            "choose another folder with --log-dir DIR"
        ) from error
    return folder


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that only this user can read, and that goes even if this process is killed.

    A second process removes it when the pipe from this one closes.
    """
    folder = tempfile.mkdtemp(prefix="drawbar-")
    with subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, "drawbar-janitor", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
        start_new_session=True,
    ):
        yield Path(folder)
