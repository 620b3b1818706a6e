"""What is sent between agents, and to the control port: JSON objects, one on each line. No I/O.

Both ends prove that they know the job's key, without sending it:

    client  {"version": 1, "nonce": C}
    server  {"version": 1, "nonce": S, "proof": ..., "replica": NAME}
    client  {"proof": ...}

The client speaks first, as a mesh's proxy waits for that. Unknown fields and messages are ignored.
On the control port the client then sends, as often as it likes:

    {"ask": "watch"}   for {"type": "report", "report": ...} now, and on each change
    {"ask": "stacks"}  for {"type": "stacks", "report": ...} with fresh details
    {"ask": "order", "order": ...}  for {"type": "runs", "runs": ...} now, and on each change

A pod that is not the lead reports on itself alone, and adds "link": what it sees of the lead.
"""

from __future__ import annotations

import json
import os

try:
    from _blake2 import blake2b  # hashlib would load OpenSSL, which takes 4 MB
except ImportError:
    from hashlib import blake2b

TYPE_CHECKING = False  # importing typing takes 1 MB
if TYPE_CHECKING:
    from typing import Any, Dict

    Message = Dict[str, Any]

VERSION = 1
STAR, CONTROL = "star", "control"
MAX_LINE_BYTES = 1 << 20
MAX_GREETING_BYTES = 1024


class ProtocolError(ValueError):
    """The other end sent something that no monitor sends."""


class WrongKey(ProtocolError):
    """The other end is a monitor, but of another job."""


def encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Lines:
    """Turns a stream into messages. `limit` bounds a line, and may change between messages."""

    def __init__(self, limit: int = MAX_LINE_BYTES) -> None:
        self.limit = limit
        self._unread = bytearray()

    def feed(self, data: bytes) -> None:
        self._unread += data

    def pop(self) -> Message | None:
        """The next whole message, if there is one."""
        end = self._unread.find(b"\n")
        if (end if end >= 0 else len(self._unread)) > self.limit:
            raise ProtocolError(f"a line is longer than {self.limit} bytes")
        if end < 0:
            return None
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ProtocolError("a line is not JSON") from error
        if not isinstance(message, dict):
            raise ProtocolError("a line is not a JSON object")
        return message


class Handshake:
    """One end of one connection. `purpose` is STAR or CONTROL, and must be the same at both."""

    def __init__(self, key: str, purpose: str) -> None:
        self._key = blake2b(f"{purpose} {key}".encode(errors="replace")).digest()
        self._nonce = os.urandom(16).hex()
        self._theirs = ""

    def greet(self) -> Message:
        """The client's first message."""
        return {"version": VERSION, "nonce": self._nonce}

    def challenge(self, greeting: Message) -> Message:
        """The server's answer to it."""
        self._take_nonce(greeting)
        return {**self.greet(), "proof": self._proof("server", self._theirs, self._nonce)}

    def answer(self, challenge: Message) -> Message:
        """The client's second message, once it has checked the server."""
        self._take_nonce(challenge)
        self._check(challenge, self._proof("server", self._nonce, self._theirs))
        return {"proof": self._proof("client", self._nonce, self._theirs)}

    def verify(self, answer: Message) -> None:
        """The server's check of the client."""
        self._check(answer, self._proof("client", self._theirs, self._nonce))

    def _take_nonce(self, message: Message) -> None:
        nonce = message.get("nonce")
        if not (isinstance(nonce, str) and len(nonce) == len(self._nonce)):
            raise ProtocolError("the greeting has no nonce")
        self._theirs = nonce

    def _proof(self, *words: str) -> str:
        text = " ".join(words).encode(errors="replace")
        return blake2b(text, key=self._key, digest_size=32).hexdigest()

    def _check(self, message: Message, expected: str) -> None:
        # Compared through a keyed hash, so that the time taken says nothing of the proof.
        if self._proof(str(message.get("proof"))) != self._proof(expected):
            raise WrongKey("the other end has another job's key")
