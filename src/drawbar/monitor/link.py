"""A pod's connection to the lead's agent, and what the pod can tell when it has none."""

from __future__ import annotations

import _thread
import contextlib
import errno
import os
import selectors
import socket
import time

from .loop import HANDSHAKE_SECONDS, Connection, Loop
from .wire import MAX_LINE_BYTES, STAR, Handshake, WrongKey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .config import Config
    from .wire import Message

# Cluster DNS remembers a miss for 30 s, which would hold up the program's own look-up too.
_FIRST_LOOK_UP_SECONDS = 3
_CONNECT_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 4
_PROBE_AGAIN_SECONDS = 10
_UNACKNOWLEDGED_MILLISECONDS = 15_000  # a lead that was lost with its node closes nothing
_OUTCOMES = {0: "open", errno.ECONNREFUSED: "refused", errno.ETIMEDOUT: "timeout"}


def look_up(loop: Loop, host: str, done: Callable[[list[str]], None]) -> None:
    """Find a name's addresses in a thread, as the resolver can block for many seconds."""
    found: list[str] = []
    ours, theirs = socket.socketpair()

    def search() -> None:
        with theirs, contextlib.suppress(OSError, ValueError):
            answers = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
            found.extend(str(answer[4][0]) for answer in answers)

    def finish() -> None:
        loop.selector.unregister(ours)
        ours.close()
        done(found)

    loop.selector.register(ours, selectors.EVENT_READ, finish)
    try:
        _thread.start_new_thread(search, ())
    except RuntimeError:  # the pod's limit on processes
        theirs.close()


def connect(
    loop: Loop, address: str, port: int, done: Callable[[socket.socket | None, str], None]
) -> None:
    """Give `done` the socket, if any, and one of open, refused, timeout and unreachable."""
    try:
        sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError:
        done(None, "unreachable")
        return
    is_over = False

    def finish(error: int) -> None:
        nonlocal is_over
        if is_over:
            return
        is_over = True
        loop.selector.unregister(sock)
        with contextlib.suppress(OSError):
            if not error and sock.getsockname() == sock.getpeername():
                error = errno.ECONNREFUSED  # on loopback a socket can connect to itself
        if error:
            sock.close()
        done(None if error else sock, _OUTCOMES.get(error, "unreachable"))

    sock.setblocking(False)
    loop.selector.register(
        sock,
        selectors.EVENT_WRITE,
        lambda: finish(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)),
    )
    loop.later(_CONNECT_SECONDS, lambda: finish(errno.ETIMEDOUT))
    if (error := sock.connect_ex((address, port))) not in (0, errno.EINPROGRESS):
        finish(error)


class Link:
    """Keeps trying to join the lead, which may come late or be replaced."""

    def __init__(self, loop: Loop, config: Config, on_message: Callable[[Message], None]) -> None:
        self._loop = loop
        self._config = config
        self._on_message = on_message
        self._joined: Connection | None = None
        self._failures = 0
        self._resolves: bool | None = None
        self._address = ""
        self._star = ""
        self._training = ""
        self._probed = -float("inf")
        self._asking: list[Callable[[dict[str, Any]], None]] = []
        host = config.lead_host
        is_name = ":" not in host and not host.replace(".", "").isdigit() and host != "localhost"
        loop.later(_FIRST_LOOK_UP_SECONDS if is_name else 0, self._try)

    def send(self, message: Message) -> None:
        if self._joined:
            self._joined.send(message)

    def go_to(self, host: str) -> None:
        """Join a lead whose pod was replaced. The next try, which is never far off, goes there."""
        if host != self._config.lead_host:
            self._config.lead_host, self._failures = host, 0
            if self._joined and host != self._address:
                self._joined.close()

    def describe(self, done: Callable[[dict[str, Any]], None]) -> None:
        """Say what this pod sees of the lead. Only this ever connects to the training port."""
        port, now = self._config.training_port, time.monotonic()
        self._asking.append(done)
        if len(self._asking) > 1:
            return
        if port and self._address and now - self._probed >= _PROBE_AGAIN_SECONDS:
            self._probed = now
            connect(self._loop, self._address, port, self._tell)
        else:
            self._tell(None, self._training if self._address else "")

    def _tell(self, probe: socket.socket | None, outcome: str) -> None:
        if probe:
            probe.close()
        self._training = outcome
        asking, self._asking = self._asking, []
        for done in asking:
            done(
                {
                    "host": self._config.lead_host,
                    "resolves": self._resolves,
                    "address": self._address,
                    "star": self._star,
                    "training_port": self._config.training_port,
                    "training": outcome,
                }
            )

    def _try(self) -> None:
        look_up(self._loop, self._config.lead_host, self._found)

    def _found(self, addresses: list[str]) -> None:
        self._resolves = bool(addresses)
        if addresses:
            self._address = addresses[self._failures % len(addresses)]
            connect(self._loop, self._address, self._config.star_port, self._connected)
        else:
            self._address = ""
            self._failed("")

    def _failed(self, outcome: str) -> None:
        self._joined, self._star = None, outcome
        self._failures += 1
        pause = min(0.05 * 2 ** min(self._failures, 10), _LONGEST_PAUSE_SECONDS)
        self._loop.later(pause * (0.5 + os.urandom(1)[0] / 512), self._try)  # not all pods at once

    def _connected(self, sock: socket.socket | None, outcome: str) -> None:
        if not sock:
            self._failed(outcome)
            return
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_MILLISECONDS
            )
        connection, handshake = Connection(self._loop, sock), Handshake(self._config.key, STAR)

        def answer(challenge: Message) -> None:
            who = {"replica": self._config.replica, "attempt": self._config.generation}
            proof = handshake.answer(challenge)
            connection.on_message = welcomed
            connection.lines.limit = MAX_LINE_BYTES
            connection.send({**proof, **who})

        def welcomed(message: Message) -> None:
            self._joined, self._star, self._failures = connection, "joined", 0
            connection.on_message = self._on_message
            self._on_message(message)

        def give_up() -> None:
            if self._joined is not connection:
                connection.close()

        connection.on_message = answer
        connection.on_close = lambda error: self._failed(
            "wrong-key" if isinstance(error, WrongKey) else "closed"
        )
        self._loop.later(HANDSHAKE_SECONDS, give_up)
        connection.send(handshake.greet())
