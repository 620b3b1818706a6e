"""Watches jobs of every served kind, and caches them by namespace and UID."""

import hashlib
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct, structs

from drawbar.apis.base import Api
from drawbar.apis.registry import api_of
from drawbar.kube.cache import Cache
from drawbar.kube.client import Client
from drawbar.kube.errors import Conflict
from drawbar.kube.resources import Resource
from drawbar.lifecycle.policies.quota_line import Waiter, waiter_of
from drawbar.model.job import Job
from drawbar.model.pod import Metadata
from drawbar.operator.observe.large_jobs import LARGE_BYTES, LargeJobs, outline

# A job's namespace and UID. An owner reference from another namespace must match nothing.
JobKey = tuple[str, str]
Wake = Callable[[JobKey], None]

log = logging.getLogger(__name__)


class _Metadata(Struct, rename="camel"):
    name: str
    namespace: str
    uid: str
    resource_version: str
    generation: int = 0
    labels: Raw = Raw()
    annotations: Raw = Raw()
    deletion_timestamp: str | None = None


class _Header(Struct):
    metadata: _Metadata
    spec: Raw = Raw()
    status: Any = None


class StoredJob(Struct, frozen=True, kw_only=True):
    job: Job  # of a large one only the outline, except as `JobCache.whole` gives it
    version: str  # its resourceVersion
    spec_version: bytes  # equal for two versions that differ only in their status
    digest: bytes  # of that, and of the runtime in its status
    size: int
    waiter: Waiter | None = None
    fault: str = ""  # why the spec could not be read, in which case `job` has none


_HEADER = msgspec.json.Decoder(_Header)


def key_of(job: Job) -> JobKey:
    return job.namespace, job.uid


def owner_key(metadata: Metadata) -> JobKey | None:
    """The key of the job that controls an object, if anything does."""
    uid = metadata.controller_uid
    return (metadata.namespace, uid) if uid else None


def log_fields(job: Job) -> dict[str, str]:
    """The fields that name a job in the log."""
    return {"kind": job.kind.name, "namespace": job.namespace, "job": job.name}


def describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


class JobCache:
    def __init__(
        self,
        client: Client,
        apis: Iterable[Api],
        namespace: str | None,
        *,
        wake: Wake,
        on_stored: Callable[[StoredJob], None],
        on_gone: Callable[[Job], None],
    ) -> None:
        self._client = client
        self._large = LargeJobs()
        self._wake = wake
        self._on_stored = on_stored
        self._on_gone = on_gone
        self._jobs: dict[JobKey, StoredJob] = {}
        self.caches: dict[str, Cache[StoredJob]] = {
            api.kind.name: Cache(
                client,
                Resource(api.kind.group, api.kind.version, api.kind.plural, api.kind.name),
                partial(self._decode, api),
                namespace=namespace,
                on_change=self._changed,
            )
            for api in apis
        }

    def get(self, key: JobKey) -> StoredJob | None:
        return self._jobs.get(key)

    def all(self) -> list[StoredJob]:
        return list(self._jobs.values())

    def wake_if(self, condition: Callable[[Job], bool]) -> None:
        for key, stored in self._jobs.items():
            if condition(stored.job):
                self._wake(key)

    @asynccontextmanager
    async def whole(self, key: JobKey) -> AsyncIterator[StoredJob | None]:
        """The job as a pass needs it. Raises NoRoom, or Conflict if the watch is behind."""
        stored = self._jobs.get(key)
        if not stored or stored.size <= LARGE_BYTES or stored.fault:
            yield stored
            return
        with self._large.room_for(stored.size):
            if not (job := self._large.get(stored.digest)):
                cache, named = self.caches[stored.job.kind.name], stored.job
                body = await self._client.get(cache.resource, named.namespace, named.name)
                fresh = self._read(api_of(named.kind), body)
                if fresh.digest != stored.digest:
                    raise Conflict(409, "Conflict", "the job has changed")
                job = fresh.job
            yield structs.replace(stored, job=structs.replace(job, status=stored.job.status))

    def _decode(self, api: Api, body: bytes) -> StoredJob:
        stored = self._read(api, body)
        is_large = stored.size > LARGE_BYTES
        return structs.replace(stored, job=outline(stored.job)) if is_large else stored

    def _read(self, api: Api, body: bytes) -> StoredJob:
        header = _HEADER.decode(body)
        metadata, status = header.metadata, api.read_status(header.status)
        runtime = status.memory.runtime if status.memory else ""
        marks = metadata.labels, metadata.annotations
        state = f"{metadata.uid} {metadata.generation} {metadata.deletion_timestamp}"
        spec_version = _digest(state.encode(), *map(bytes, marks))
        digest = _digest(spec_version, runtime.encode())
        size = sum(map(len, (header.spec, *marks, runtime)))
        stored = partial(
            StoredJob,
            version=metadata.resource_version,
            spec_version=spec_version,
            digest=digest,
            size=size,
        )
        known = self._jobs.get((metadata.namespace, metadata.uid))
        known = known if known and known.digest == digest else None
        if known and known.fault:
            return stored(job=structs.replace(known.job, status=status), fault=known.fault)
        try:
            job = self._large.get(digest) if size > LARGE_BYTES else known and known.job
            job = structs.replace(job or api.read(msgspec.json.decode(body)), status=status)
            if size > LARGE_BYTES:
                self._large.put(digest, job, size)
        except Exception as error:
            job = Job(
                kind=api.kind,
                name=metadata.name,
                namespace=metadata.namespace,
                uid=metadata.uid,
                deleting=metadata.deletion_timestamp is not None,
                status=status,
            )
            log.exception("cannot read the job", extra=log_fields(job))
            return stored(job=job, fault=describe_error(error))
        with suppress(
            Exception
        ):  # this runs in the watch of all jobs; the job's own pass reports it
            return stored(job=job, waiter=waiter_of(job))
        return stored(job=job)

    def _changed(self, old: StoredJob | None, new: StoredJob | None) -> None:
        if old and not (new and new.job.uid == old.job.uid):
            del self._jobs[key_of(old.job)]
            self._on_gone(old.job)
        if new:
            self._jobs[key_of(new.job)] = new
            self._on_stored(new)
            self._wake(key_of(new.job))


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()
