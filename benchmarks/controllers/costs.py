"""What a job's whole life costs, in requests and in the operator's CPU."""

from collections import Counter

from benchmarks.controllers import usage
from benchmarks.controllers.arena import Arena, Requests
from benchmarks.controllers.contestants import DRAWBAR, JOB_OPEN
from benchmarks.controllers.rows import Row
from benchmarks.controllers.settings import Settings
from benchmarks.controllers.turn import Batch, Turn

SILENCE_SECONDS = 5  # longer than the operator holds back the status of a job of this size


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
    """The larger job is slow, so it runs less often."""
    sizes = settings.count(500, 2), settings.count(5000, 20)
    rows = [Row(f"Operator CPU for each pod: 1 job of {size:,}", "s") for size in sizes]
    for row, size, rounds in zip(rows, sizes, (None, max(1, settings.rounds // 3)), strict=True):
        for name in settings.turns(f"cpu at {size}", rounds=rounds):
            async with arena.turn(name, f"cpu-{size}") as turn:
                row.add(name, await _cpu_seconds(turn, Batch(1, size), settings) / size)
    growth = Row(f"Operator CPU for each pod: {sizes[1]:,} against {sizes[0]:,}", "times", 1.3)
    if rows[0].samples and rows[0].median(DRAWBAR):  # a tiny job may use under one clock tick
        growth.add(DRAWBAR, rows[1].median(DRAWBAR) / rows[0].median(DRAWBAR))
    return [*rows, growth]


async def volume(arena: Arena, settings: Settings) -> list[Row]:
    counts = settings.count(50), settings.count(500, 10)
    rows = [Row(f"Operator CPU: {count:,} jobs of 4", "s") for count in counts]
    for row, count, rounds in zip(rows, counts, (None, max(1, settings.rounds // 3)), strict=True):
        for name in settings.turns(f"cpu for {count} jobs", rounds=rounds):
            async with arena.turn(name, f"volume-{count}") as turn:
                row.add(name, await _cpu_seconds(turn, Batch(count, 4), settings))
    growth = Row(f"Operator CPU: {counts[1]:,} jobs against {counts[0]:,}", "times", 12)
    if rows[0].samples and rows[0].median(DRAWBAR):
        growth.add(DRAWBAR, rows[1].median(DRAWBAR) / rows[0].median(DRAWBAR))
    return [*rows, growth]


async def _cpu_seconds(turn: Turn, batch: Batch, settings: Settings) -> float:
    """From submission to rest after success."""
    pid = turn.contestant.process.pid
    before = usage.cpu_seconds(pid)
    await turn.must_play(batch, settings.patience)
    await usage.at_rest(pid, seconds=1)
    return usage.cpu_seconds(pid) - before


def itemized(requests: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in requests.most_common())
