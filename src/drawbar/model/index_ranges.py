"""Replicas as the status stores them: as index ranges (`0-3,7`), or with counts (`0-3=2`)."""

import re
from collections.abc import Iterable

from drawbar.model.job import MAX_REPLICAS, Replica

_RUN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?(?:=([0-9]{1,9}))?")


def read_runs(role: str, text: str) -> dict[Replica, int]:
    return {
        Replica(role, number): int(count or 1)
        for first, last, count in _RUN.findall(text)
        for number in range(int(first), min(int(last or first) + 1, MAX_REPLICAS))
    }


def write_runs(role: str, counts: Iterable[tuple[Replica, int]]) -> str:
    runs: list[tuple[int, int, int]] = []
    for number, count in sorted((r.number, n) for r, n in counts if r.role == role and n):
        first = runs.pop()[0] if runs and runs[-1][1:] == (number - 1, count) else number
        runs.append((first, number, count))
    return ",".join(
        f"{first}{f'-{last}' if last > first else ''}{f'={count}' if count > 1 else ''}"
        for first, last, count in runs
    )
