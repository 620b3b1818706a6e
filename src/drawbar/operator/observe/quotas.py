"""Watches quotas and LimitRanges, and wakes the waiting jobs that a change affects.

`lifecycle/policies/quota_line.py` decides the order of those jobs. This module only feeds it.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from drawbar.kube.cache import Cache
from drawbar.kube.client import Client
from drawbar.kube.resources import LIMIT_RANGES, RESOURCE_QUOTAS, Resource
from drawbar.lifecycle.policies.quota_line import Line
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.quotas import Claims, PodDefaults, Quota, read_quota
from drawbar.operator.observe.job_cache import StoredJob, Wake, log_fields

_BATCH_SECONDS = 0.05  # each pod that comes or goes changes a quota

log = logging.getLogger(__name__)


class _Metadata(Struct, frozen=True):
    name: str
    namespace: str


class _Object(Struct, frozen=True):
    metadata: _Metadata
    spec: Manifest = {}
    status: Manifest = {}


class Quotas:
    def __init__(self, client: Client, namespace: str | None, wake: Wake) -> None:
        def watch(resource: Resource) -> Cache[_Object]:
            return Cache(
                client,
                resource,
                msgspec.json.Decoder(_Object).decode,
                namespace=namespace,
                index=lambda each: each.metadata.namespace,
                on_change=self._changed,
            )

        self._wake = wake
        self._quotas, self._limit_ranges = watch(RESOURCE_QUOTAS), watch(LIMIT_RANGES)
        self.caches: list[Cache[Any]] = [self._quotas, self._limit_ranges]
        self._default_class = ""
        self._lines: dict[str, Line] = {}  # by namespace
        self._due: set[str] = set()

    def of(self, namespace: str) -> dict[str, Quota]:
        return {
            each.metadata.name: read_quota({"spec": each.spec, "status": each.status})
            for each in self._quotas.by_index(namespace)
        }

    def pod_defaults(self, namespace: str) -> PodDefaults:
        ranges = sorted(self._limit_ranges.by_index(namespace), key=lambda r: r.metadata.name)
        return PodDefaults([{"spec": each.spec} for each in ranges], self._default_class)

    def claims_before(self, job: Job) -> Claims:
        line = self._lines.get(job.namespace)
        return line.claims_before(job) if line else {}

    def set_default_class(self, name: str) -> None:
        self._default_class = name
        for namespace in self._lines:
            self._reread(namespace)

    def note_job(self, stored: StoredJob) -> None:
        job, waiter = stored.job, stored.waiter
        if not waiter:
            self.forget_job(job)
            return
        if job.namespace not in self._lines:
            self._lines[job.namespace] = Line()
            self._reread(job.namespace)
        try:
            self._change(job.namespace, lambda line: line.put(waiter))
        except Exception:  # this runs in the watch of all jobs; the job's own pass reports it
            log.exception("cannot tell what the job needs of quotas", extra=log_fields(job))
            self.forget_job(job)

    def forget_job(self, job: Job) -> None:
        self._change(job.namespace, lambda line: line.remove(job))

    def note_pass(self, job: Job, *, is_served: bool) -> None:
        self._change(job.namespace, lambda line: line.set_last_pass_ok(job, is_served=is_served))

    def _changed(self, old: _Object | None, new: _Object | None) -> None:
        if old != new and (either := new or old):
            self._reread(either.metadata.namespace)

    def _reread(self, name: str) -> None:
        self._change(name, lambda line: line.set_quotas(self.of(name), self.pod_defaults(name)))

    def _change(self, namespace: str, change: Callable[[Line], None]) -> None:
        if (line := self._lines.get(namespace)) is None:
            return
        change(line)
        if namespace not in self._due:
            self._due.add(namespace)
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._wake_changed, namespace)

    def _wake_changed(self, namespace: str) -> None:
        self._due.discard(namespace)
        line = self._lines[namespace]
        for uid in line.take_changed():
            self._wake((namespace, uid))
        if not line:
            del self._lines[namespace]
