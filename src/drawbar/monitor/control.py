"""The control port, which the operator and `drawbar stacks` reach through a port-forward.

The program reports its progress to the same port, in HTTP.
"""

from __future__ import annotations

from .loop import Connection, Loop, Server
from .trainer_protocol import Requests
from .wire import CONTROL, MAX_GREETING_BYTES, Handshake, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .config import Config
    from .orders import LeadOrders, MemberOrders
    from .ranks import Ranks
    from .star import Lead, Member
    from .wire import Message

CONNECTIONS = 64


class Control:
    def __init__(
        self,
        loop: Loop,
        config: Config,
        ranks: Ranks,
        source: Lead | Member,
        orders: LeadOrders | MemberOrders | None = None,
    ) -> None:
        self._source, self._orders = source, orders
        self._commanders: set[Connection] = set()  # that have given an order
        if orders:
            orders.on_change = lambda: self._tell_runs(self._commanders)
        self._watchers: set[Connection] = set()
        self._unanswered: set[tuple[Connection, str]] = set()
        source.on_change = self._push
        address, key = ("127.0.0.1", config.control_port), config.key
        server = Server(
            loop, address, lambda: Handshake(key, CONTROL), config.replica, CONNECTIONS, self._admit
        )
        server.new_lines = lambda each: Requests(each, config.progress_path, ranks.training)

    def _admit(self, connection: Connection, hello: Message) -> None:
        connection.lines.limit = MAX_GREETING_BYTES
        connection.on_message = lambda message: self._receive(connection, message)
        connection.on_close = lambda error: self._forget(connection)

    def _forget(self, connection: Connection) -> None:
        self._watchers.discard(connection)
        self._commanders.discard(connection)
        self._unanswered -= {(connection, "report"), (connection, "stacks")}

    def _receive(self, connection: Connection, message: Message) -> None:
        if message.get("ask") == "watch":
            self._watchers.add(connection)
            self._answer(connection, "report")
        elif message.get("ask") == "stacks":
            self._answer(connection, "stacks")
        elif message.get("ask") == "order" and self._orders:
            self._commanders.add(connection)
            self._orders.obey(message["order"])
            self._tell_runs({connection})

    def _tell_runs(self, connections: set[Connection]) -> None:
        if self._orders and connections:
            line = encode({"type": "runs", "runs": self._orders.answer()})
            for connection in list(connections):
                connection.send_line(line)

    def _push(self) -> None:
        for connection in list(self._watchers):
            self._answer(connection, "report")

    def _answer(self, connection: Connection, kind: str) -> None:
        """A request that is repeated before its answer has been sent gets that one answer."""

        def done(answer: Message) -> None:
            self._unanswered.discard((connection, kind))
            connection.send({"type": kind, **answer})

        if (connection, kind) not in self._unanswered:
            self._unanswered.add((connection, kind))
            (self._source.report if kind == "report" else self._source.stacks)(done)
