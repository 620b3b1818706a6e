"""What `drawbar cp` makes of its arguments, and what it prints."""

import os
import time
from pathlib import Path

from drawbar.cli.display.follow import Screen
from drawbar.cli.errors import FAILED, stop, warn
from drawbar.cli.replicas import chosen_replicas
from drawbar.client.connection import Connection
from drawbar.client.copy.source import choose_source, copy_out
from drawbar.client.jobs import find_job
from drawbar.common.text import counted, listed
from drawbar.terminal.output import Terminal

_REDRAW_SECONDS = 0.2


def read_arguments(source: str, destination: str) -> tuple[str, str, Path]:
    """Return the job's name, the path in it, and the path that the copy is to have.

    As with `cp -r`, it goes into a folder that exists, and `PATH/.` means the folder's content.
    """
    name, _, path = source.partition(":")
    if not (name and path):
        upload = "; to send files to a job, use `submit --code`" if ":" in destination else ""
        stop(f"got {source!r}; write the job and a path in it, as in train:/out/model{upload}")
    if not destination:
        stop("DEST is empty; write . for the present folder")
    path, target = path.rstrip("/") or "/", Path(os.path.realpath(destination))
    last = path.rpartition("/")[2]
    if os.path.isdir(target):  # noqa: PTH112
        return name, path, target if last in ("", ".", "..") else target / last
    if os.path.exists(target) and not os.path.isfile(target):  # noqa: PTH110, PTH113
        stop(f"{destination} is neither a file nor a folder; name one that is, or a new one")
    if destination.endswith("/") or not os.path.isdir(target.parent):  # noqa: PTH112
        missing = destination if destination.endswith("/") else Path(destination).parent
        stop(f"there is no folder {missing}; create it first")
    return name, path, target


async def copy_files(
    connection: Connection,
    name: str,
    path: str,
    target: Path,
    replica: str | None,
    container: str | None,
    image: str | None,
) -> None:
    job, screen, drawn = await find_job(connection, name), Screen(Terminal()), 0.0
    source = choose_source(job, chosen_replicas(connection, job, replica), container, path)

    def show_size(size: int) -> None:
        nonlocal drawn
        if (now := time.monotonic()) - drawn > _REDRAW_SECONDS:
            drawn = now
            screen.progress(f"Copying: {_size(size)}")

    try:
        unpacked, complaints = await copy_out(
            connection, source, target, image, on_wait=screen.progress, on_bytes=show_size
        )
    finally:
        screen.erase()
    if unpacked.left_out:
        warn(f"left out special files and links that lead outside: {listed(unpacked.left_out)}")
    screen.note(f"Copied {counted(unpacked.files, 'file')}, {_size(unpacked.size)}, to {target}.")
    if complaints:
        stop(f"the copy may be incomplete: {'; '.join(complaints.splitlines()[:3])}", FAILED)


def _size(size: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 1 << power:
            return f"{size / (1 << power):.1f} {unit}"
    return counted(size, "byte")
