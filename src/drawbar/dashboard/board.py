"""The list of jobs, kept current by one set of watches however many pages are open."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from drawbar.client.connection import Connection
from drawbar.client.tasks import cancelling
from drawbar.client.watching import JobList, watch_jobs
from drawbar.common.text import listed, printable
from drawbar.dashboard.channel import Channel
from drawbar.dashboard.output_checks import FROM_OUTPUT, OutputChecks
from drawbar.findings.catalogue import Reason
from drawbar.kube.cache import Cache, State
from drawbar.kube.errors import KubeError
from drawbar.kube.resources import PODS
from drawbar.model.job import Job
from drawbar.model.labels import OPERATOR_NAME
from drawbar.model.pod import Metadata
from drawbar.model.resources import gpu_count, pod_amounts
from drawbar.model.status import CREATED, FAILED, RUNNING, SUCCEEDED
from drawbar.report.job import Report, build_report
from drawbar.report.monitor import stuck_since

RETRY_SECONDS = 3.0
UPDATE_SECONDS = 0.25
_OPERATOR_SECONDS = 10  # an operator that runs takes a fraction of a second

Tone = Literal["failed", "stuck", "running", "succeeded", "idle"]
JobKey = tuple[str, str, str]  # namespace, kind in lower case, name


class Row(Struct, frozen=True, kw_only=True, rename="camel"):
    uid: str
    namespace: str
    kind: str
    name: str
    state: str
    tone: Tone
    reason: str
    finding: str
    ready: str
    restarts: int
    created: float
    progress: str
    percent: int | None
    gpus_asked: int
    gpus: int | None = None  # held; None if the pods cannot be read


class _PodStatus(Struct):
    phase: str = ""


class _Pod(Struct):
    metadata: Metadata
    spec: dict[str, Any] = {}
    status: _PodStatus = msgspec.field(default_factory=_PodStatus)


class _HeldGpus(Struct, frozen=True):
    job_uid: str | None
    gpus: int


_POD = msgspec.json.Decoder(_Pod)


def _held_gpus(body: bytes) -> _HeldGpus:
    """Count GPUs as the scheduler does: from when a pod has a node until it ends or is gone."""
    pod = _POD.decode(body)
    holds = pod.spec.get("nodeName") and pod.status.phase not in ("Succeeded", "Failed")
    return _HeldGpus(pod.metadata.controller_uid, gpu_count(pod_amounts(pod.spec)) if holds else 0)


def tone_of(report: Report) -> Tone:
    if report.state in (FAILED, SUCCEEDED):
        return "failed" if report.state == FAILED else "succeeded"
    known = (Reason.__members__.get(finding.reason) for finding in report.findings)
    if not report.state or any(r is None or (r.value.blocks and r.value.warns) for r in known):
        return "stuck"
    return "running" if report.state == RUNNING else "idle"


def _state_of(job: Job, report: Report) -> str:
    if job.deleting:
        return "Deleting"
    if report.state == CREATED:
        return "Starting" if job.status.memory and job.status.memory.attempt_time else "Waiting"
    is_stuck = stuck_since(job.status) or any(f.reason in FROM_OUTPUT for f in report.findings)
    return "Stuck" if report.state == RUNNING and is_stuck else report.state or "New"


def row_of(job: Job, report: Report) -> Row:
    shown, progress = report.cause_finding or next(iter(report.findings), None), job.status.progress
    return Row(
        uid=job.uid,
        namespace=job.namespace,
        kind=job.kind.name,
        name=job.name,
        state=_state_of(job, report),
        tone=tone_of(report),
        reason=printable(shown.reason if shown else ""),
        finding=printable(report.cause or (shown.message if shown else "")),
        ready=job.status.ready,
        restarts=job.status.restarts or 0,
        created=job.created,
        progress=printable(progress.summary if progress else ""),
        percent=progress.percent if progress else None,
        gpus_asked=sum(r.replicas * gpu_count(pod_amounts(r.pod_spec)) for r in job.roles),
    )


class Board:
    def __init__(self, connection: Connection, *, all_namespaces: bool) -> None:
        self.connection = connection
        self.namespace = None if all_namespaces else connection.namespace
        self.jobs: dict[JobKey, Job] = {}
        self.stale = ""  # why the list may be out of date
        self.checks = OutputChecks(connection)
        self._open_lists = 0
        self._rows: dict[str, Row] = {}
        self._hidden: list[str] = []
        self._held: Counter[str | None] = Counter()
        self._pods = Cache(
            connection.client,
            PODS,
            _held_gpus,
            namespace=self.namespace,
            labels=OPERATOR_NAME,
            on_change=self._count,
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises if the jobs cannot be listed at the start. Later failures go into `stale`."""
        listed_once = asyncio.Event()
        jobs = asyncio.create_task(self._watch(listed_once))
        ready = asyncio.create_task(listed_once.wait())
        tasks = [jobs, ready, *map(asyncio.create_task, (self._pods.run(), self._check_output()))]
        async with cancelling(tasks):
            await asyncio.wait([jobs, ready], return_when=asyncio.FIRST_COMPLETED)
            if jobs.done():
                jobs.result()
            if self.namespace and not self.jobs:
                await self.connection.require_namespace()
            yield

    def find(self, namespace: str, kind: str, name: str) -> Job | None:
        """The kind may be in any case, and plural."""
        return self.jobs.get((namespace, kind.lower().removesuffix("s"), name))

    def is_new(self, job: Job) -> bool:
        """Whether it is too early to say that no operator has seen the job."""
        age = time.time() + self.connection.client.clock_offset - job.created
        return not (job.status.state or job.deleting) and age < _OPERATOR_SECONDS

    def row(self, job: Job, report: Report) -> Row:
        return self._completed(job, row_of(job, report))

    async def show(self, channel: Channel) -> None:
        """Send every row, and from then on those that change."""
        self._open_lists += 1
        try:
            await self._send_rows(channel)
        finally:
            self._open_lists -= 1

    async def _check_output(self) -> None:
        while True:
            is_wanted = self._open_lists and not self.stale
            await (self.checks.check_next(self.jobs.values()) if is_wanted else asyncio.sleep(0.5))

    async def _send_rows(self, channel: Channel) -> None:
        sent: dict[str, Row] = {}
        while True:
            rows = {j.uid: self._completed(j, self._rows[j.uid]) for j in self.jobs.values()}
            await channel.update(
                "list",
                changed=[row for uid, row in rows.items() if sent.get(uid) != row],
                removed=[uid for uid in sent if uid not in rows],
                notes=self._notes(),
                stale=self.stale,
            )
            sent = rows
            await asyncio.sleep(UPDATE_SECONDS)

    def _completed(self, job: Job, row: Row) -> Row:
        """Add what changes while the job does not."""
        if self.is_new(job):
            row = structs.replace(row, state="Starting", tone="idle", finding="")
        elif row.tone == "running" and (found := self.checks.finding(job)):
            words = {"reason": found.reason, "finding": printable(found.message)}
            row = structs.replace(row, state="Stuck", tone="stuck", **words)
        is_known = self._pods.synced and self._pods.state is not State.FORBIDDEN
        return structs.replace(row, gpus=self._held[row.uid]) if is_known else row

    def _notes(self) -> list[str]:
        notes = []
        if self._hidden:
            notes.append(f"You may not list {listed(self._hidden, 8)}, so those are not shown.")
        if self._pods.state is State.FORBIDDEN:
            notes.append("You may not list and watch pods, so the GPUs held are not known.")
        return notes

    def _count(self, old: _HeldGpus | None, new: _HeldGpus | None) -> None:
        for pod, sign in ((old, -1), (new, 1)):
            if pod:
                self._held[pod.job_uid] += sign * pod.gpus
                if not self._held[pod.job_uid]:
                    del self._held[pod.job_uid]

    async def _watch(self, listed_once: asyncio.Event) -> None:
        while True:
            lists = watch_jobs(self.connection, all_namespaces=self.namespace is None)
            try:
                async with contextlib.aclosing(lists):
                    async for listing in lists:
                        self._update(listing)
                        listed_once.set()
            except KubeError as error:
                if not listed_once.is_set():
                    raise
                self.stale = str(error)
            except Exception as error:
                self.stale = f"Drawbar had an internal error ({error!r}); restart the dashboard."
                raise
            await asyncio.sleep(RETRY_SECONDS)

    def _update(self, listing: JobList) -> None:
        jobs = [each.job for each in listing.jobs]
        # Only the findings about pods depend on the time.
        changed = (each.job for each in listing.changed)
        rows = self._rows | {job.uid: row_of(job, build_report(job, (), now=0)) for job in changed}
        self._rows = {job.uid: rows[job.uid] for job in jobs}
        self.jobs = {(job.namespace, job.kind.singular, job.name): job for job in jobs}
        self._hidden = [kind.plural for kind in listing.hidden]
        self.stale = listing.stale
