"""Jobs of every kind, listed once or watched, and one job watched with its pods.

A failure at the start is raised. Later on a watch outlives an outage, and says that it is stale.
Close the generators with `contextlib.aclosing`, which ends their watches.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from drawbar.apis.registry import KINDS
from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.jobs import decode_job, resource_of
from drawbar.client.pods import decode_pod, pod_selector
from drawbar.client.tasks import cancelling
from drawbar.kube.cache import Cache, State
from drawbar.kube.errors import (
    ConfigError,
    Forbidden,
    KubeError,
    NotFound,
    NotKubernetes,
    Unauthorized,
)
from drawbar.kube.resources import PODS
from drawbar.model.job import Job
from drawbar.model.kind import Kind
from drawbar.model.pod import Pod

_TICK_SECONDS = 1.0
_DEBOUNCE_SECONDS = 0.05  # so that a burst of changes costs one pass
_LOGIN_GRACE_SECONDS = 15  # an API server that is starting refuses good tokens for a moment
_BAD_ANSWER_GRACE_SECONDS = 5  # a watch that is cut may end in half an event


@dataclass(frozen=True, slots=True)
class StoredJob:
    job: Job
    body: bytes  # the object as the API server sent it, in JSON


@dataclass(frozen=True, slots=True)
class JobList:
    jobs: Sequence[StoredJob]  # all of them, the oldest first
    changed: Sequence[StoredJob] = ()  # since the last list; in the first, all
    removed: Sequence[StoredJob] = ()
    hidden: Sequence[Kind] = ()  # the kinds that the user may not list
    stale: str = ""  # why the list may be out of date


@dataclass(frozen=True, slots=True)
class JobView:
    job: Job  # as last seen, if it is gone
    pods: Sequence[Pod] = ()
    is_gone: bool = False
    stale: str = ""


async def list_jobs(
    connection: Connection, *, all_namespaces: bool = False, selector: str | None = None
) -> JobList:
    namespace = None if all_namespaces else connection.namespace
    refusals: dict[Kind, KubeError] = {}

    async def of_kind(kind: Kind) -> list[StoredJob]:
        try:
            listing = await connection.client.list(
                resource_of(kind), namespace, decode=_stored, labels=selector
            )
        except (Forbidden, NotFound) as error:
            refusals[kind] = error
            return []
        return listing.items

    listings = await asyncio.gather(*map(of_kind, KINDS))
    jobs = _oldest_first([job for listing in listings for job in listing])
    hidden = _hidden_kinds(connection, refusals, all_namespaces)
    return JobList(jobs, jobs, hidden=hidden)


async def watch_jobs(
    connection: Connection, *, all_namespaces: bool = False, selector: str | None = None
) -> AsyncGenerator[JobList, None]:
    """Yield the whole list at once, and again after each change. A slow reader gets fewer."""
    namespace = None if all_namespaces else connection.namespace
    group = _CacheGroup()
    caches = {
        kind: Cache(
            connection.client,
            resource_of(kind),
            _stored,
            namespace=namespace,
            labels=selector,
            on_change=group.wake,
        )
        for kind in KINDS
    }
    async with group.running(list(caches.values())):
        refusals = {kind: c.error for kind, c in caches.items() if c.error and not c.synced}
        hidden = _hidden_kinds(connection, refusals, all_namespaces)
        before: dict[str, StoredJob] = {}
        last_stale: str | None = None
        while True:
            jobs = _oldest_first([job for cache in caches.values() for job in cache.values()])
            now, stale = {each.job.uid: each for each in jobs}, group.stale()
            changed = [each for each in jobs if before.get(each.job.uid) is not each]
            removed = [each for uid, each in before.items() if uid not in now]
            if changed or removed or stale != last_stale:
                yield JobList(jobs, changed, removed, hidden, stale)
            before, last_stale = now, stale
            await group.next_change()


async def watch_job(
    connection: Connection, job: Job, *, with_pods: bool = True
) -> AsyncGenerator[JobView, None]:
    """Yield a view at once, after each change and every second. The last has `is_gone`."""
    client, group = connection.client, _CacheGroup()

    def keep(_: StoredJob | None, new: StoredJob | None) -> None:
        """Keep each version: with a TTL of 0, a job ends and is gone between two views."""
        nonlocal job
        job = new.job if new and new.job.uid == job.uid else job
        group.wake()

    resource, place = resource_of(job.kind), job.namespace
    named, labels = f"metadata.name={job.name}", pod_selector(job)
    jobs = Cache(client, resource, _stored, namespace=place, fields=named, on_change=keep)
    pods = Cache(client, PODS, decode_pod, namespace=place, labels=labels, on_change=group.wake)
    caches: list[Cache[Any]] = [jobs, pods] if with_pods else [jobs]
    async with group.running(caches):
        for cache in caches:
            if cache.state is State.FORBIDDEN and not cache.synced:
                raise connection.not_allowed("list", cache.resource.plural, job.namespace)
        while True:
            own = [pod for pod in pods.values() if pod.metadata.controller_uid == job.uid]
            stored = jobs.get(job.namespace, job.name)
            if stored is None or stored.job.uid != job.uid:
                yield JobView(job, own, is_gone=True)
                return
            yield JobView(job, own, stale=group.stale())
            await group.next_change()


async def watch_several(
    connection: Connection, jobs: Sequence[Job]
) -> AsyncGenerator[list[JobView], None]:
    """As `watch_job`, for jobs of one namespace and without their pods."""
    client, group, namespace = connection.client, _CacheGroup(), connection.namespace
    latest = {job.uid: job for job in jobs}

    def keep(_: StoredJob | None, new: StoredJob | None) -> None:
        if new and new.job.uid in latest:
            latest[new.job.uid] = new.job
            group.wake()

    caches = [
        Cache(client, resource, _stored, namespace=namespace, on_change=keep)
        for resource in {resource_of(job.kind) for job in jobs}
    ]
    async with group.running(caches):
        for cache in caches:
            if cache.state is State.FORBIDDEN and not cache.synced:
                raise connection.not_allowed("list", cache.resource.plural)
        while True:
            there = {each.job.uid for cache in caches for each in cache.values()}
            stale = group.stale()
            yield [JobView(job, (), uid not in there, stale) for uid, job in latest.items()]
            await group.next_change()


def _stored(body: bytes) -> StoredJob:
    return StoredJob(decode_job(body), body)


def _oldest_first(jobs: list[StoredJob]) -> list[StoredJob]:
    return sorted(jobs, key=lambda each: (each.job.created, each.job.namespace, each.job.name))


def _hidden_kinds(
    connection: Connection, refusals: dict[Kind, KubeError], all_namespaces: bool
) -> list[Kind]:
    """Return the kinds that the user may not list. Raises if no kind at all can be listed."""
    hidden = [kind for kind in KINDS if isinstance(refusals.get(kind), Forbidden)]
    if len(refusals) < len(KINDS):
        return hidden
    if not hidden:
        raise connection.not_installed("any job")
    if all_namespaces:
        raise NotAllowed(
            f"{connection.client.cluster.origin} may not list jobs in all namespaces; "
            "name one with -n, or ask your cluster's administrator"
        )
    raise connection.not_allowed("list", "jobs")


class _CacheGroup:
    """Some caches, run and waited for together."""

    def __init__(self) -> None:
        self._caches: Sequence[Cache[Any]] = ()
        self._changed = asyncio.Event()
        self._last_usable = time.monotonic()
        self._stale = ""

    def wake(self, *_: object) -> None:
        self._changed.set()

    @contextlib.asynccontextmanager
    async def running(self, caches: Sequence[Cache[Any]]) -> AsyncIterator[None]:
        """Enters once each cache is filled, or its kind has proved missing or forbidden."""
        self._caches = caches
        tasks = [asyncio.create_task(cache.run()) for cache in caches]
        async with cancelling(tasks):
            while True:
                waiting = [cache for cache in caches if not cache.synced]
                for cache in waiting:
                    if cache.state is State.FAILING and cache.error:
                        raise cache.error
                if not any(cache.state is State.STARTING for cache in waiting):
                    break
                await asyncio.sleep(0.01)
            yield

    async def next_change(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TICK_SECONDS):
                await self._changed.wait()
            await asyncio.sleep(_DEBOUNCE_SECONDS)
        self._changed.clear()

    def stale(self) -> str:
        """Return why the caches are out of date, if they are.

        Raises what waiting does not fix: bad credentials, or answers that are not Kubernetes'.
        """
        error = next((c.error for c in self._caches if c.state is State.FAILING), None)
        seconds = time.monotonic() - self._last_usable
        if isinstance(error, NotKubernetes):
            if seconds > _BAD_ANSWER_GRACE_SECONDS:
                raise error
            return self._stale
        if not isinstance(error, Unauthorized | ConfigError):
            self._last_usable = time.monotonic()
        elif seconds > _LOGIN_GRACE_SECONDS:
            raise error
        self._stale = str(error or "")
        return self._stale
