"""The two ends of the star: the lead's agent, and that of each other pod.

    lead    {"type": "welcome"}
    member  {"type": "sample", "sample": ...}, each second
    lead    {"type": "ask", "id": N}
    member  {"type": "details", "id": N, "details": ...}

Both ends can give a `report` and `stacks`; a member's are of its own pod alone.
"""

from __future__ import annotations

import time

from .link import Link
from .loop import Connection, Loop, Server
from .ranks import ASK_SECONDS
from .training import Latest
from .wire import STAR, Handshake, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .config import Config
    from .ranks import Ranks
    from .wire import Message

    Done = Callable[[Message], None]

_SILENT_SECONDS = 30  # then a member is dropped, which is how a lost node's connection ends
_STACKS_SECONDS = 4  # for the members' answers
_SPARE_CONNECTIONS = 256


def _own_details(loop: Loop, ranks: Ranks, done: Done) -> None:
    ranks.ask()
    loop.later(ASK_SECONDS, lambda: done(ranks.details()))


class Member:
    def __init__(self, loop: Loop, config: Config, ranks: Ranks) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.on_message: Callable[[Message], None] = lambda message: None
        self._loop = loop
        self._replica = config.replica
        self._ranks = ranks
        self.link = Link(loop, config, self._receive)
        loop.every(1, self.sample)

    def sample(self) -> None:
        self.link.send({"type": "sample", "sample": self._ranks.sample()})

    def say_last(self) -> None:
        self.sample()

    def report(self, done: Done) -> None:
        self.stacks(done)

    def stacks(self, done: Done) -> None:
        from .merging import merge  # most pods are never asked

        def finish(details: Message) -> None:
            report = merge({self._replica: details})
            self.link.describe(lambda link: done({"report": report, "link": link}))

        _own_details(self._loop, self._ranks, finish)

    def _receive(self, message: Message) -> None:
        self.on_message(message)
        if message.get("type") == "welcome":
            self.sample()
        elif message.get("type") == "ask":
            answer = {"type": "details", "id": message.get("id")}
            _own_details(
                self._loop, self._ranks, lambda own: self.link.send({**answer, "details": own})
            )


class Lead:
    """`descriptors` is how many connections it may hold."""

    def __init__(self, loop: Loop, config: Config, ranks: Ranks, descriptors: int) -> None:
        from .progress import Watch  # only the lead pays for it

        self.on_change: Callable[[], None] = lambda: None
        self.on_message: Callable[[str, Message], None] = lambda replica, message: None
        self.on_lose: Callable[[str], None] = lambda replica: None
        self._loop = loop
        self._config = config
        self._ranks = ranks
        self._expected = dict.fromkeys(config.replicas())
        self._members: dict[str, Connection] = {}
        self._watch = Watch(list(self._expected))
        self._revision = self._watch.revision
        self._training = Latest()
        self._asks = 0
        self._watch_ask = 0  # the ask whose answers go to the watch
        self._stacks_ask = 0
        self._stacks: dict[str, Message] = {}
        self._stacks_for: list[Done] = []
        self._watch.arrived(config.replica, time.monotonic())
        # An elastic job may gain replicas that this pod was not told of.
        capacity = min(max(len(self._expected), 4096) + _SPARE_CONNECTIONS, descriptors)
        address, key = ("", config.star_port), config.key
        Server(loop, address, lambda: Handshake(key, STAR), config.replica, capacity, self._admit)
        loop.every(1, self.sample)
        loop.every(0.5, self._tick)
        loop.every(5, self._drop_silent)

    def sample(self) -> None:
        self._sampled(self._config.replica, self._ranks.sample())

    def say_last(self) -> None:
        self.sample()
        if self._training.should_send(time.monotonic(), is_last=True):
            self.on_change()

    def report(self, done: Done) -> None:
        done({"report": {**self._watch.report(time.monotonic()), **self._training.report()}})

    def stacks(self, done: Done) -> None:
        self._stacks_for.append(done)
        if not self._stacks_ask:
            number = self._stacks_ask = self._ask()
            self._loop.later(_STACKS_SECONDS, lambda: self._finish_stacks(number))

    def send(self, replica: str, message: Message) -> None:
        if replica in self._members:
            self._members[replica].send(message)

    def broadcast(self, message: Message) -> None:
        line = encode(message)
        for connection in list(self._members.values()):
            connection.send_line(line)

    def begin_attempt(self) -> None:
        """Forget the rhythm and the hang of the programs that ran before."""
        self._watch, self._watch_ask = type(self._watch)(list(self._expected)), 0
        self._training = Latest()
        for replica in (self._config.replica, *self._members):
            self._watch.arrived(replica, time.monotonic())

    def _admit(self, connection: Connection, hello: Message) -> None:
        replica = hello.get("replica")
        is_peer = hello.get("attempt") == self._config.generation
        if not (isinstance(replica, str) and is_peer) or replica == self._config.replica:
            connection.close()
            return
        if earlier := self._members.get(replica):
            earlier.close()  # its pod or its agent was replaced
        self._members[replica] = connection
        connection.on_message = lambda message: self._receive(replica, message)
        connection.on_close = lambda error: self._lose(replica)
        self._watch.arrived(replica, time.monotonic())
        connection.send({"type": "welcome"})

    def _lose(self, replica: str) -> None:
        del self._members[replica]
        self._watch.lost(replica, time.monotonic())
        self.on_lose(replica)

    def _receive(self, replica: str, message: Message) -> None:
        if message.get("type") == "sample":
            self._sampled(replica, message["sample"])
        elif message.get("type") == "details":
            self._take_details(replica, message["id"], message["details"])
        else:
            self.on_message(replica, message)

    def _sampled(self, replica: str, sample: Message) -> None:
        self._watch.sampled(replica, sample, time.monotonic())
        self._training.take(replica, sample.get("training"), time.monotonic())

    def _drop_silent(self) -> None:
        late = time.monotonic() - _SILENT_SECONDS
        for connection in [each for each in self._members.values() if each.heard < late]:
            connection.close()

    def _tick(self) -> None:
        if self._watch.tick(time.monotonic()):
            self._watch_ask = self._ask()
        if self._training.should_send(time.monotonic()):
            self.on_change()
        self._notice_change()

    def _notice_change(self) -> None:
        if self._watch.revision != self._revision:
            self._revision = self._watch.revision
            self.on_change()

    def _ask(self) -> int:
        number = self._asks = self._asks + 1
        replica = self._config.replica
        self.broadcast({"type": "ask", "id": number})
        _own_details(self._loop, self._ranks, lambda own: self._take_details(replica, number, own))
        return number

    def _take_details(self, replica: str, number: int, details: Message) -> None:
        if number == self._watch_ask:
            self._watch.detailed(replica, details, time.monotonic())
            self._notice_change()
        elif number == self._stacks_ask:
            self._stacks[replica] = details
            if len(self._stacks) > len(self._members):
                self._finish_stacks(number)

    def _finish_stacks(self, number: int) -> None:
        from .merging import merge

        if number == self._stacks_ask:
            details, waiting = self._stacks, self._stacks_for
            self._stacks_ask, self._stacks, self._stacks_for = 0, {}, []
            answer = {"report": merge(details, self._expected)}
            for done in waiting:
                done(answer)
