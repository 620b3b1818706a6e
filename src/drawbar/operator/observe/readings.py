"""Decides when what a job reports of its progress is written, for each job and in all."""

import asyncio
import time
from collections.abc import Callable

from msgspec import structs

from drawbar.model.monitor_link import Heard, Reading, with_reading

WRITES_PER_SECOND = 5  # of all jobs together
_SHORTEST_SECONDS, _LONGEST_SECONDS = 5.0, 60.0  # between two writes of one job


class Turns:
    """Jobs take them in the order in which they asked."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def wait(self) -> None:
        async with self._lock:
            await asyncio.sleep(1 / WRITES_PER_SECOND)


class PacedReadings:
    """One job's. The pause between its writes is a tenth of the time that it has reported for."""

    def __init__(self, turns: Turns, clock: Callable[[], float] = time.monotonic) -> None:
        self._turns, self._clock = turns, clock
        self._task: asyncio.Task[None] | None = None
        self._first: float | None = None
        self._next = 0.0
        self.readings: tuple[Reading, ...] = ()

    def take(self, heard: Heard, wake: Callable[[], None]) -> None:
        before, self.readings = self.readings, with_reading(self.readings, heard)
        if self.readings is not before and not self._task:
            self._task = asyncio.create_task(self._release(wake))

    def clear(self) -> None:
        if self._task:
            self._task.cancel()
        self._task, self._first, self.readings = None, None, ()

    async def _release(self, wake: Callable[[], None]) -> None:
        await asyncio.sleep(self._next - self._clock())
        await self._turns.wait()
        now = self._clock()
        self._first = now if self._first is None else self._first
        self._next = now + min(max((now - self._first) / 10, _SHORTEST_SECONDS), _LONGEST_SECONDS)
        new = (each for each in self.readings if not each.is_due)
        self._task, self.readings = None, tuple(structs.replace(r, is_due=True) for r in new)
        wake()
