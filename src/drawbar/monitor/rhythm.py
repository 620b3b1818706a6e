"""Learns how long this job's pauses last, and where they happen."""

from __future__ import annotations

from collections import deque
from itertools import takewhile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    Path = tuple[int, ...]

_MARGIN = 3  # a pause may take this many times as long as it has before
_SHORTEST_PAUSE_SECONDS = 3
_MAX_PATHS = 256


class Rhythm:
    """A checkpoint excuses later pauses at the same place, and not a hang somewhere else."""

    def __init__(self) -> None:
        self._gaps: deque[float] = deque(maxlen=12)  # between the latest signs of progress
        self._known: dict[Path, float] = {}  # the longest pause at each place
        self._present: set[Path] = set()

    def pausing_at(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if len(self._present) < _MAX_PATHS:
                self._present.add(path)

    def resumed(self, seconds: float) -> None:
        self._gaps.append(seconds)
        if seconds >= _SHORTEST_PAUSE_SECONDS and self._present:
            # An evaluation moves about. Its place is where its paths part, and the next call.
            depth = (
                len(list(takewhile(lambda calls: len(set(calls)) == 1, zip(*self._present)))) + 1
            )
            for place in {path[:depth] for path in self._present}:
                self._known[place] = max(seconds, self._known.pop(place, 0))
            while len(self._known) > _MAX_PATHS:
                del self._known[next(iter(self._known))]
        self.forget_pause()

    def forget_pause(self) -> None:
        self._present = set()

    def allowance(self) -> float:
        """How long the present pause may last, going by the job's past."""
        usual = sorted(self._gaps)[-3] if len(self._gaps) >= 3 else 0
        places = (path[:depth] for path in self._present for depth in range(len(path) + 1))
        return _MARGIN * max([usual, *(self._known.get(place, 0) for place in places)])
