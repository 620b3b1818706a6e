"""Asks PyTorch, if the program has imported it, about its process groups and their operations.

These calls are private, so each may be missing or fail, and the answer is then empty.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MAX_GROUPS = 32
_MAX_ENTRIES = 16
_MAX_FINISHED = 4
_MAX_ENTRY_BYTES = 4000
# NCCL has a flight recorder of its own. Only a build with CUDA has the function that dumps it.
_DUMPS = {"nccl": "_dump_nccl_trace_json", "other": "_dump_fr_trace_json"}


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def _world() -> Any:
    return _loaded("torch.distributed.distributed_c10d", "_world")


def identity() -> tuple[int, int] | None:
    """This process's rank and the world's size, once it has joined."""
    try:
        group = _world().default_pg
        return int(group.rank()), int(group.size())
    except Exception:
        return None


def counts() -> dict[str, int]:
    """How many operations this rank has begun in each of its process groups."""
    found = {}
    try:
        groups = list(_world().pg_names.items())[:_MAX_GROUPS]
    except Exception:
        return {}
    for group, name in groups:
        try:
            found[str(name)[:80]] = int(group._get_sequence_number_for_group())
        except Exception:
            found[str(name)[:80]] = 0
    return found


def _dump(recorder: str, with_entries: bool) -> bytes:
    try:
        function = _loaded("torch._C._distributed_c10d", _DUMPS[recorder])
        return bytes(function(with_entries, False))
    except Exception:
        return b""


def _numbers(dump: bytes, key: bytes) -> list[int]:
    values = [part.partition(b",")[0].strip(b' "}') for part in dump.split(b'"%s":' % key)[1:]]
    return [int(value) if value.isdigit() else 0 for value in values]


def status() -> tuple[int, list[str]]:
    """A number that rises as operations begin and end, and the recorders that have unfinished ones.

    The latter is a hint: operations can finish out of order, and then a group seems to be behind.
    NCCL numbers sends and receives apart from the rest, so the last begun may be the lower.
    """
    total, behind = 0, []
    for recorder in _DUMPS:
        dump = _dump(recorder, with_entries=False)
        begun = _numbers(dump, b"last_enqueued_collective")
        done = _numbers(dump, b"last_completed_collective")
        total += sum(begun) + sum(done)
        if begun != done:
            behind.append(recorder)
    return total, behind


def entries(recorders: list[str]) -> list[str]:
    """As JSON: the oldest unfinished operation of each group, and the last few that finished.

    A full dump is a megabyte, and takes 30 ms. Its entries hold no nested objects, so the few that
    matter are cut out, and the agent parses them.
    """
    oldest: dict[bytes, bytes] = {}
    finished = []
    for recorder in recorders:
        dump = _dump(recorder, with_entries=True)
        # NCCL never retires the parts of a coalesced operation, only the entry that follows them.
        ended = {_turn(e) for e in _having(dump, b'coalesced"') if b'"retired":true' in e}
        for entry in _having(dump, b'"retired":false'):
            if len(oldest) < _MAX_ENTRIES and _turn(entry) not in ended:
                oldest.setdefault(_group(entry), entry)
        at = len(dump)
        for _ in range(_MAX_FINISHED):
            if (at := dump.rfind(b'"retired":true', 0, at)) < 0:
                break
            finished.append(_entry_around(dump, at))
    return [entry.decode("ascii", "replace") for entry in (*oldest.values(), *finished)]


def _having(dump: bytes, mark: bytes) -> Iterator[bytes]:
    at = -1
    while (at := dump.find(mark, at + 1)) >= 0:
        yield _entry_around(dump, at)


def _turn(entry: bytes) -> object:
    return _group(entry), *_numbers(entry, b"collective_seq_id"), *_numbers(entry, b"p2p_seq_id")


def _entry_around(dump: bytes, at: int) -> bytes:
    entry = dump[dump.rfind(b"{", 0, at) : dump.find(b"}", at) + 1]
    # A coalesced operation lists each of its tensors.
    return entry if len(entry) <= _MAX_ENTRY_BYTES else _without_lists(entry)[:_MAX_ENTRY_BYTES]


def _group(entry: bytes) -> bytes:
    return entry.partition(b'"process_group":')[2].partition(b"]")[0]


def _without_lists(entry: bytes) -> bytes:
    kept = (b"collective_seq_id", b"p2p_seq_id", b"is_p2p", b"profiling_name", b"retired")
    fields = [field for field in entry.strip(b"{}").split(b",") if field[1:].startswith(kept)]
    return b'{%s,"process_group":%s]}' % (b",".join(fields), _group(entry))
