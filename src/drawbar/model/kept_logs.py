"""The ends of logs that are kept beyond their pods, in one ConfigMap for each job.

This is a stored format. `data.index` lists the tails in JSON, the oldest first, and `binaryData`
holds each one's lines, with their timestamps, compressed with gzip. A tail's attempt is the job's
at the time, so nothing here assumes that an attempt has pods or containers of its own.
"""

import base64
import gzip
import zlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from drawbar.model.job import Job
from drawbar.model.kind import Manifest

LABEL = "drawbar/kept-logs"
MAX_TAILS = 6
MAX_TAIL_BYTES = 64 * 1024  # before compression
_INDEX = "index"


class Tail(Struct, frozen=True, rename="camel", omit_defaults=True):
    attempt: int
    pod: str
    container: str
    run: str  # tells apart the runs of containers with these names
    is_last: bool = True  # if not, the replica was restarted and the attempt went on

    @property
    def key(self) -> str:
        return f"attempt-{self.attempt}.{self.pod}.{self.run}.gz"


class KeptTail(Struct, frozen=True):
    tail: Tail
    packed: str  # as `binaryData` has it

    @property
    def log(self) -> bytes:
        """Empty if someone has damaged it."""
        try:
            reader = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
            return reader.decompress(base64.b64decode(self.packed), MAX_TAIL_BYTES)
        except (ValueError, zlib.error):
            return b""


def config_map_name(job: Job) -> str:
    """With part of the UID, as the one of an earlier job of this name may still be there."""
    return f"{job.name}-logs-{job.uid[:8]}"


def pack(tail: Tail, log: bytes) -> KeptTail:
    return KeptTail(tail, base64.b64encode(gzip.compress(log, 6, mtime=0)).decode())


def tails_in(config_map: Manifest) -> list[KeptTail]:
    data, binary = config_map.get("data") or {}, config_map.get("binaryData") or {}
    try:
        index = msgspec.json.decode(data.get(_INDEX, "[]"), type=list[Tail])
    except msgspec.DecodeError:
        return []
    return [KeptTail(tail, binary[tail.key]) for tail in index[-MAX_TAILS:] if tail.key in binary]


def with_tails(config_map: Manifest, new: Sequence[KeptTail]) -> Manifest:
    """The merge patch that adds these tails and drops the oldest. For `{}`, the whole content."""
    by_key = {each.tail.key: each for each in (*tails_in(config_map), *new)}
    kept = dict(list(by_key.items())[-MAX_TAILS:])
    dropped = {key: None for key in config_map.get("binaryData") or () if key not in kept}
    added = {each.tail.key: each.packed for each in new if each.tail.key in kept}
    index = msgspec.json.encode([each.tail for each in kept.values()]).decode()
    return {"data": {_INDEX: index}, "binaryData": {**dropped, **added}}
