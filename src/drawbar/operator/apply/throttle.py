"""Shares the API server among jobs.

Creates in flight are limited, and pod creation has priority: Services, Events and count-only status
writes wait for it, up to 3 s.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from weakref import WeakValueDictionary

from drawbar.model.job import Job
from drawbar.operator.observe.job_cache import JobKey, Wake, key_of
from drawbar.operator.observe.large_jobs import outline

MAX_IN_FLIGHT = 64
# An admission webhook can hold a create for many seconds. These limits keep connections free for
# status writes, deletes and start gates, and for other namespaces.
_MAX_CREATES = 48
_MAX_CREATES_PER_NAMESPACE = 32
# A pod takes about this long to start and load its framework, and its peers' Services must exist
# by the time that it looks them up.
_MAX_DEFER_SECONDS = 3.0
_MAX_PERMIT_SECONDS = 3.0  # a job whose passes keep failing must not keep its permit


class _Limiter:
    def __init__(self) -> None:
        self._overall = asyncio.Semaphore(_MAX_CREATES)
        self._namespaces: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def slot(self, job: Job) -> AsyncIterator[None]:
        fresh = asyncio.Semaphore(_MAX_CREATES_PER_NAMESPACE)
        async with self._namespaces.setdefault(job.namespace, fresh), self._overall:
            yield


class WriteThrottle:
    def __init__(self, wake: Wake) -> None:
        self._wake = wake
        self.creates = _Limiter()
        self.permits = _Limiter()  # more jobs than this could not each have a create in flight
        self._jobs_creating_pods = 0
        self._idle = asyncio.Event()
        self._deferred: set[JobKey] = set()

    @contextmanager
    def creating_pods(self) -> Iterator[None]:
        """Defer low-priority writes for as long as any job is inside this block."""
        self._jobs_creating_pods += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._jobs_creating_pods -= 1
            if not self._jobs_creating_pods:
                self._idle.set()
                while self._deferred:
                    self._wake(self._deferred.pop())

    def defer(self, job: Job, due: float) -> float | None:
        """When to retry a low-priority write that was `due`, or None to send it now.

        The job is woken sooner if pod creation ends.
        """
        if not self._jobs_creating_pods or time.time() >= due + _MAX_DEFER_SECONDS:
            return None
        self._deferred.add(key_of(job))
        return due + _MAX_DEFER_SECONDS

    async def wait_while_deferred(self, due: float) -> None:
        """The blocking form of `defer`, for writes that are sent outside a pass."""
        if self._jobs_creating_pods:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), due + _MAX_DEFER_SECONDS - time.time())


class PodCreationPermit:
    """One job's permit to create pods, granted first come, first served.

    The job waits outside any pass, so a burst of jobs holds no plans in memory and wastes none.
    """

    def __init__(self, throttle: WriteThrottle, wake: Wake) -> None:
        self._throttle = throttle
        self._wake = wake
        self._task: asyncio.Task[None] | None = None
        self._is_granted = self._is_queued = False

    async def try_acquire(self, job: Job) -> bool:
        """Whether the job has the permit. If not, it is queued, and woken when it gets it."""
        if not self._task or self._task.done():
            self._is_granted = self._is_queued = False
            self._task = asyncio.create_task(self._hold(outline(job)))
            await asyncio.sleep(0)
            self._is_queued = True
        return self._is_granted

    def release(self) -> None:
        if self._task:
            self._task.cancel()
        self._task, self._is_granted = None, False

    async def _hold(self, job: Job) -> None:
        async with self._throttle.permits.slot(job):
            self._is_granted = True
            if self._is_queued:
                self._wake(key_of(job))
            await asyncio.sleep(_MAX_PERMIT_SECONDS)
