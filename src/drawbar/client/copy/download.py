"""Runs tar in a container, and unpacks its output here as it arrives."""

import asyncio
import contextlib
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from drawbar.client.connection import Connection
from drawbar.client.containers import Container, execute
from drawbar.client.copy.unpack import CutOff, Unpacked, move, unpack
from drawbar.common.text import listed
from drawbar.kube.errors import KubeError
from drawbar.kube.process import STDOUT, NoProgram, Process

_NO_TAR, _NO_PATH, _UNREADABLE = 90, 91, 92
_MAX_ERROR_BYTES = 4096
# A link that the path itself names is followed. Of a missing path, the folder is listed.
_PACK = f"""unset CDPATH TAR_OPTIONS GZIP
command -v tar > /dev/null || exit {_NO_TAR}
if [ ! -e "$1" ]; then ls -A "${{1%/*}}/" >&2 2> /dev/null; exit {_NO_PATH}; fi
[ -r "$1" ] || exit {_UNREADABLE}
if [ -d "$1" ]; then cd "$1" || exit {_UNREADABLE}; exec tar -cf - .; fi
cd "${{1%/*}}/" && exec tar -chf - "./${{1##*/}}"
"""


class NoTool(KubeError):
    """The container lacks sh or tar."""


class Download(NamedTuple):
    unpacked: Unpacked
    complaints: str  # tar's, if it could not read everything


async def download(
    connection: Connection,
    container: Container,
    path: str,
    destination: Path,
    on_bytes: Callable[[int], None],
) -> Download:
    """Copy a file or a folder. The destination changes only once the whole archive is here."""
    command = ["sh", "-c", _PACK, "sh", path if path.startswith("/") else f"./{path}"]
    # On the destination's own file system, so that the move is a rename.
    near = destination if destination.is_dir() else destination.parent
    try:
        with tempfile.TemporaryDirectory(prefix=".drawbar-cp-", dir=near) as scratch:
            root = Path(scratch, "files")
            async with execute(connection, container, command) as process:
                unpacked, errors = await _receive(process, root, on_bytes)
            _check_exit(process.exit_code, path, errors)
            if isinstance(unpacked, CutOff) or not root.exists():
                why = errors.strip().rpartition("\n")[2] or f"tar ended with {process.exit_code}"
                raise CutOff(f"the copy of {path} broke off: {why}")
            move(root, destination)
    except NoProgram:
        raise NoTool("sh") from None
    except OSError as error:
        raise KubeError(f"cannot write to {destination}: {error.strerror or error}") from error
    return Download(unpacked, (errors.strip() or "tar failed") if process.exit_code else "")


async def _receive(
    process: Process, root: Path, on_bytes: Callable[[int], None]
) -> tuple[Unpacked | CutOff, str]:
    """Feed the output to `unpack`, which blocks and so runs in a thread."""
    loop, (ours, theirs), errors, size = asyncio.get_running_loop(), socket.socketpair(), b"", 0

    def work() -> Unpacked | CutOff:
        with theirs, theirs.makefile("rb") as stream:
            try:
                result: Unpacked | CutOff = unpack(stream, root)
            except CutOff as error:
                result = error  # the exit code may say more
            while stream.read1():
                pass  # tar pads its last record
            return result

    ours.setblocking(False)
    unpacking = loop.run_in_executor(None, work)
    try:
        with ours, contextlib.suppress(ConnectionError):  # the thread has failed, and says why
            async for channel, data in process.output():
                if channel == STDOUT:
                    await loop.sock_sendall(ours, data)
                    on_bytes(size := size + len(data))
                else:
                    errors = (errors + data)[:_MAX_ERROR_BYTES]
    finally:
        await asyncio.gather(unpacking, return_exceptions=True)  # before its folder is removed
    return unpacking.result(), errors.decode(errors="replace")


def _check_exit(code: int, path: str, errors: str) -> None:
    if code == _NO_TAR:
        raise NoTool("tar")
    if code == _UNREADABLE:
        raise KubeError(f"the job's user may not read {path}; check its owner and mode")
    if code == _NO_PATH:
        folder = path.rpartition("/")[0] or ("/" if "/" in path else "the working directory")
        names = errors.splitlines()
        hint = f"{folder} has {listed(names, 8)}" if names else f"{folder} is empty or missing too"
        raise KubeError(f"there is no {path}; {hint}")
