"""The client's end of a connection to a monitor's control port. It does no I/O.

What arrives comes from the user's pod. Anything but a well-formed, bounded answer is a ValueError.
"""

from abc import ABC, abstractmethod
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct, structs

from drawbar.model.job import Job
from drawbar.model.monitor import Report, decode_report
from drawbar.model.monitor_link import key_of
from drawbar.model.runs import Order, Runs
from drawbar.monitor import wire

A = TypeVar("A")
Question = Literal["watch", "stacks"]
ANSWER_SECONDS = 15.0  # a monitor that takes longer counts as lost
REPEAT_SECONDS = 5.0  # between two sendings of one order

_ANSWER_TYPES = {"watch": "report", "stacks": "stacks"}


class Answer(Struct, frozen=True):
    report: Report
    watchers: int | None = None  # how many other clients follow this monitor, if it says


class Conversation(ABC, Generic[A]):
    """One request, and the answers to it. After each call, send `take_output()`."""

    def __init__(self, key: str, answer_type: str, request: dict[str, object]) -> None:
        self._answer_type, self._request = answer_type, request
        self._handshake = wire.Handshake(key, wire.CONTROL)
        self._lines = wire.Lines(wire.MAX_GREETING_BYTES)
        self._output = wire.encode(self._handshake.greet())
        self._is_open = False

    def take_output(self) -> bytes:
        output, self._output = self._output, b""
        return output

    def ask_again(self) -> None:
        if self._is_open:
            self._output += wire.encode(self._request)

    def receive(self, data: bytes) -> A | None:
        """The latest answer that these bytes complete."""
        self._lines.feed(data)
        latest = None
        while (message := self._lines.pop()) is not None:
            if not self._is_open:
                self._output += wire.encode(self._handshake.answer(message))
                self._is_open, self._lines.limit = True, wire.MAX_LINE_BYTES
                self.ask_again()
            elif message.get("type") == self._answer_type:
                latest = message
        return None if latest is None else self._read(latest)

    @abstractmethod
    def _read(self, message: dict[str, Any]) -> A: ...


class Session(Conversation[Answer]):
    """Asks for a report."""

    def __init__(self, key: str, question: Question) -> None:
        super().__init__(key, _ANSWER_TYPES[question], {"ask": question})

    def _read(self, message: dict[str, Any]) -> Answer:
        watchers = message.get("watchers")
        report = decode_report(message.get("report", b""))
        return Answer(report, watchers if isinstance(watchers, int) else None)


class OrderSession(Conversation[Runs]):
    """Gives the orders of a restart in place."""

    def __init__(self, job: Job) -> None:
        super().__init__(key_of(job), "runs", {})

    def give(self, order: Order) -> None:
        self._request = {"ask": "order", "order": structs.asdict(order)}
        self.ask_again()

    def _read(self, message: dict[str, Any]) -> Runs:
        try:
            return msgspec.convert(message.get("runs"), Runs)
        except msgspec.ValidationError as error:
            raise ValueError(f"not a monitor's answer: {error}") from error
