"""Polls for what no watch delivers: a waiting pod's Events and, in `log_poller.py`, a job's output.

Polls run in the background under rate limits that all jobs share, and wake the job when they end.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import partial

import msgspec

from drawbar.kube.client import Client, LogOptions
from drawbar.kube.errors import Forbidden, KubeError
from drawbar.kube.events import SeenEvent, latest_event, list_events
from drawbar.kube.transport import Receive
from drawbar.model.job import Job
from drawbar.model.observed import PodEvent
from drawbar.model.pod import Pod
from drawbar.operator.observe.job_cache import Wake, key_of, log_fields
from drawbar.operator.observe.large_jobs import outline

_MAX_PODS_POLLED = 8
_FIRST_INTERVAL_SECONDS = 3.0
_MAX_INTERVAL_SECONDS = 60.0
_TIMESTAMP_BYTES = 48

log = logging.getLogger(__name__)


class _RateLimiter:
    """Limits requests per second and in flight, first come, first served."""

    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self._next_time = 0.0
        self._lock = asyncio.Lock()
        self._slots = asyncio.Semaphore(4)

    async def __aenter__(self) -> None:
        async with self._lock:  # a request that is cancelled here delays no other
            await asyncio.sleep(self._next_time - time.monotonic())
            self._next_time = time.monotonic() + self._interval
        await self._slots.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._slots.release()


class PodReader:
    """The rate-limited requests that all pollers share."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._events_limit = _RateLimiter(10)
        self._logs_limit = _RateLimiter(20)

    async def latest_event(self, pod: Pod) -> PodEvent | None:
        async with self._events_limit:
            event = await latest_event(self._client, pod.metadata.namespace, pod.metadata.uid)
        return PodEvent(event.reason, event.message) if event else None

    async def events(self, namespace: str, uid: str) -> list[SeenEvent]:
        async with self._events_limit:
            return await list_events(self._client, namespace, uid)

    async def last_line_time(self, pod: Pod, container: str) -> float:
        """The last log line's time, or 0. Raises ValueError if the kubelet sent an error text."""
        options = LogOptions(container, tail_lines=1, limit_bytes=_TIMESTAMP_BYTES, timestamps=True)
        async with self._logs_limit:
            words = (await self._client.logs(pod.metadata.namespace, pod.name, options)).split()
        return msgspec.convert(words[0].decode(), datetime).timestamp() if words else 0.0

    @asynccontextmanager
    async def attach(self, pod: Pod, container: str) -> AsyncIterator[Receive]:
        async with AsyncExitStack() as stack:
            async with self._logs_limit:
                attaching = self._client.attach(pod.metadata.namespace, pod.name, container)
                attached = await stack.enter_async_context(attaching)
            yield attached.receive

    def monotonic(self) -> float:
        return time.monotonic()

    def server_time(self) -> float:
        return time.time() + self._client.clock_offset


class Poller:
    """Runs one background poll at a time for a job, with a growing interval between polls."""

    def __init__(self, wake: Wake) -> None:
        self._wake = wake
        self._task: asyncio.Task[None] | None = None
        self._has_warned = False
        self._interval = _FIRST_INTERVAL_SECONDS
        self._due = 0.0

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def _start(self, job: Job, work: Coroutine[None, None, None]) -> None:
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(partial(self._ended, job))

    def _ended(self, job: Job, task: asyncio.Task[None]) -> None:
        self._task = None
        if not task.cancelled():
            if error := task.exception():
                log.error("unexpected error in a poll", exc_info=error, extra=log_fields(job))
                self._back_off()
            self._wake(key_of(job))

    def _back_off(self) -> None:
        self._due = time.time() + self._interval
        self._interval = min(self._interval * 1.5, _MAX_INTERVAL_SECONDS)

    def _reset_backoff(self) -> None:
        self._interval, self._due = _FIRST_INTERVAL_SECONDS, 0.0

    def _log_failure(self, job: Job, what: str, error: Exception) -> None:
        is_first = isinstance(error, Forbidden) and not self._has_warned
        self._has_warned |= is_first
        level = logging.WARNING if is_first else logging.DEBUG
        log.log(level, "cannot read %s: %s", what, error, extra=log_fields(job))


class EventPoller(Poller):
    def __init__(self, reader: PodReader, wake: Wake) -> None:
        super().__init__(wake)
        self._reader = reader
        self._polled_uids: set[str] = set()
        self.events: dict[str, PodEvent] = {}

    def poll(self, job: Job, names: Sequence[str], pods: Mapping[str, Pod]) -> float | None:
        """Start a poll if one is due. Returns when to call again, or None if there is no need."""
        if self.events:
            present = {pod.metadata.uid for pod in pods.values()}
            self.events = {uid: event for uid, event in self.events.items() if uid in present}
        wanted = [pods[name] for name in names if name in pods][:_MAX_PODS_POLLED]
        if not wanted:
            self.cancel()  # in a burst of jobs, it could stay queued for minutes
        if self._task or not wanted:
            return None
        uids, now = {pod.metadata.uid for pod in wanted}, time.time()
        if not uids <= self._polled_uids:
            self._interval = _FIRST_INTERVAL_SECONDS
            self._due = min(self._due, now + self._interval)
        self._polled_uids = uids
        if now < self._due:
            return self._due
        job = outline(job)
        self._start(job, self._read(job, wanted))
        return None

    async def _read(self, job: Job, pods: list[Pod]) -> None:
        try:
            for pod in pods:
                if event := await self._reader.latest_event(pod):
                    self.events = {**self.events, pod.metadata.uid: event}
        except KubeError as error:
            self._log_failure(job, "Events", error)
        self._back_off()
