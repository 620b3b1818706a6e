"""Takes the orders of a restart in place to the monitors of a local run."""

import selectors
import socket
import time
from dataclasses import dataclass

from msgspec import structs

from drawbar.model.job import Job
from drawbar.model.monitor_link import control_port
from drawbar.model.runs import Answer, Answers, Orders
from drawbar.monitor_client.session import REPEAT_SECONDS, OrderSession

_RETRY_SECONDS = 0.2
_CHUNK_BYTES = 1 << 16


@dataclass
class _Link:
    port: int
    due: float  # of the next repeat, or while not connected, of the next try
    open: tuple[socket.socket, OrderSession] | None = None
    answer: Answer | None = None


class OrderSender:
    def __init__(self, job: Job, selector: selectors.BaseSelector) -> None:
        self._job, self._selector = job, selector
        self._links: dict[str, _Link] = {}  # by pod UID
        self._sent: Answers | None = None

    @property
    def answers(self) -> Answers | None:
        by_pod = {uid: link.answer for uid, link in self._links.items() if link.answer}
        return self._sent and structs.replace(self._sent, by_pod=by_pod)

    @property
    def due(self) -> float | None:
        return min((link.due for link in self._links.values()), default=None)

    def send(self, orders: Orders | None, now: float) -> None:
        wanted = {pod.metadata.uid: pod for pod in orders.pods} if orders else {}
        for uid in self._links.keys() - wanted.keys():
            self._close(self._links.pop(uid))
        if not orders:
            self._sent = None
            return
        if is_new := not self._sent or self._sent.order != orders.order:
            self._sent = Answers(orders.order, now)
        for uid, pod in wanted.items():
            link = self._links.setdefault(uid, _Link(control_port(pod) or 0, now))
            if is_new or now >= link.due:
                self._give(link, orders, now)

    def close(self) -> None:
        self.send(None, 0)

    def _give(self, link: _Link, orders: Orders, now: float) -> None:
        link.due = now + REPEAT_SECONDS
        try:
            if not link.open:
                connection = socket.create_connection(("127.0.0.1", link.port), timeout=1)
                link.open = connection, OrderSession(self._job)
                self._selector.register(connection, selectors.EVENT_READ, lambda: self._read(link))
            link.open[1].give(orders.order)
            link.open[0].sendall(link.open[1].take_output())
        except OSError:
            self._close(link)

    def _read(self, link: _Link) -> bool:
        """Returns whether to plan again."""
        if not link.open:
            return False
        connection, session = link.open
        try:
            if not (data := connection.recv(_CHUNK_BYTES)):
                raise ConnectionError
            runs = session.receive(data)
            connection.sendall(session.take_output())
        except (OSError, ValueError):
            self._close(link)
            return True
        answer = Answer(runs, time.time()) if runs else None
        if not answer or (link.answer and link.answer.says_the_same(answer)):
            return False
        link.answer = answer
        return True

    def _close(self, link: _Link) -> None:
        if link.open:
            self._selector.unregister(link.open[0])
            link.open[0].close()
        link.open, link.due = None, time.time() + _RETRY_SECONDS
