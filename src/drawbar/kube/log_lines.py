"""Parses a container's log, as the kubelet sends it with `timestamps=true`."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple


class Record(NamedTuple):
    time: float
    stamp: bytes
    text: bytes


def parse_record(line: bytes) -> Record | None:
    stamp, _, text = line.partition(b" ")
    try:
        return Record(datetime.fromisoformat(stamp.decode()).timestamp(), stamp, text)
    except ValueError:
        return None


def last_records(log: bytes, max_bytes: int) -> list[Record]:
    """The last lines that fit, stamps included. Of a progress bar, only the last drawing is kept.

    Lines without a stamp are left out: with those, the kubelet says why it has no log.
    """
    records = []
    for record in filter(None, map(parse_record, reversed(log.split(b"\n")))):
        # Half at most, so that one huge line does not push out all the others.
        text = _shortened(record.text.rstrip(b"\r").rpartition(b"\r")[2], max_bytes // 2)
        if (max_bytes := max_bytes - len(record.stamp) - len(text) - 2) < 0:
            break
        records.append(record._replace(text=text))
    return records[::-1]


def _shortened(text: bytes, limit: int) -> bytes:
    half = max(limit // 2, 512)
    return text if len(text) <= 2 * half + 5 else text[:half] + b" ... " + text[-half:]


def text_of(records: Iterable[Record]) -> str:
    return b"".join(record.text + b"\n" for record in records).decode(errors="replace")
