"""The operator with a thousand running jobs: its memory, its rest and its restart."""

import asyncio
import json
import time

from benchmarks.controllers import usage, workloads
from benchmarks.controllers.arena import ASIDE, MAIN, PROBES, Arena
from benchmarks.controllers.contestants import DRAWBAR
from benchmarks.controllers.costs import SILENCE_SECONDS, itemized
from benchmarks.controllers.rows import Row
from benchmarks.controllers.settings import Settings, say
from benchmarks.controllers.turn import Batch, Turn, Unfinished

_MEMORY_MB = 250  # the target for monitored jobs
_UNCHANGED = 1.02  # resident memory wanders this much by itself


async def fleet(arena: Arena, settings: Settings) -> list[Row]:
    rows = []
    for name in settings.turns("fleet", rounds=1):
        async with arena.turn(name, "fleet") as turn:
            batch = Batch(settings.count(1000), 10, ends=False)
            await _launch(arena, turn, batch, settings.patience)
            rows += await _at_rest(arena, turn, batch, settings)
            rows += await _restarts(arena, turn, settings)
    return rows


async def _launch(arena: Arena, turn: Turn, batch: Batch, cutoff: float) -> None:
    await turn.submit(batch, realistic=True)
    if await turn.until(batch.has_pods, cutoff):
        say("fleet: starting the pods")
        turn.start_pods(batch)
        if await turn.until(batch.is_running, cutoff):
            await arena.requests(turn).until_silent(SILENCE_SECONDS)
            return
    running = sum(len(run.running) for run in batch.runs.values())
    raise Unfinished(f"of {batch.size} pods, {len(batch.pods)} exist and {running} run")


async def _at_rest(arena: Arena, turn: Turn, batch: Batch, settings: Settings) -> list[Row]:
    pid, jobs = turn.contestant.process.pid, f"{len(batch.runs):,}"
    pod = arena.get(f"{workloads.PODS.format(MAIN)}/{max(batch.pods)}")
    memory = Row(f"Peak memory: {batch.size:,} pods in {jobs} jobs", "MB", limit=_MEMORY_MB)
    memory.note = f"a pod is {len(json.dumps(pod, separators=(',', ':'))) / 1000:.1f} kB of JSON"

    say("fleet: idle")
    requests = arena.requests(turn)
    before, began = usage.cpu_seconds(pid), time.monotonic()
    await asyncio.sleep(settings.seconds(30))
    share = (usage.cpu_seconds(pid) - before) / (time.monotonic() - began)
    await requests.until_silent(0.1)
    idle = Row(f"Idle CPU: {jobs} running jobs", "% of a core", limit=5).add(DRAWBAR, share * 100)
    sent = requests.reads + requests.writes
    chatter = Row(
        "Requests while idle, other than watches and tunnels", "", limit=0, note=itemized(sent)
    )

    say("fleet: unrelated pods")
    alone = usage.megabytes(pid)
    memory.add(DRAWBAR, usage.megabytes(pid, peak=True))
    strangers = workloads.bare_pods("unrelated", batch.size, realistic=True)
    await arena.api.create_all(workloads.PODS.format(ASIDE), strangers)
    await arena.rest()
    crowded = usage.megabytes(pid)
    growth = Row(f"Memory with {batch.size:,} unrelated pods added", "times", limit=_UNCHANGED)
    growth.note = f"{alone:.1f} MB before, {crowded:.1f} MB after"
    return [memory, growth.add(DRAWBAR, crowded / alone), idle, chatter.add(DRAWBAR, sent.total())]


async def _restarts(arena: Arena, turn: Turn, settings: Settings) -> list[Row]:
    """It is serving when a job that was submitted while it was down has its pods."""
    operator = turn.contestant
    serving = Row("Restart with those pods: a new job has its pods", "s", limit=5)
    writes = Row("Restart: writes for the running jobs", "", limit=0)
    memory = Row("Restart: peak memory", "MB", limit=_MEMORY_MB)
    async with Turn(arena.api, operator, PROBES).watching() as probes:
        for name in settings.turns("fleet: restart"):
            operator.stop()
            operator.profile_start_up("restart")
            probe = await probes.submit(Batch(1, 2))
            await arena.rest()
            requests = arena.requests(turn, ignoring=PROBES)
            probe.submitted = time.monotonic()
            operator.start(wait=False)
            exist = await probes.until(probe.has_pods, settings.patience)
            serving.add(name, probe.seconds_to(probe.pods, exist), settings.patience)
            await usage.at_rest(operator.process.pid, seconds=1, limit=60)
            await requests.until_silent(SILENCE_SECONDS)
            writes.add(name, requests.writes.total())
            writes.note = itemized(requests.writes) or writes.note
            memory.add(name, usage.megabytes(operator.process.pid, peak=True))
    # One restart that writes is a miss, whatever the others did.
    writes.samples[DRAWBAR] = [max(writes.samples[DRAWBAR])]
    return [serving, writes, memory]
