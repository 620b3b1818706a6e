"""A TCP connection to a pod's port, through the API server's port-forward.

The first byte of each WebSocket message is its channel: 0 for data, 1 for the kubelet's errors.
Each channel opens with a message that holds only the port's number.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from drawbar.kube.errors import KubeError, Unreachable
from drawbar.kube.transport import WebSocket

_DATA, _ERROR = b"\x00", b"\x01"
_PORT_BYTES = 2
_MAX_ERROR_BYTES = 300


class PortClosed(KubeError):
    """The kubelet could not connect to the port, most often because nothing listens on it."""


class Tunnel:
    """The connection's end raises Unreachable. A closed port shows only once it is used."""

    def __init__(self, link: WebSocket) -> None:
        self._link = link
        self._opened: set[bytes] = set()
        self._has_answered = False

    async def send(self, data: bytes) -> None:
        with self._telling_a_closed_port():
            await self._link.send(_DATA + data)

    async def receive(self, seconds: float) -> bytes:
        """The next bytes, or none if so many seconds pass first."""
        with self._telling_a_closed_port():
            data = await self._receive(seconds)
        self._has_answered |= bool(data)
        return data

    @contextlib.contextmanager
    def _telling_a_closed_port(self) -> Iterator[None]:
        """The tunnel to a closed port can end before the kubelet's error has been read."""
        try:
            yield
        except Unreachable as error:
            if self._has_answered:
                raise
            raise PortClosed("the connection to the pod ended before any answer") from error

    async def _receive(self, seconds: float) -> bytes:
        clock = asyncio.get_running_loop().time
        end = clock() + seconds
        while (left := end - clock()) > 0 and (message := await self._link.receive(left)):
            channel, data = message[:1], message[1:]
            if channel not in self._opened:
                self._opened.add(channel)
                data = data[_PORT_BYTES:]
            if data and channel == _ERROR:
                raise PortClosed(" ".join(data[:_MAX_ERROR_BYTES].decode(errors="replace").split()))
            if data and channel == _DATA:
                return data
        return b""
