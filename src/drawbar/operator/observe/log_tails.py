"""Reads the ends of containers' logs, within limits on bytes, requests and time."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from drawbar.findings.evidence import best_output, is_end_of
from drawbar.kube.client import Client, LogOptions
from drawbar.kube.errors import BadRequest, Forbidden, KubeError
from drawbar.kube.log_lines import Record, last_records, text_of
from drawbar.model.job import Job
from drawbar.model.logs import MAX_LOG_BYTES, LogKey, LogSource
from drawbar.model.observed import Observed
from drawbar.model.pod import Terminated
from drawbar.model.status import seconds_of
from drawbar.operator.observe.job_cache import log_fields

P = ParamSpec("P")
T = TypeVar("T")

READ_SECONDS = 0.6  # for which reading may hold a job's plan back
_MAX_IN_FLIGHT = 16  # for all jobs together
_MAX_EXCERPTS = 64  # kept for one job
# `limitBytes` cuts off the end of what `tailLines` selects, so an answer of that size is asked for
# again with fewer lines. A runtime splits lines at 16 KiB, so the last number always fits.
_LIMIT_BYTES = 1 << 20
_TAIL_LINES = (2500, 300, 50)

log = logging.getLogger(__name__)


class TailReader:
    """Shared by all jobs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(_MAX_IN_FLIGHT)
        self._thread = ThreadPoolExecutor(1, "logs")

    async def off_loop(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do slow work on a log without blocking the event loop."""
        return await asyncio.wrap_future(self._thread.submit(work, *args, **kwargs))

    async def read(self, source: LogSource, max_bytes: int) -> list[Record]:
        """The last lines of one run, or none if its node no longer has them. Raises KubeError."""
        if not (source.ended and source.may_restart):
            return await self._read(source, max_bytes, previous=False)
        # The kubelet may have restarted the container since the pod was seen, and a request cannot
        # name a run. So the answer is checked against what the pod's status says of the run.
        likely: list[Record] = []
        for previous in (True,) if source.is_previous else (False, True):
            try:
                records = await self._read(source, max_bytes, previous=previous)
            except BadRequest:  # there is no such run
                continue
            if records and _overlaps(records, source.ended):
                if is_end_of(text_of(records[-8:]), source.ended.message):
                    return records
                likely = likely or records
        return likely

    async def _read(self, source: LogSource, max_bytes: int, *, previous: bool) -> list[Record]:
        namespace, container = source.pod.metadata.namespace, source.key.container
        async with self._slots:  # held while parsing too, which bounds the memory
            for lines in _TAIL_LINES:
                options = LogOptions(
                    container, lines, limit_bytes=_LIMIT_BYTES, timestamps=True, previous=previous
                )
                body = await self._client.logs(namespace, source.pod.name, options)
                if len(body) < _LIMIT_BYTES:
                    return await self.off_loop(last_records, body, max_bytes)
        return []


def _overlaps(records: Sequence[Record], ended: Terminated) -> bool:
    """Both are on the node's clock, and a status has whole seconds."""
    first, last = records[0].time, records[-1].time
    return last >= seconds_of(ended.started_at) and first < seconds_of(ended.finished_at, last) + 1


class Excerpts:
    """Reads the logs that one job's plans ask for, and keeps an excerpt of each."""

    def __init__(self, reader: TailReader) -> None:
        self._reader = reader
        self._held_seconds = 0.0  # spent on reading, and on planning again, since `end_hold`
        self._since: float | None = None  # monotonic; the time from then is not yet in that sum
        self._has_warned = False
        self._found: dict[LogKey, str] = {}

    def of(self, observed: Observed) -> dict[LogKey, str]:
        """The excerpts for `Observed.logs`. Those of pods that it no longer has are dropped."""
        if self._found:
            pods = (*observed.pods.values(), *(each.last for each in observed.histories.values()))
            uids = {pod.metadata.uid for pod in pods}
            kept = [(key, text) for key, text in self._found.items() if key.uid in uids]
            self._found = dict(kept[-_MAX_EXCERPTS:])
        return dict(self._found)

    async def fetch(self, job: Job, sources: Sequence[LogSource]) -> bool:
        """Read what the time allows. Returns whether to plan again."""
        now = time.monotonic()
        self._held_seconds += now - (self._since or now)
        left = READ_SECONDS - self._held_seconds
        self._since = now if sources and left > 0 else None
        if not self._since:
            return False
        tasks = [asyncio.create_task(self._fetch(job, source)) for source in sources]
        try:
            await asyncio.wait(tasks, timeout=left)
        finally:
            for task in tasks:
                task.cancel()
        return True

    def end_hold(self) -> float:
        """Note that a plan goes ahead. Returns for how many seconds reading has held it back."""
        held, self._held_seconds = self._held_seconds, 0.0
        return held

    async def _fetch(self, job: Job, source: LogSource) -> None:
        self._found[source.key] = ""  # a log is tried once
        try:
            if records := await self._reader.read(source, MAX_LOG_BYTES):
                message = source.ended.message if source.ended else ""
                self._found[source.key] = await self._reader.off_loop(_cut, records, message)
        except KubeError as error:
            is_first = isinstance(error, Forbidden) and not self._has_warned
            self._has_warned |= is_first
            level, name = logging.WARNING if is_first else logging.DEBUG, source.pod.name
            log.log(level, "cannot read the log of %s: %s", name, error, extra=log_fields(job))
        except Exception:  # whatever a log holds, the job goes on
            log.exception("unexpected error in reading a log", extra=log_fields(job))


def _cut(records: Sequence[Record], message: str) -> str:
    return best_output(text_of(records), message)
