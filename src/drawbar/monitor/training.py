"""How far this pod's training has come, and how long it has left. No I/O.

What the program reports by Kubeflow Trainer's protocol goes before what its bars show.
"""

from __future__ import annotations

from . import bars
from .bars import Position

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Facts = dict[str, Any]

_MAX_METRICS = 32
_MAX_POINTS = 128
_MAX_SECONDS = 10**9
_MAX_STEPS = 10**15
_FOLLOW_SECONDS = 30  # after which another process or pod may take the place of a silent one
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 15  # between two readings that the lead sends


class Pace:
    """Seconds for a step, over the later half of what this run has done.

    The steps before a checkpoint are jumped over or skipped at speed, and the first ones after it
    are slow. A mean since the start would be wrong for the rest of the run.
    """

    def __init__(self) -> None:
        self._points: list[tuple[float, float]] = []  # a time, and the steps done
        self._began = 0.0
        self._may_jump = False

    def add(self, done: float, now: float) -> None:
        points = self._points
        if points and done == points[-1][1]:
            return
        if not points or done < points[-1][1] or (self._may_jump and done > 1):
            self._points, self._began, self._may_jump = [(now, done)], now, done == 0
            return
        if len(points) > 2 and now - points[-2][0] < (now - self._began) / _MAX_POINTS:
            points.pop()
        points.append((now, done))
        self._may_jump = False
        while len(points) > 2 and points[1][0] <= (self._began + now) / 2:
            del points[0]

    def seconds_for(self, steps: float) -> int | None:
        if len(self._points) < 2:
            return None
        (began, first), (ended, last) = self._points[0], self._points[-1]
        return round(min(max(0, steps) * (ended - began) / (last - first), _MAX_SECONDS))


def _count(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 16 else None


def _with_metrics(old: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    names = sorted({**new, **old}, key=lambda name: "loss" not in name.lower())[:_MAX_METRICS]
    return {name: value for name, value in {**old, **new}.items() if name in names}


def _describe(position: Position, pace: Pace, now: float) -> Facts:
    done, total = position.done, position.total
    step: int | None = int(done)
    if position.in_epoch:
        step = None if position.epoch is None else int(position.epoch * (total or 0) + done)
    pace.add(done if step is None else step + done % 1, now)
    facts: Facts = {"step": None if step is None else min(step, _MAX_STEPS)}
    if total and done <= total:
        facts.update(percent=int(100 * done / total), left=pace.seconds_for(total - done))
    if position.in_epoch:
        return {**facts, "in_epoch": True, "epoch": position.epoch}
    return {**facts, "steps": min(int(total), _MAX_STEPS) if total else None}


class Training:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._told: Facts = {}  # the position by the protocol
        self._told_metrics: dict[str, str] = {}
        self._shown: Facts = {}  # and by the bars
        self._shown_metrics: dict[str, str] = {}
        self._told_pace, self._shown_pace = Pace(), Pace()
        self._follower, self._followed, self._heard = bars.Follower(), 0, 0.0

    def tell(
        self, percent: int | None, left: int | None, metrics: dict[str, str], now: float
    ) -> None:
        """Take a report of the protocol, which replaces the last."""
        step, steps = _count(metrics.get("current_step")), _count(metrics.get("total_steps"))
        if step is not None and steps:
            # `transformers` divides by the steps of earlier runs too, so its estimate is not used.
            told = _describe(Position(step, steps), self._told_pace, now)
            self._told = told if percent is None else {**told, "percent": percent}
        elif percent is None or (percent == 0 and steps):  # as it says before it has resumed
            self._told = {} if left is None else {"left": left}
        else:
            if left is None:
                left = _describe(Position(percent, 100), self._told_pace, now)["left"]
            last = self._told.get("step") if percent == 100 else None
            self._told = {"percent": percent, "left": left, "step": last}
        self._told_metrics = _with_metrics({}, metrics)

    def see(self, process: int, shown: list[Facts], now: float) -> None:
        """Take one process's bars. The first to show any is followed for as long as it does."""
        shown = list(filter(bars.is_training, shown))
        is_taken = self._followed not in (0, process) and now - self._heard < _FOLLOW_SECONDS
        if not shown or is_taken:
            return
        if process != self._followed:
            self._follower, self._shown_pace = bars.Follower(), Pace()
        self._followed, self._heard = process, now
        position = self._follower.position(shown)
        if position.in_epoch and not position.done:
            return  # it may still have the last epoch's name
        facts = _describe(position, self._shown_pace, now)
        if position.done:  # at 0 it may be about to jump to a checkpoint's step
            self._shown = facts
        for bar in shown:
            self._shown_metrics = _with_metrics(self._shown_metrics, bars.metrics_of(bar))

    def reading(self) -> Facts | None:
        """A `Training` of model/monitor.py."""
        position = self._told if "percent" in self._told else {**self._shown, **self._told}
        metrics = self._told_metrics or self._shown_metrics
        if not position and not metrics.keys() - {"total_steps"}:
            return None
        is_told = bool(self._told or self._told_metrics)
        return {**position, "metrics": metrics, "source": "protocol" if is_told else "tqdm"}


class Latest:
    """The lead's choice among the pods' readings, and when to send it: less often as time goes."""

    def __init__(self) -> None:
        self._reading: Facts | None = None
        self._replica = ""
        self._first = self._heard = self._due = 0.0
        self._is_sent = True

    def take(self, replica: str, reading: Facts | None, now: float) -> None:
        if not reading:
            return
        held = self._reading if now - self._heard < _FOLLOW_SECONDS else None
        is_better = not held or (held["source"], reading["source"]) == ("tqdm", "protocol")
        if replica != self._replica and not is_better:
            return
        self._replica, self._heard = replica, now
        if reading != self._reading:
            self._first = self._first if self._reading else now
            self._reading, self._is_sent = reading, False

    def should_send(self, now: float, is_last: bool = False) -> bool:
        if self._is_sent or (now < self._due and not is_last):
            return False
        pause = min(max((now - self._first) / 30, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._is_sent, self._due = True, now + pause
        return True

    def report(self) -> Facts:
        return {"training": self._reading} if self._reading else {}
