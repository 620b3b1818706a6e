"""Sends a job's page its logs: live with what is kept of earlier attempts, or whole as a file."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Iterable

from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.logs.bars import BarFollower
from drawbar.client.logs.kept import NotKept, earlier_output, kept_output
from drawbar.client.logs.merging import (
    LogLine,
    Output,
    Selection,
    follow_logs,
    read_logs,
    selected_replicas,
)
from drawbar.client.tasks import cancelling
from drawbar.client.watching import watch_job
from drawbar.common.backoff import backoff
from drawbar.common.text import head, printable
from drawbar.dashboard.board import RETRY_SECONDS, UPDATE_SECONDS, Board
from drawbar.dashboard.channel import Channel
from drawbar.kube.errors import KubeError
from drawbar.model.job import Job
from drawbar.model.runs import marked_attempt

_SHOWN_LINES = 2000  # as in logs.js
_HISTORY_LINES = 16_000  # shared among the replicas
_LINE_BYTES = 4000
_DOWNLOAD_CHARACTERS = 100_000_000  # the browser holds the file in memory
_LONGEST_RETRY_SECONDS = 60.0


async def show_logs(
    board: Board, job: Job, selection: Selection, attempt: int | None, channel: Channel
) -> None:
    bar = _show_bar(board.connection.within(job.namespace), job, selection, channel)
    async with cancelling([asyncio.create_task(bar)]):
        await _show_lines(board, job, selection, attempt, channel)


async def _show_bar(
    connection: Connection, job: Job, selection: Selection, channel: Channel
) -> None:
    """Without the right to attach, a bar appears in the log once its line ends."""
    latest = sent = ("", "")

    def show(replica: str, text: str) -> None:
        nonlocal latest
        latest = replica, printable(text)

    async def watch() -> None:
        async with contextlib.aclosing(watch_job(connection, job, with_pods=True)) as views:
            async for view in views:
                bars.update(view)

    async def quietly(work: Awaitable[None]) -> None:
        with contextlib.suppress(KubeError):
            await work

    bars = BarFollower(connection, selection, show)
    async with cancelling([asyncio.create_task(quietly(each)) for each in (watch(), bars.run())]):
        while True:
            await asyncio.sleep(UPDATE_SECONDS)
            if latest != sent:
                sent = latest
                await channel.send("bar", replica=sent[0], text=sent[1])


async def _show_lines(
    board: Board, job: Job, selection: Selection, attempt: int | None, channel: Channel
) -> None:
    """After a failure it begins again, so that no note outlasts that. The page drops repeats."""
    connection, failures = board.connection.within(job.namespace), 0
    while True:
        began, failures = time.monotonic(), failures + 1
        pause = backoff(failures, RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        try:
            async with asyncio.timeout(None) as limit:
                await channel.send("begin")
                await _send_kept(connection, job, selection, attempt, channel)
                async for _ in _follow(connection, job, selection, channel):
                    limit.reschedule(limit.when() or asyncio.get_running_loop().time() + pause)
            return await channel.send("end", error="")
        except TimeoutError:
            pass
        except KubeError as error:
            if isinstance(error, NotAllowed) or not board.stale:
                return await channel.send("end", error=printable(str(error)))
            await channel.send("lines", lines=[], notes=["Waiting for the cluster."])
            await asyncio.sleep(RETRY_SECONDS)
        while board.stale:
            failures = 0
            await asyncio.sleep(UPDATE_SECONDS)
        failures = 0 if time.monotonic() - began > 2 * _LONGEST_RETRY_SECONDS else failures
        job = board.find(job.namespace, job.kind.name, job.name) or job


async def _send_kept(
    connection: Connection, job: Job, selection: Selection, attempt: int | None, channel: Channel
) -> None:
    if not (job.status.attempt or job.status.restarts or job.status.is_finished):
        return
    try:
        kept = await earlier_output(connection, job, selection)
        notes = []
    except NotAllowed as error:
        kept, notes = {}, [f"Cannot read the output of earlier attempts: {error}"]
    if attempt is not None and attempt < (job.status.attempt or 0) and attempt not in kept:
        with contextlib.suppress(NotKept):
            excerpt = await kept_output(connection, job, selection, attempt)
            kept[attempt], notes = excerpt.lines, excerpt.notes
    lines = [(*line, number) for number, some in kept.items() for line in _shown(some)]
    await channel.send("kept", lines=lines, notes=list(map(printable, notes)))


async def _follow(
    connection: Connection, job: Job, selection: Selection, channel: Channel
) -> AsyncGenerator[None, None]:
    """Send the pods' lines. It yields whenever some cannot be read."""
    count = len(selected_replicas(job, selection))
    tail = min(max(2, _HISTORY_LINES // max(1, count)), _SHOWN_LINES)
    began, earlier = time.time() + connection.client.clock_offset, Counter[str]()
    outputs = follow_logs(connection, job, Selection(selection.replicas, selection.container, tail))
    async with contextlib.aclosing(outputs):
        async for output in outputs:
            earlier.update(line.replica for line in output.lines if line.time < began)
            notes = list(map(printable, output.notes))
            if tail < _SHOWN_LINES and max(earlier.values(), default=0) >= tail:
                notes.append(
                    f"Each replica begins with its last {tail} lines; choose one for more."
                )
            await channel.send("lines", lines=_shown(output.lines), notes=notes)
            if output.is_failing:
                yield
            await asyncio.sleep(UPDATE_SECONDS)  # a page cannot ask its socket to slow down


def _shown(lines: Iterable[LogLine]) -> list[tuple[float, str, str]]:
    """The page marks attempts itself."""
    own = (line for line in lines if marked_attempt(line.text) is None)
    return [(line.time, line.replica, printable(head(line.text, _LINE_BYTES))) for line in own]


async def send_download(
    connection: Connection, job: Job, selection: Selection, attempt: int | None, channel: Channel
) -> None:
    """Send all that can still be read, as text."""
    size, error = 0, ""
    try:
        async with contextlib.aclosing(_everything(connection, job, selection, attempt)) as outputs:
            async for output in outputs:
                text = "".join(f"{line.replica} | {line.text}\n" for line in output.lines)
                await channel.send("text", text=printable(text))
                if (size := size + len(text)) > _DOWNLOAD_CHARACTERS:
                    command = connection.suggest(f"logs {job.name}")
                    raise KubeError(f"the file ends at 100 MB; {command} gives everything")
    except KubeError as fault:
        error = printable(str(fault))
    await channel.send("end", error=error)


async def _everything(
    connection: Connection, job: Job, selection: Selection, attempt: int | None
) -> AsyncGenerator[Output, None]:
    status, present = job.status, job.status.attempt or 0
    if attempt is not None and attempt != present:
        yield await kept_output(connection, job, selection, attempt)
        return
    kept: dict[int, list[LogLine]] = {}
    if attempt is None:
        with contextlib.suppress(NotAllowed):
            kept = await earlier_output(connection, job, selection)
    for number, lines in kept.items():
        if number < status.generation_of(present):  # the pods' logs have the later ones
            yield Output([LogLine(0, "drawbar", f"The end of attempt {number}:"), *lines])
    if kept:
        yield Output([LogLine(0, "drawbar", "The present pods:")])
    is_empty = True
    async with contextlib.aclosing(read_logs(connection, job, selection)) as outputs:
        async for output in outputs:
            is_empty &= not output.lines
            yield output
    if is_empty and present in kept:
        yield Output(kept[present])
