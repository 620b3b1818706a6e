"""Watches the runtimes that jobs refer to, and creates those that Drawbar ships.

The install cannot include them. kubectl and Helm look up every kind before they apply anything, and
so refuse an object that comes with its own CRD.
"""

import asyncio
import contextlib
import logging
import math

import msgspec

from drawbar.apis.base import Api
from drawbar.apis.registry import resolve_runtime
from drawbar.kube.cache import Cache, State
from drawbar.kube.client import Client
from drawbar.kube.errors import AlreadyExists, Forbidden, KubeError
from drawbar.kube.resources import Resource
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.runtimes import runtime_json
from drawbar.operator.observe.crd_ownership import RECHECK_SECONDS, CrdOwnership
from drawbar.operator.observe.job_cache import JobCache
from drawbar.operator.observe.published_version import publish_version
from drawbar.operator.options import Options

_RETRY_SECONDS = 3.0
_FAULTS = {
    State.FORBIDDEN: "is of a kind that the operator may not read",
    State.MISSING: "is of a kind whose CRD is not installed",
    State.FAILING: "cannot be looked up for now",
    State.STARTING: "cannot be looked up for now",
}

log = logging.getLogger(__name__)


class _OptionalCache(Cache[str]):
    """A cache that stays empty, and stops trying, if its first list is forbidden.

    An operator for one namespace is not meant to see the cluster's runtimes, so the refusal must
    not count as a failing watch, which is retried and alerted on.
    """

    is_forbidden = False

    async def run(self) -> None:
        try:
            await self._client.list(self.resource, metadata_only=True)
        except Forbidden:
            log.info("may not read %s, so jobs cannot refer to them", self.resource.plural)
            self.is_forbidden, self.state, self.last_progress = True, State.MISSING, math.inf
            self._wake_waiters()
            await asyncio.Event().wait()
        except KubeError:
            pass
        await super().run()


class Runtimes:
    def __init__(
        self, client: Client, options: Options, jobs: JobCache, crd_ownership: CrdOwnership
    ) -> None:
        self._client = client
        self._options = options
        self._jobs = jobs
        self._crd_ownership = crd_ownership
        self.caches: dict[str, Cache[str]] = {
            each.name: (_OptionalCache if options.namespace and not each.namespaced else Cache)(
                client,
                Resource(each.group, each.version, each.plural, each.name, each.namespaced),
                lambda body: runtime_json(msgspec.json.decode(body)),
                namespace=options.namespace if each.namespaced else None,
                on_change=lambda *_: jobs.wake_if(_awaits_runtime),
            )
            for api in options.apis
            for each in api.runtime_kinds
        }

    def resolve(self, job: Job) -> Job:
        """The job with its runtime's roles, if it lacks them and the runtime is known."""
        if job.runtime_ref is None or job.runtime:
            return job
        kind, name = job.runtime_ref
        return resolve_runtime(job, self._named(job.namespace, name)[kind] or "")

    def fault(self, job: Job) -> str:
        """The value of `Observed.runtime_fault` for a job."""
        if job.runtime_ref is None or job.runtime:
            return ""
        kind, name = job.runtime_ref
        found = self._named(job.namespace, name)
        if found[kind]:
            return ""
        cache = self.caches[kind]
        is_forbidden = isinstance(cache, _OptionalCache) and cache.is_forbidden
        fault = _FAULTS.get(State.FORBIDDEN if is_forbidden else cache.state, "does not exist")
        if other := next((each for each, runtime in found.items() if runtime), None):
            fault += f". A {other} has that name; for that one, write runtimeRef.kind: {other}"
        return fault

    def _named(self, namespace: str | None, name: str) -> dict[str, str | None]:
        return {
            kind: cache.get(namespace if cache.resource.namespaced else None, name)
            for kind, cache in self.caches.items()
        }

    async def create_shipped(self) -> None:
        """Create each shipped runtime that is missing, once. Runs until cancelled."""
        apis = (api for api in self._options.apis if api.runtime_kinds)
        await asyncio.gather(*map(self._create_missing, apis), asyncio.Event().wait())

    async def _create_missing(self, api: Api) -> None:
        await self._jobs.caches[api.kind.name].wait_synced()
        while True:
            try:
                if await self._crd_ownership.why_not_ours(api.kind):
                    await asyncio.sleep(RECHECK_SECONDS)
                    continue
                if self._options.ships_runtimes:
                    for runtime in api.shipped_runtimes(self._options.namespace):
                        await self._create(runtime)
                if not self._options.namespace:
                    await publish_version(self._client, api)
                return
            except Forbidden as error:
                log.warning("cannot create the shipped runtimes: %s", error)
                return
            except KubeError as error:
                log.debug("cannot create the shipped runtimes yet: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _create(self, runtime: Manifest) -> None:
        cache, metadata = self.caches[runtime["kind"]], runtime["metadata"]
        for each in self.caches.values():
            await each.wait_settled()
        # A namespace's own runtime would hide the cluster's of that name from the SDK.
        if any(self._named(metadata.get("namespace"), metadata["name"]).values()):
            return
        with contextlib.suppress(AlreadyExists):
            await self._client.create(cache.resource, metadata.get("namespace"), runtime)
            log.info("created the %s %s", runtime["kind"], metadata["name"])


def _awaits_runtime(job: Job) -> bool:
    return job.lacks_runtime and not job.status.is_finished
