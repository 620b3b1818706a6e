"""The client's end of a connection to a monitor's control port. It does no I/O.

What arrives comes from the user's pod. Anything but a well-formed, bounded answer is a ValueError.
"""

from typing import Literal

from msgspec import Struct

from drawbar.model.monitor import Report, decode_report
from drawbar.monitor import wire

Question = Literal["watch", "stacks"]
ANSWER_SECONDS = 15.0  # a monitor that takes longer counts as lost

_ANSWER_TYPES = {"watch": "report", "stacks": "stacks"}


class Answer(Struct, frozen=True):
    report: Report
    watchers: int | None = None  # how many other clients follow this monitor, if it says


class Session:
    """Asks one question. After each call, send `take_output()`."""

    def __init__(self, key: str, question: Question) -> None:
        self._question = question
        self._handshake = wire.Handshake(key, wire.CONTROL)
        self._lines = wire.Lines(wire.MAX_GREETING_BYTES)
        self._output = wire.encode(self._handshake.greet())
        self._is_open = False

    def take_output(self) -> bytes:
        output, self._output = self._output, b""
        return output

    def ask_again(self) -> None:
        if self._is_open:
            self._output += wire.encode({"ask": self._question})

    def receive(self, data: bytes) -> Answer | None:
        """The latest answer that these bytes complete."""
        self._lines.feed(data)
        latest = None
        while (message := self._lines.pop()) is not None:
            if not self._is_open:
                self._output += wire.encode(self._handshake.answer(message))
                self._is_open, self._lines.limit = True, wire.MAX_LINE_BYTES
                self.ask_again()
            elif message.get("type") == _ANSWER_TYPES[self._question]:
                latest = message
        if latest is None:
            return None
        watchers = latest.get("watchers")
        report = decode_report(latest.get("report", b""))
        return Answer(report, watchers if isinstance(watchers, int) else None)
