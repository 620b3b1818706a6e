"""Sends a job's page its report, timeline and logs."""

import asyncio
import contextlib
import time
from typing import Any

import msgspec
from msgspec import structs

from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.inspection import inspect_job
from drawbar.client.logs.merging import Selection, follow_logs, replica_name, selected_replicas
from drawbar.client.watching import JobView, watch_job
from drawbar.common.text import head, printable
from drawbar.dashboard.board import RETRY_SECONDS, UPDATE_SECONDS, Board, JobKey, tone_of
from drawbar.dashboard.channel import Channel
from drawbar.dashboard.timeline import build_timeline
from drawbar.findings.failures import describe
from drawbar.kube.errors import KubeError
from drawbar.model.job import Job
from drawbar.report.goodput import goodput_of
from drawbar.report.job import Report, build_report

_REPLICAS_PER_SECOND = 1000  # a job of this size adds a second between updates
_INSPECT_SECONDS = 15
_LOG_READS_PER_SECOND = 10  # on average: an inspection reads the log of every replica
_HISTORY_LINES = 2000  # shared among the replicas
_LINE_BYTES = 4000


async def show_job(board: Board, key: JobKey, channel: Channel) -> None:
    """Send the job's updates. Goes on after its deletion, to show a new job of the same name."""
    gone = None
    while True:
        job = board.jobs.get(key)
        if job and job.uid != gone:
            await _show_until_gone(board, key, job, channel)
            gone = job.uid
        await channel.update("deleted" if gone else "missing", stale=board.stale)
        await asyncio.sleep(UPDATE_SECONDS)


async def show_logs(board: Board, key: JobKey, replica: str, channel: Channel) -> None:
    """Send the log lines of a replica or a role, or of all if `replica` is empty."""
    job, chosen = board.jobs.get(key), [replica] if replica else []
    if job is None:
        await channel.send("end", error="")
        return
    try:
        count = len(selected_replicas(job, Selection(chosen)))
        tail = max(2, _HISTORY_LINES // max(1, count))
        connection = board.connection.within(job.namespace)
        outputs = follow_logs(connection, job, Selection(chosen, tail=tail))
        async with contextlib.aclosing(outputs):
            async for output in outputs:
                lines = [
                    (line.time, line.replica, printable(head(line.text, _LINE_BYTES)))
                    for line in output.lines
                ]
                await channel.send("lines", lines=lines, notes=_printable_values(output.notes))
                await asyncio.sleep(UPDATE_SECONDS)  # a page cannot ask its socket to slow down
    except KubeError as error:
        await channel.send("end", error=printable(str(error)))
    else:
        await channel.send("end", error="")


async def _show_until_gone(board: Board, key: JobKey, job: Job, channel: Channel) -> None:
    connection = board.connection.within(job.namespace)
    inspector, pods_error = _Inspector(connection), ""
    try:
        while (latest := board.jobs.get(key)) and latest.uid == job.uid:
            views = watch_job(connection, latest, with_pods=not pods_error)
            try:
                async with contextlib.aclosing(views):
                    async for view in views:
                        if view.is_gone:
                            return
                        page = _page(board, view, inspector.report_on(view.job), pods_error)
                        await channel.update("job", **page)
                        await asyncio.sleep(UPDATE_SECONDS + job.size / _REPLICAS_PER_SECOND)
            except KubeError as error:
                if isinstance(error, NotAllowed) and not pods_error:
                    pods_error = f"Cannot read the pods: {error}"
                    continue
                view = JobView(latest, stale=str(error))
                await channel.update("job", **_page(board, view, None, "The pods are not known."))
                await asyncio.sleep(RETRY_SECONDS)
    finally:
        await inspector.stop()


def _page(board: Board, view: JobView, inspected: Report | None, pods_error: str) -> dict[str, Any]:
    job = view.job
    plain = build_report(job, view.pods, time.time())
    report = inspected or plain
    last_lines = {
        replica_name(job, row.pod): row.last_line or row.event
        for row in report.replicas
        if row.last_line or row.event
    }
    unread = (pods_error,) if pods_error else report.unread
    # As of its last change, so that a job that just runs makes no new message.
    goodput = goodput_of(job, view.pods, job.created)
    brief = structs.replace(report, replicas=(), failures=(), unread=unread, goodput=goodput)
    failures = [
        {"attempt": f.attempt, "time": f.time.timestamp(), "text": describe(f), "output": f.output}
        for f in report.failures
    ]
    return {
        "row": structs.replace(board.row(job), tone=tone_of(report)),
        "report": _printable_values(msgspec.to_builtins(brief)),
        "culprit": replica_name(job, report.culprit),
        "roles": [role.name.lower() for role in job.roles if role.replicas > 1],
        "failures": _printable_values(failures),
        "said": {replica: printable(head(text, 300)) for replica, text in last_lines.items()},
        "timeline": build_timeline(job, view.pods, plain.replicas),
        "knowsPods": not pods_error,
        "stale": printable(view.stale),
    }


def _printable_values(value: Any) -> Any:
    """Remove colour codes and text-direction controls from every string in a JSON value."""
    if isinstance(value, dict):
        return {key: _printable_values(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_printable_values(each) for each in value]
    return printable(value) if isinstance(value, str) else value


class _Inspector:
    """Keeps the report that `drawbar why` would give, which costs a request for each replica."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._task: asyncio.Task[None] | None = None
        self._report: Report | None = None
        self._subject: object = None  # the state of the job that `_report` describes
        self._time = -float("inf")

    def report_on(self, job: Job) -> Report | None:
        """Return the report if it matches the job's status, and start an inspection if due."""
        is_current = self._subject == (job.status, job.deleting)
        pause = job.size / _LOG_READS_PER_SECOND
        if is_current:
            pause = max(pause, _INSPECT_SECONDS * (20 if job.status.is_finished else 1))
        if self._task and self._task.done():
            self._task.result()
            self._task = None
        if not self._task and time.monotonic() - self._time >= pause:
            self._task = asyncio.create_task(self._inspect(job))
        return self._report if is_current else None

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def _inspect(self, job: Job) -> None:
        try:
            self._report = await inspect_job(self._connection, job)
        except KubeError:  # the watch reports that the cluster is unreachable
            self._report = None
        self._subject, self._time = (job.status, job.deleting), time.monotonic()
