"""The agent's event loop and connections. Nothing here blocks, and every buffer has a bound."""

from __future__ import annotations

import contextlib
import errno
import heapq
import selectors
import socket
import sys
import time

from .wire import MAX_GREETING_BYTES, MAX_LINE_BYTES, Handshake, Lines, ProtocolError, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .wire import Message

HANDSHAKE_SECONDS = 10
_MAX_UNSENT_BYTES = 2 * MAX_LINE_BYTES
_STRANGERS_PER_SECOND = 200  # so that a flood takes little of the training's CPU
_BIND_AGAIN_SECONDS = 2


def attempt(call: Callable[[], object]) -> None:
    """Call it. A fault in one part of the agent leaves the others running."""
    try:
        call()
    except Exception:
        sys.excepthook(*sys.exc_info())


class Loop:
    """Whatever is registered on `selector` has a function of no arguments as its data."""

    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.is_running = True
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._count = 0

    def later(self, seconds: float, call: Callable[[], object]) -> None:
        self._count += 1
        heapq.heappush(self._timers, (time.monotonic() + seconds, self._count, call))

    def every(self, seconds: float, call: Callable[[], object]) -> None:
        def tick() -> None:
            self.later(seconds, tick)
            call()

        self.later(0, tick)

    def run(self) -> None:
        while self.is_running:
            wait = self._timers[0][0] - time.monotonic() if self._timers else None
            for key, _ in self.selector.select(wait):
                if self.selector.get_map().get(key.fd) is key:  # an earlier call may have closed it
                    attempt(key.data)
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                attempt(heapq.heappop(self._timers)[2])


class Connection:
    """Messages over a socket. It closes on any fault, and if the other end stops reading."""

    def __init__(self, loop: Loop, sock: socket.socket) -> None:
        self.on_message: Callable[[Message], object] = lambda message: None
        self.on_close: Callable[[Exception | None], object] = lambda error: None
        self.is_open = True
        self.is_welcome = False  # it has proved itself by other means than the handshake
        self.heard = time.monotonic()
        self.lines = Lines(MAX_GREETING_BYTES)
        self._selector = loop.selector
        self._socket = sock
        self._unsent = bytearray()
        self._events = selectors.EVENT_READ
        sock.setblocking(False)
        self._selector.register(sock, self._events, self._ready)

    def send(self, message: Message) -> None:
        self.send_line(encode(message))

    def send_line(self, line: bytes) -> None:
        if len(self._unsent) > _MAX_UNSENT_BYTES:
            self.close(TimeoutError())
        elif self.is_open:
            self._unsent += line
            self._flush()

    def close(self, error: Exception | None = None) -> None:
        if self.is_open:
            self.is_open = False
            self._selector.unregister(self._socket)
            self._socket.close()
            self.on_close(error)

    def _flush(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError as error:
            self.close(error)
            return
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
        if events != self._events:
            self._events = events
            self._selector.modify(self._socket, events, self._ready)

    def _ready(self) -> None:
        if self._unsent:
            self._flush()
        try:
            if not (self.is_open and (data := self._socket.recv(1 << 16))):
                self.close()
                return
            self.heard = time.monotonic()
            self.lines.feed(data)
            while self.is_open and (message := self.lines.pop()) is not None:
                self.on_message(message)
        except BlockingIOError:
            return
        except (OSError, ProtocolError) as error:
            self.close(error)


class Server:
    """A port that passes on each connection whose other end knows the key.

    `host` is empty for every address. While the port is taken, it keeps trying.
    """

    def __init__(
        self,
        loop: Loop,
        address: tuple[str, int],
        handshake: Callable[[], Handshake],
        replica: str,
        capacity: int,
        on_proven: Callable[[Connection, Message], None],
    ) -> None:
        self.new_lines: Callable[[Connection], Lines] = lambda connection: connection.lines
        self._loop = loop
        self._address = address
        self._handshake = handshake
        self._replica = replica
        self._capacity = capacity
        self._on_proven = on_proven
        self._unproven: dict[Connection, float] = {}  # and since when, the oldest first
        self._proven = 0
        self._strangers = 0
        self._listener: socket.socket | None = None
        self._is_accepting = False
        self._bind()
        loop.every(1, self._tick)

    def _bind(self) -> None:
        host, port = self._address
        try:
            both = not host and socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            self._listener = socket.create_server(
                (host, port), family=family, dualstack_ipv6=both, backlog=4096
            )
        except OSError:
            self._loop.later(_BIND_AGAIN_SECONDS, self._bind)
            return
        self._listener.setblocking(False)
        self._set_accepting(True)

    def _set_accepting(self, wanted: bool) -> None:
        if self._listener and wanted != self._is_accepting:
            self._is_accepting = wanted
            if wanted:
                self._loop.selector.register(self._listener, selectors.EVENT_READ, self._accept)
            else:
                self._loop.selector.unregister(self._listener)

    def _tick(self) -> None:
        late = time.monotonic() - HANDSHAKE_SECONDS
        for connection in [each for each, since in self._unproven.items() if since < late]:
            connection.close()
        self._strangers = 0
        self._set_accepting(True)

    def _accept(self) -> None:
        for _ in range(32):
            if not (self._listener and self._is_accepting):
                return
            try:
                sock, _ = self._listener.accept()
            except OSError as error:
                if error.errno not in (errno.EAGAIN, errno.ECONNABORTED):
                    self._set_accepting(False)  # out of descriptors, most likely
                return
            self._greet(sock)
            if self._proven + len(self._unproven) > self._capacity:
                next(iter(self._unproven)).close()

    def _greet(self, sock: socket.socket) -> None:
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection, handshake = Connection(self._loop, sock), self._handshake()
        connection.lines = self.new_lines(connection)

        def challenge(greeting: Message) -> None:
            connection.on_message = verify
            connection.send({**handshake.challenge(greeting), "replica": self._replica})

        def verify(answer: Message) -> None:
            handshake.verify(answer)
            del self._unproven[connection]
            self._proven += 1
            connection.lines.limit = MAX_LINE_BYTES
            connection.on_close = lambda error: None
            try:
                self._on_proven(connection, answer)
            finally:
                self._count_until_closed(connection)

        def forget(error: Exception | None) -> None:
            del self._unproven[connection]
            connection.on_message = lambda message: None  # or it would wait for the collector
            connection.lines = Lines()  # likewise
            self._strangers += not connection.is_welcome
            if self._strangers >= _STRANGERS_PER_SECOND:
                self._set_accepting(False)

        self._unproven[connection] = time.monotonic()
        connection.on_message, connection.on_close = challenge, forget

    def _count_until_closed(self, connection: Connection) -> None:
        theirs = connection.on_close

        def closed(error: Exception | None) -> None:
            self._proven -= 1
            theirs(error)

        connection.on_close = closed
        if not connection.is_open:
            self._proven -= 1
