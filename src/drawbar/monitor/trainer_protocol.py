"""Serves Kubeflow Trainer's progress protocol to the program, on the control port.

Its clients block the training until they have an answer. So the answer is given at once, and the
port closes with the agent, after which they are refused at once.
"""

from __future__ import annotations

import json
import re
import time

from .wire import MAX_GREETING_BYTES, Lines, ProtocolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .loop import Connection
    from .training import Training
    from .wire import Message

_MAX_BODY_BYTES = 65_536
_MAX_HEAD_BYTES = 16_384
_MAX_TEXT = 64
_LENGTH = re.compile(rb"\r\ncontent-length:[ \t]*(\d{1,18})", re.IGNORECASE)
_REASONS = {404: "NotFound", 411: "LengthRequired", 413: "RequestEntityTooLarge", 422: "Invalid"}


def _response(code: int, body: bytes) -> bytes:
    return (
        f"HTTP/1.1 {code} {_REASONS.get(code, 'OK')}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    ).encode() + body


def _refusal(code: int, message: str) -> bytes:
    status = {"status": "Failure", "message": message, "reason": _REASONS[code], "code": code}
    return _response(code, json.dumps(status).encode())


def _whole(status: Message, field: str, most: int) -> int | None:
    value = status.get(field)
    if value is not None and (type(value) not in (int, float) or not 0 <= value <= most):
        raise ValueError(f"{field}: got {value!r:.40}, must be a number from 0 to {most}")
    return None if value is None else int(value)


def _take(body: bytes, training: Training) -> None:
    """Trainer refuses a whole report for one long name, or a fraction. This cuts them."""
    try:
        status = json.loads(body).get("trainerStatus")
        if status is None:
            return
        pairs = [(str(each["name"]), str(each["value"])) for each in status.get("metrics") or ()]
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise ValueError('send {"trainerStatus": {"metrics": [{"name": N, "value": V}]}}') from None
    percent = _whole(status, "progressPercentage", 100)
    left = _whole(status, "estimatedRemainingSeconds", 2**31 - 1)
    metrics = {_cut(name): _cut(value) for name, value in pairs if name and value}
    training.tell(percent, left, metrics, time.monotonic())


def _cut(text: str) -> str:
    return text[:_MAX_TEXT].encode(errors="replace").decode()


class Requests(Lines):
    """A new connection's input. If it begins as HTTP does, this answers it and closes."""

    def __init__(self, connection: Connection, path: str, training: Training) -> None:
        super().__init__(MAX_GREETING_BYTES)
        self._connection, self._path, self._training = connection, path.encode(), training
        self._is_http: bool | None = None

    def pop(self) -> Message | None:
        if self._is_http is None:
            self._is_http = self._unread[:1].isupper()
        if not self._is_http:
            return super().pop()
        if answer := self._answer(bytes(self._unread)):
            self._connection.send_line(answer)
            self._connection.is_welcome = answer.startswith(b"HTTP/1.1 200")
            self._connection.close()
        return None

    def _answer(self, request: bytes) -> bytes | None:
        head, end, body = request.partition(b"\r\n\r\n")
        if len(head) > _MAX_HEAD_BYTES:
            raise ProtocolError("a request's head is too long")
        if not end:
            return None
        length = int(found[1]) if (found := _LENGTH.search(head)) else None
        if length and length > _MAX_BODY_BYTES:
            return _refusal(413, f"the body has {length} bytes, and {_MAX_BODY_BYTES} are allowed")
        if length and len(body) < length:
            return None
        if head.split(b" ", 2)[:2] != [b"POST", self._path]:
            return _refusal(404, "POST to the URL in KUBEFLOW_TRAINER_SERVER_URL")
        if length is None:
            return _refusal(411, "send a Content-Length, and no chunks")
        try:
            _take(body[:length], self._training)
        except ValueError as error:
            return _refusal(422, str(error))
        return _response(200, body[:length])
