"""Sends a job's page its report, its timeline and its stacks."""

import asyncio
import contextlib
import time
from typing import Any

import msgspec
from msgspec import structs

from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.inspection import inspect_job
from drawbar.client.logs.merging import replica_name
from drawbar.client.monitor import read_stacks
from drawbar.client.watching import JobView, watch_job
from drawbar.common.text import head, printable
from drawbar.dashboard.about import other_containers, progress_of, roles_of
from drawbar.dashboard.board import RETRY_SECONDS, UPDATE_SECONDS, Board, JobKey
from drawbar.dashboard.channel import Channel
from drawbar.dashboard.output_checks import OutputChecks
from drawbar.dashboard.timeline import build_timeline
from drawbar.findings.failures import describe
from drawbar.findings.logs import error_line
from drawbar.kube.errors import KubeError
from drawbar.model.job import Job
from drawbar.model.monitor_link import control_port
from drawbar.model.status import RUNNING
from drawbar.report.goodput import goodput_of
from drawbar.report.job import Report, build_report
from drawbar.report.monitor import stuck_since
from drawbar.report.stacks import build_stacks

_REPLICAS_PER_SECOND = 1000  # a job of this size adds a second between updates
_INSPECT_SECONDS = 15
_LOG_READS_PER_SECOND = 10  # on average: an inspection reads the log of every replica


async def show_job(board: Board, key: JobKey, channel: Channel) -> None:
    """Send the job's updates. Goes on after its deletion, to show a new job of the same name."""
    gone = None
    while True:
        job = board.find(*key)
        if job and job.uid != gone:
            await _show_until_gone(board, key, job, channel)
            gone = job.uid
        await channel.update("deleted" if gone else "missing", stale=board.stale)
        await asyncio.sleep(UPDATE_SECONDS)


async def show_stacks(connection: Connection, job: Job, channel: Channel) -> None:
    try:
        reports, pods = await read_stacks(connection, job)
    except KubeError as error:
        await channel.send("end", error=printable(str(error)))
    else:
        stacks = msgspec.to_builtins(build_stacks(job, pods, reports))
        await channel.send("stacks", **_printable_values(stacks))


async def _show_until_gone(board: Board, key: JobKey, job: Job, channel: Channel) -> None:
    connection = board.connection.within(job.namespace)
    inspector, pods_error = _Inspector(connection, board.checks), ""
    try:
        while (latest := board.find(*key)) and latest.uid == job.uid:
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
    brief = structs.replace(brief, progress=None, kept_logs=())
    if board.is_new(job):
        verdict = f"{job.kind.name} {job.name} is starting"
        brief = structs.replace(brief, verdict=verdict, cause="", remedy="")
    failures = [
        {
            "attempt": f.attempt,
            "time": f.time.timestamp(),
            "text": describe(f),
            "output": f.output,
            "reason": f.reason,
            "replica": replica_name(job, f.pod),
            "node": f.node,
            "rank": f.rank,
            "said": f.error or error_line(f.output) or f.message,
        }
        for f in report.failures
    ]
    progress = job.status.progress
    return {
        "row": board.row(job, report),
        "about": _printable_values(roles_of(job)),
        "containers": other_containers(job, view.pods),
        "progress": _printable_values(progress and progress_of(job, progress)),
        "attempt": job.status.attempt or 0,
        "stuckSince": stuck_since(job.status),
        "hasMonitor": job.status.state == RUNNING and any(map(control_port, view.pods)),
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


def _subject_of(job: Job) -> object:
    return structs.replace(job.status, progress=None), job.deleting


class _Inspector:
    """Keeps the report that `drawbar why` would give, which costs a request for each replica."""

    def __init__(self, connection: Connection, checks: OutputChecks) -> None:
        self._connection, self._checks = connection, checks
        self._task: asyncio.Task[None] | None = None
        self._report: Report | None = None
        self._subject: object = None  # the state of the job that `_report` describes
        self._time = -float("inf")

    def report_on(self, job: Job) -> Report | None:
        """Return the report if it matches the job's status, and start an inspection if due."""
        is_current = self._subject == _subject_of(job)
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
            self._checks.note(job, self._report)
        except KubeError:  # the watch reports that the cluster is unreachable
            self._report = None
        self._subject, self._time = _subject_of(job), time.monotonic()
