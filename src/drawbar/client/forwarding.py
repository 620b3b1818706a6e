"""Passes connections to a port of this machine on to a port of a replica."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.containers import CONNECT
from drawbar.client.tasks import cancelling
from drawbar.kube.errors import ApiError, KubeError, Unreachable
from drawbar.kube.tunnel import PortClosed, Tunnel

LOOPBACK = "127.0.0.1"
_CHUNK_BYTES = 32_768
_PROBE_SECONDS = 0.5
# A port-forward cannot close one direction, so an answer is awaited this long after a client has.
_LAST_ANSWER_SECONDS = 5.0


class Forwarder:
    """Each connection finds the pod by its name, so they go on working after a restart."""

    def __init__(
        self, connection: Connection, pod: str, port: int, note: Callable[[str], None]
    ) -> None:
        self._connection, self._pod, self._port, self._note = connection, pod, port, note
        self._tasks: set[asyncio.Future[None]] = set()
        self._last_fault = ""

    @contextlib.asynccontextmanager
    async def listening(self, port: int, *, or_any: bool) -> AsyncIterator[int]:
        """Yield the port of this machine. With `or_any`, a free one stands in for a taken one."""
        try:
            server = await asyncio.start_server(self._accept, LOOPBACK, port)
        except OSError as error:
            if not or_any:
                why = "it is kept for root" if isinstance(error, PermissionError) else "it is taken"
                raise KubeError(f"cannot listen on port {port}: {why}; choose another") from error
            server = await asyncio.start_server(self._accept, LOOPBACK, 0)
        with contextlib.closing(server):
            async with cancelling(self._tasks):
                yield server.sockets[0].getsockname()[1]

    async def probe(self) -> None:
        """Connect once. Raises if the user may not, and notes any other fault."""
        try:
            async with self._tunnel() as tunnel:
                await tunnel.receive(_PROBE_SECONDS)
        except NotAllowed:
            raise
        except KubeError as error:
            self._report(error)

    @contextlib.asynccontextmanager
    async def _tunnel(self) -> AsyncIterator[Tunnel]:
        connection, namespace = self._connection, self._connection.namespace
        with connection.reading(CONNECT, "pods/portforward", namespace):
            async with connection.client.port_forward(namespace, self._pod, self._port) as tunnel:
                with contextlib.suppress(Unreachable, OSError):  # one end has closed
                    yield tunnel

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def send(tunnel: Tunnel) -> None:
            while data := await reader.read(_CHUNK_BYTES):
                await tunnel.send(data)

        async def receive(tunnel: Tunnel, sending: asyncio.Task[None]) -> None:
            while True:
                was_sent = sending.done()
                if data := await tunnel.receive(_LAST_ANSWER_SECONDS):
                    self._last_fault = ""
                    writer.write(data)
                    await writer.drain()
                elif was_sent:
                    return

        try:
            async with self._tunnel() as tunnel:
                sending = asyncio.create_task(send(tunnel))
                async with cancelling([sending]):
                    await receive(tunnel, sending)
        except KubeError as error:
            self._report(error)
        finally:
            writer.close()

    def _report(self, error: KubeError) -> None:
        """Say each fault once, as a browser tries again and again."""
        if isinstance(error, PortClosed):
            fault = f"Nothing answers on port {self._port} of {self._pod} at present."
        elif isinstance(error, ApiError) and error.code in (400, 404):
            fault = f"{self._pod} is not running at present."
        else:
            fault = f"Cannot reach {self._pod}: {error}"
        if fault != self._last_fault:
            self._last_fault = fault
            self._note(fault)
