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
        self._earlier: set[Path] = set()  # where the awaited ranks have been in the present pause
        self._latest: set[Path] = set()
        self._excused = 0.0

    def pausing_at(self, paths: Iterable[Path]) -> None:
        if len(self._earlier) < _MAX_PATHS:
            self._earlier |= self._latest
        self._latest = set(sorted(set(paths))[:_MAX_PATHS])
        # A rank that waits may look like one that is waited for, so each must be at a known place.
        self._excused = max(self._excused, min(map(self._longest_at, self._latest), default=0))

    def resumed(self, seconds: float) -> None:
        self._gaps.append(seconds)
        # At the last look, a rank may have been back in the training loop.
        paths = self._earlier or self._latest
        if seconds >= _SHORTEST_PAUSE_SECONDS and paths:
            # An evaluation moves about. Its place is where its paths part, and the next call.
            depth = len(list(takewhile(lambda calls: len(set(calls)) == 1, zip(*paths)))) + 1
            for place in {path[:depth] for path in paths}:
                self._known[place] = max(seconds, self._known.pop(place, 0))
            while len(self._known) > _MAX_PATHS:
                del self._known[next(iter(self._known))]
        self.forget_pause()

    def forget_pause(self) -> None:
        self._earlier, self._latest, self._excused = set(), set(), 0

    def allowance(self) -> float:
        """How long the present pause may last, going by the job's past."""
        usual = sorted(self._gaps)[-3] if len(self._gaps) >= 3 else 0
        return _MARGIN * max(usual, self._excused)

    def _longest_at(self, path: Path) -> float:
        return max(self._known.get(path[:depth], 0) for depth in range(len(path) + 1))
