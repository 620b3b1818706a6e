"""The rows in which contestants are timed against each other."""

import time

from benchmarks.controllers.arena import Arena
from benchmarks.controllers.contestants import BARE, DRAWBAR, JOB_DEFAULT, JOB_OPEN
from benchmarks.controllers.rows import Row
from benchmarks.controllers.settings import Settings
from benchmarks.controllers.turn import Batch

_SMALL_REPEATS = 5  # in each round, since one small job's time is mostly noise


async def warm_up(arena: Arena, settings: Settings) -> None:
    """A new API server is slow at each kind of request at first."""
    for name in settings.turns("warm-up", DRAWBAR, JOB_OPEN, BARE, rounds=1):
        async with arena.turn(name) as turn:
            await turn.must_play(Batch(settings.count(16), 4), settings.patience)


async def small(arena: Arena, settings: Settings) -> list[Row]:
    repeats = settings.count(_SMALL_REPEATS)
    return await _race(arena, settings, "small", 1, 4, repeats, (JOB_OPEN, JOB_DEFAULT))


async def wide(arena: Arena, settings: Settings) -> list[Row]:
    return await _race(arena, settings, "wide", 1, settings.count(512, 2))


async def many(arena: Arena, settings: Settings) -> list[Row]:
    return await _race(arena, settings, "many", settings.count(200), 4)


async def _race(
    arena: Arena,
    settings: Settings,
    label: str,
    jobs: int,
    size: int,
    repeats: int = 1,
    rivals: tuple[str, ...] = (JOB_OPEN,),
) -> list[Row]:
    shape = f"{jobs:,} job{'s' * (jobs > 1)} of {size:,}"
    pods = Row(f"All pods exist: {shape}", "s", rivals=rivals, times=1.25)
    services = Row(f"All Services exist: {shape}", "s")
    succeeded = Row(f"Submit to Succeeded: {shape}", "s", rivals=(JOB_OPEN,))
    for name in settings.turns(label, DRAWBAR, JOB_OPEN, BARE, JOB_DEFAULT):
        cutoff = settings.cutoff_for(name)
        async with arena.turn(name, label) as turn:
            for _ in range(repeats):
                batch = Batch(jobs, size)
                await turn.play(batch, cutoff)
                pods.add(name, batch.seconds_to(batch.pods, batch.has_pods()), cutoff)
                if name != BARE:
                    seconds = batch.seconds_to(batch.succeeded, batch.has_succeeded())
                    succeeded.add(name, seconds, cutoff)
                if name == DRAWBAR:
                    left = batch.submitted + cutoff - time.monotonic()
                    exist = await turn.until(batch.has_services, left)
                    services.add(name, batch.seconds_to(batch.services, exist), cutoff)
                if repeats > 1:
                    await arena.rest()
    return [pods, services, succeeded]


async def fairness(arena: Arena, settings: Settings) -> list[Row]:
    """The slower of two small jobs: one sent at once, and one when the big job is in full flow."""
    size = settings.count(5000, 2)
    row = Row(f"A job of 2 has its pods, sent just after one of {size:,}", "s", limit=1)
    for name in settings.turns("fairness", DRAWBAR, JOB_OPEN, JOB_DEFAULT):
        cutoff = settings.cutoff_for(name)
        async with arena.turn(name, "fairness") as turn:
            big = await turn.submit(Batch(1, size))
            early = await turn.submit(Batch(1, 2))
            await turn.until(lambda big=big: len(big.pods) > size // 50, cutoff)
            late = await turn.submit(Batch(1, 2))
            for batch in (early, late):
                await turn.until(batch.has_pods, batch.submitted + cutoff - time.monotonic())
            slower = max(each.seconds_to(each.pods, each.has_pods()) for each in (early, late))
            row.add(name, slower, cutoff)
    return [row]
