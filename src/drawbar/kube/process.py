"""A command that runs in a pod's container, through the API server's `exec` and `attach`.

The first byte of each WebSocket message is its channel. The last message holds a Status with the
exit code. Version 5 of the protocol, in Kubernetes from 1.30, can also close standard input.
"""

import re
from collections.abc import AsyncIterator

import msgspec

from drawbar.kube.errors import Cause, KubeError
from drawbar.kube.transport import WebSocket

PROTOCOL = "v5.channel.k8s.io"
STDOUT, STDERR = b"\x01", b"\x02"
_STDIN, _STATUS, _RESIZE, _CLOSE = b"\x00", b"\x03", b"\x04", b"\xff"
_WAIT_SECONDS = 3600
_MAX_MESSAGE_LENGTH = 300
# As runc and crun say it.
_NO_PROGRAM = re.compile(r"executable file .*not found|exec: .*no such file or directory")


class NotStarted(KubeError):
    """The container runtime could not run the command."""


class NoProgram(NotStarted):
    """The container has no program of that name."""


class _Details(msgspec.Struct):
    causes: tuple[Cause, ...] = ()


class _Status(msgspec.Struct):
    status: str = ""
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


class Attachment:
    """The output of a container's own command. Its end raises Unreachable."""

    def __init__(self, link: WebSocket) -> None:
        self._link = link
        self.drop = link.drop

    async def read(self, seconds: float) -> tuple[bytes, bytes]:
        """STDOUT or STDERR and its next bytes, which are none if so many seconds pass first."""
        message = await self._link.receive(seconds)
        return message[:1], message[1:] if message[:1] in (STDOUT, STDERR) else b""

    async def receive(self, seconds: float) -> bytes:
        return (await self.read(seconds))[1]


class Process:
    """If the connection ends before the command has, its methods raise Unreachable."""

    def __init__(self, link: WebSocket) -> None:
        self.exit_code = -1  # known once `output` has ended
        self._link = link

    async def write(self, data: bytes) -> None:
        await self._link.send(_STDIN + data)

    async def close_input(self) -> None:
        await self._link.send(_CLOSE + _STDIN)

    async def resize(self, columns: int, lines: int) -> None:
        await self._link.send(_RESIZE + msgspec.json.encode({"Width": columns, "Height": lines}))

    async def output(self) -> AsyncIterator[tuple[bytes, bytes]]:
        """Yield STDOUT or STDERR and what was written there, until the command has ended."""
        while True:
            message = await self._link.receive(_WAIT_SECONDS)
            channel, data = message[:1], message[1:]
            if data and channel == _STATUS:
                self.exit_code = exit_code(data)
                return
            if data and channel in (STDOUT, STDERR):
                yield channel, data


def exit_code(body: bytes) -> int:
    """Read the last message. Raises NotStarted if it holds no exit code."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        status = _Status(message=body.decode(errors="replace"))
    if status.status == "Success":
        return 0
    for cause in status.details.causes:
        if cause.reason == "ExitCode" and cause.message.isdecimal():
            return int(cause.message)
    # Each layer puts its own words in front, so the cause is at the end.
    message = " ".join(status.message.split())[-_MAX_MESSAGE_LENGTH:]
    raise (NoProgram if _NO_PROGRAM.search(message) else NotStarted)(message)
