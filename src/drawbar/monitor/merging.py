"""Merges the details of every pod into the bounded facts of a report. See model/monitor.py."""

from __future__ import annotations

from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    Facts = dict[str, Any]

_MAX_GROUPS = 48
_MAX_WAITS = 48
_MAX_MEMBERS = 8
_MAX_SPANS = 4096
_MAX_WAIT_SPANS = 256
_MAX_BYTES = 500_000
_WORLD = "0"  # PyTorch's name for the group of all ranks
_SHARED = ("state", "activity", "call", "waits", "stack", "world")
_OF_THE_FIRST = ("threads", "worker", "raised", "probe")


def spans(ranks: Iterable[int], most: int = _MAX_SPANS) -> list[list[int]]:
    found: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if found and found[-1][1] == rank - 1:
            found[-1][1] = rank
        else:
            found.append([rank, rank])
    return found[:most]


def merge(details: Mapping[str, Facts], expected: Iterable[str] = ()) -> Facts:
    """`details` is by replica. An expected replica that has none is missing."""
    everyone = [
        (replica, rank)
        for replica, of_pod in details.items()
        for rank in of_pod["ranks"] or [{"state": "unseen"}]
    ]
    everyone.sort(key=lambda each: (each[1].get("rank") or 0, len(each[0]), each[0]))
    groups = _groups(everyone)
    missing = [replica for replica in expected if replica not in details]
    return {
        "groups": groups,
        "left_out": len(everyone) - sum(group["count"] for group in groups),
        "waits": _waits([rank for _, rank in everyone if rank.get("rank") is not None]),
        "missing": missing[:_MAX_MEMBERS],
        "missing_count": len(missing),
    }


def _groups(everyone: list[tuple[str, Facts]]) -> list[Facts]:
    alike: dict[object, list[tuple[str, Facts]]] = {}
    for replica, rank in everyone:
        key = (
            *(rank.get(name) for name in ("activity", "call", "waits", "world")),
            "waiting" if rank.get("waits") else rank["state"],
            tuple(tuple(frame) for frame in rank.get("stack", ())),
            (rank.get("raised") or {}).get("error"),
            (rank.get("probe") or {}).get("result"),
            repr(rank.get("worker")),
        )
        alike.setdefault(key, []).append((replica, rank))
    # What must be kept: the largest groups, and then the odd ones out.
    by_size = sorted(alike.values(), key=len, reverse=True)
    rest = sorted(by_size[4:], key=lambda each: (bool(each[0][1].get("waits")), len(each)))
    groups, size = [], 0
    for members in [*by_size[:4], *rest][:_MAX_GROUPS]:
        first = members[0][1]
        group = {name: first[name] for name in (*_SHARED, *_OF_THE_FIRST) if first.get(name)}
        group["members"] = [[replica, rank.get("rank")] for replica, rank in members[:_MAX_MEMBERS]]
        group["count"] = len(members)
        group["ranks"] = spans(rank["rank"] for _, rank in members if rank.get("rank") is not None)
        size += len(repr(group))
        if size > _MAX_BYTES:
            break
        groups.append(group)
    return groups


def _waits(ranks: list[Facts]) -> list[Facts]:
    begun: dict[str, dict[int, int]] = {}  # by process group, then rank
    within: dict[str, set[int]] = {}  # those with an unfinished operation, by process group
    alike: dict[tuple[str, str, int, str], list[int]] = {}
    passed: dict[tuple[str, str, int], dict[str, list[int]]] = {}  # then by inputs
    for rank in ranks:
        for group, count in rank.get("counts", {}).items():
            begun.setdefault(group, {})[rank["rank"]] = count
        for each in rank.get("operations", ()):
            turn = (each["group"], each["operation"], each["number"])
            if each.get("finished"):
                passed.setdefault(turn, {}).setdefault(each["inputs"], []).append(rank["rank"])
            else:
                within.setdefault(each["group"], set()).add(rank["rank"])
                alike.setdefault((*turn, each["inputs"]), []).append(rank["rank"])
    for number in range(min(max((rank.get("world", 0) for rank in ranks), default=0), 1 << 17)):
        begun.setdefault(_WORLD, {}).setdefault(number, 0)

    waiting = {rank["rank"] for rank in ranks if rank.get("waits")}
    outside = {
        group: {rank: n for rank, n in begun.get(group, {}).items() if rank not in within[group]}
        for group in within
    }
    found: list[tuple[bool, int, int, Facts, list[int], list[int]]] = []
    for (group, operation, number, inputs), members in alike.items():
        # Under gloo a send or a receive is counted too, and then the counts cannot be compared.
        absent = [rank for rank, n in outside[group].items() if n < number] or list(outside[group])
        wait: Facts = {"group": group, "operation": operation, "number": number, "inputs": inputs}
        # With a smaller tensor a rank may finish its part, and go on to the next operation.
        for other, ranks_past in passed.get((group, operation, number), {}).items():
            if other != inputs:
                wait["passed"] = {"inputs": other, "ranks": spans(ranks_past, _MAX_WAIT_SPANS)}
        found.append((waiting.issuperset(absent), -len(members), len(found), wait, members, absent))
    return [
        {**wait, "ranks": spans(members, _MAX_WAIT_SPANS), "absent": spans(absent, _MAX_WAIT_SPANS)}
        for *_, wait, members, absent in islice(sorted(found), _MAX_WAITS)
    ]
