"""Finds a rank that the others keep waiting for: the one that hardly ever waits itself."""

from __future__ import annotations

from collections import Counter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    Key = tuple[str, int]  # a replica, and a process in it

_ROUND_SECONDS = 10
_ROUND_STEPS = 5
_ROUNDS = 3  # in a row
_SHARE_TO_RAISE, _SHARE_TO_KEEP = 0.3, 0.15


def _median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[len(ordered) // 2]


class SlowRanks:
    """Each step has one vote however long it took, so that a checkpoint makes nobody slow."""

    def __init__(self) -> None:
        self.found: dict[str, Any] | None = None
        self._named: Key | None = None
        self._last: dict[Key, tuple[int, int]] = {}
        self._shares: dict[Key, list[float]] = {}  # of each step of this round, spent waiting
        self._began: float | None = None
        self._steps = 0
        self._rounds: dict[Key, int] = {}  # in a row, that the others waited for it
        self._frames: dict[Key, Counter[tuple[Any, ...]]] = {}

    def see(self, ranks: Mapping[Key, Mapping[str, Any]]) -> None:
        for key, frames in self._frames.items():
            if key in ranks and ranks[key]["frame"] and len(frames) < 100:
                frames[tuple(ranks[key]["frame"])] += 1

    def step(self, ranks: Mapping[Key, Mapping[str, Any]], now: float) -> None:
        """Call it whenever the job has made progress."""
        last, self._last = self._last, {key: (r["looks"], r["waited"]) for key, r in ranks.items()}
        for key, (looks, waited) in self._last.items():
            if key in last and looks > last[key][0]:
                share = (waited - last[key][1]) / (looks - last[key][0])
                self._shares.setdefault(key, []).append(share)
        self._steps += 1
        if self._began is None:
            self._began = now
        elif now - self._began >= _ROUND_SECONDS and self._steps >= _ROUND_STEPS:
            self._end_round(ranks)
            self._began, self._steps, self._shares = now, 0, {}

    def forget(self) -> None:
        self.found, self._named, self._rounds, self._frames = None, None, {}, {}

    def _end_round(self, ranks: Mapping[Key, Mapping[str, Any]]) -> None:
        shares = {key: _median(each) for key, each in self._shares.items() if key in ranks}
        usual = _median(shares.values()) if shares else 0
        roles = Counter(replica.rpartition("-")[0] for replica, _ in shares)
        self._rounds = {
            key: self._rounds.get(key, 0) + 1
            for key, share in shares.items()
            if usual - share >= (_SHARE_TO_KEEP if key == self._named else _SHARE_TO_RAISE)
            # Without a process group, the only one of its role may have other work to do.
            and (ranks[key]["joined"] or roles[key[0].rpartition("-")[0]] > 1)
        }
        suspects = sorted(self._rounds, key=lambda key: (key != self._named, shares[key]))
        self._frames = {key: self._frames.get(key) or Counter() for key in suspects[:16]}
        slow = next((key for key in suspects if self._rounds[key] >= _ROUNDS), None)
        if slow is None:
            self.found = self._named = None
            return
        share = min(usual - shares[slow], 1)
        # A new figure is a write to the job's status, so small changes are left out.
        if not (self.found and slow == self._named and abs(share - self.found["share"]) < 0.25):
            frames = self._frames.get(slow) or Counter()
            self._named = slow
            self.found = {
                "member": [slow[0], ranks[slow]["rank"]],
                "share": round(share, 2),
                "frame": max(frames, key=frames.__getitem__, default=None),
            }
