"""The envelopes in which the API server sends objects. The objects inside stay undecoded."""

import re
from collections.abc import AsyncIterator
from typing import TypeVar

import msgspec

from drawbar.kube.errors import Unreachable

T = TypeVar("T")

# The API server stores objects nested 10,000 deep, far more than Python can even skip over.
_DEEPEST = 200
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')


class Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    finalizers: tuple[str, ...] | None = None


class _Object(msgspec.Struct, gc=False):
    metadata: Metadata


class _PageMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_OBJECT = msgspec.json.Decoder(_Object)
_PAGE = msgspec.json.Decoder(Page)
_EVENT = msgspec.json.Decoder(_Event)


def read_metadata(body: bytes) -> Metadata:
    return _decode(_OBJECT, body).metadata


def read_page(body: bytes) -> Page:
    return _decode(_PAGE, body)


def read_event(line: bytes) -> tuple[str, bytes]:
    event = _decode(_EVENT, line)
    return event.type, bytes(event.object)


async def lines(chunks: AsyncIterator[bytes], longest: int | None = None) -> AsyncIterator[bytes]:
    """Each line without its line feed. One past `longest` bytes may come in several parts."""
    pending = bytearray()
    async for chunk in chunks:
        *whole, rest = chunk.split(b"\n")
        if whole and pending:
            whole[0] = bytes(pending) + whole[0]
            pending.clear()
        for line in whole:
            yield line
        pending += rest
        if longest and len(pending) > longest:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def _decode(decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    try:
        try:
            return decoder.decode(body)
        except RecursionError:
            return decoder.decode(_without_depths(body))
    except (ValueError, msgspec.DecodeError) as error:
        raise Unreachable(
            f"the answer is not one that a Kubernetes API server gives ({error}); "
            "check the server's address, and any proxy in between"
        ) from error


def _without_depths(body: bytes) -> bytes:
    """Put null for whatever is nested absurdly deep, so one object cannot spoil a whole list."""
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEEPEST:
                kept += [body[start : token.start()], b"null"]
        elif token[0] in b"]}":
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"".join([*kept, body[start:]])
