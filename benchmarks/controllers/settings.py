"""How much is run, and in what order."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.controllers.contestants import DRAWBAR, JOB_DEFAULT, TITLES


@dataclass(frozen=True)
class Settings:
    rounds: int = 3
    scale: float = 1
    contestants: tuple[str, ...] = tuple(TITLES)
    cutoff: float = 30  # seconds, for the Job controller at its defaults
    patience: float = 600  # seconds, for everything else

    def count(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    def seconds(self, full: float) -> float:
        return max(1, round(full * self.scale))

    def cutoff_for(self, name: str) -> float:
        return self.cutoff if name == JOB_DEFAULT else self.patience

    def turns(self, what: str, *able: str, rounds: int | None = None) -> Iterator[str]:
        """Contestants, interleaved, with another first in each round. The throttled runs once."""
        names = [name for name in able or [DRAWBAR] if name in self.contestants]
        for n in range(rounds or self.rounds) if names else ():
            first = n % len(names)
            for name in names[first:] + names[:first]:
                if n == 0 or name != JOB_DEFAULT:
                    say(f"{what}, round {n + 1}: {TITLES[name]}")
                    yield name


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
