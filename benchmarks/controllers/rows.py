"""A row of the table: its samples, its target, and whether Drawbar meets it."""

import math
import statistics
from dataclasses import dataclass, field

from benchmarks.controllers.contestants import DRAWBAR


@dataclass
class Row:
    measure: str
    unit: str  # empty for a count
    limit: float | None = None  # the target: at most this,
    rivals: tuple[str, ...] = ()  # or no more than the best of these,
    times: float = 1  # multiplied by this
    samples: dict[str, list[float]] = field(default_factory=dict)  # infinite if cut off
    cutoffs: dict[str, float] = field(default_factory=dict)
    note: str = ""

    def add(self, name: str, value: float, cutoff: float | None = None) -> "Row":
        self.samples.setdefault(name, []).append(value)
        if cutoff is not None:
            self.cutoffs[name] = cutoff
        return self

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    @property
    def bound(self) -> float | None:
        """None if there is no target, or the rival that sets it did not run."""
        if self.rivals and self.rivals[0] in self.samples:
            best = min(self.median(name) for name in self.rivals if name in self.samples)
            return self.times * best
        return self.limit

    @property
    def is_met(self) -> bool | None:
        if self.bound is None or DRAWBAR not in self.samples:
            return None
        return math.isfinite(self.median(DRAWBAR)) and self.median(DRAWBAR) <= self.bound

    @property
    def ratio(self) -> float | None:
        """Drawbar's median over what the target allows."""
        if self.is_met is None or not self.bound or math.isinf(self.bound + self.median(DRAWBAR)):
            return None
        return self.median(DRAWBAR) / self.bound
