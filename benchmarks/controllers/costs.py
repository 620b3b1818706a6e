"""What a job's whole life costs, in requests and in the operator's CPU."""

from collections import Counter
from typing import NamedTuple

from benchmarks.controllers import usage
from benchmarks.controllers.arena import Arena, Requests
from benchmarks.controllers.contestants import DRAWBAR, JOB_OPEN
from benchmarks.controllers.rows import Row
from benchmarks.controllers.settings import Settings
from benchmarks.controllers.turn import Batch, Turn

SILENCE_SECONDS = 5  # longer than the operator holds back the status of a job of this size


class _Load(NamedTuple):
    title: str
    label: str
    jobs: int
    size: int
    per: int = 1  # the CPU is divided by this


async def requests_of(
    arena: Arena, turn: Turn, batch: Batch, cutoff: float, silence: float = SILENCE_SECONDS
) -> Requests:
    await arena.requests(turn).until_silent(silence * 0.6)  # the last of the job before
    requests = arena.requests(turn)
    await turn.must_play(batch, cutoff)
    await requests.until_silent(silence)
    return requests


async def writes(arena: Arena, settings: Settings) -> list[Row]:
    size, spread = settings.count(64, 2), settings.seconds(20)
    lives = [
        ("4 pods", 4, 0, (DRAWBAR, JOB_OPEN)),
        (f"{size} pods that start and end together", size, 0, (DRAWBAR, JOB_OPEN)),
        (f"{size} pods that start, and end, over {spread} s", size, spread, (DRAWBAR,)),
    ]
    rows, reads = [], Row("GET and LIST requests over those jobs", "", limit=0)
    read: dict[str, Counter[str]] = {}
    for title, pods, seconds, able in lives:
        rows.append(row := Row(f"API writes: {title}", "", limit=3 * pods + 8))
        for name in settings.turns(f"writes of {title}", *able, rounds=1):
            async with arena.turn(name, "writes") as turn:
                batch = Batch(1, pods, spread=seconds)
                requests = await requests_of(arena, turn, batch, settings.patience)
            row.add(name, requests.writes.total())
            read.setdefault(name, Counter()).update(requests.reads)
            if name == DRAWBAR:
                row.note = itemized(requests.writes)
    if DRAWBAR in read:
        reads.add(DRAWBAR, read[DRAWBAR].total()).note = itemized(read[DRAWBAR])
    return [*rows, reads]


async def cpu(arena: Arena, settings: Settings) -> list[Row]:
    small, large = settings.count(500, 2), settings.count(5000, 20)
    loads = [
        _Load(f"Operator CPU for each pod: 1 job of {size:,}", f"cpu-{size}", 1, size, per=size)
        for size in (small, large)
    ]
    growth = Row(f"Operator CPU for each pod: {large:,} against {small:,}", "times", 1.3)
    return await _compare_cpu(arena, settings, loads, growth)


async def volume(arena: Arena, settings: Settings) -> list[Row]:
    few, many = settings.count(50), settings.count(500, 10)
    loads = [
        _Load(f"Operator CPU: {count:,} jobs of 4", f"volume-{count}", count, 4)
        for count in (few, many)
    ]
    growth = Row(f"Operator CPU: {many:,} jobs against {few:,}", "times", 12)
    return await _compare_cpu(arena, settings, loads, growth)


async def _compare_cpu(
    arena: Arena, settings: Settings, loads: list[_Load], growth: Row
) -> list[Row]:
    """From submission to rest after success. The larger load is slow, so it runs less often."""
    rows = [Row(load.title, "s") for load in loads]
    for row, load, rounds in zip(rows, loads, (None, max(1, settings.rounds // 3)), strict=True):
        for name in settings.turns(load.label, rounds=rounds):
            async with arena.turn(name, load.label) as turn:
                pid = turn.contestant.process.pid
                before = usage.cpu_seconds(pid)
                await turn.must_play(Batch(load.jobs, load.size), settings.patience)
                await usage.at_rest(pid, seconds=1)
                row.add(name, (usage.cpu_seconds(pid) - before) / load.per)
    if rows[0].samples and rows[0].median(DRAWBAR):  # a tiny job may use under one clock tick
        growth.add(DRAWBAR, rows[1].median(DRAWBAR) / rows[0].median(DRAWBAR))
    return [*rows, growth]


def itemized(requests: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in requests.most_common())
