"""`operator --dry-run`: what the first pass over each job would do, in words. It only reads."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from drawbar.common.text import counted, listed
from drawbar.kube.cache import State
from drawbar.kube.client import Client
from drawbar.kube.errors import Forbidden, NotFound, WriteRefused
from drawbar.lifecycle import actions
from drawbar.lifecycle.reconcile import plan, report_fault
from drawbar.model.job import Job
from drawbar.model.observed import Child
from drawbar.model.site import Site
from drawbar.model.status import Status
from drawbar.operator.apply.executor import target_of
from drawbar.operator.apply.take_over import replica_in_job
from drawbar.operator.apply.unwatched import UNWATCHED
from drawbar.operator.observe.job_cache import StoredJob, describe_error, key_of
from drawbar.operator.observe.watches import Watches
from drawbar.operator.options import CannotStart, Options

_VERBS = {
    actions.Create: "create",
    actions.Update: "update",
    actions.Delete: "delete",
    actions.DeleteJob: "delete",
    actions.OpenGate: "open the start gate of",
    actions.StopPod: "stop",
}
Changes = dict[tuple[str, str], list[str]]  # names, by verb and kind


async def dry_run(client: Client, options: Options) -> list[str]:
    """The lines to print. Raises CannotStart, or a KubeError."""
    client.before_write = _refuse
    watches = Watches(client, options, wake=lambda _: None, on_gone=lambda _: None)
    reading = [asyncio.create_task(cache.run()) for cache in watches.caches]
    try:
        await watches.settle()
        # A large cluster takes longer to list, and a partial list would give a wrong plan.
        while any(not cache.synced and cache.state is State.STARTING for cache in watches.caches):
            await watches.settle()
    finally:
        for task in reading:
            task.cancel()
        await asyncio.wait(reading)
    for cache in (watches.pods, watches.children.caches["Service"], *watches.jobs.caches.values()):
        if not cache.synced and cache.state is not State.MISSING:
            raise CannotStart(
                f"cannot list {cache.resource.plural}: {cache.error}. If you can read only one "
                "namespace, name it with --namespace"
            )

    lines: list[str] = []
    totals: Counter[tuple[str, str]] = Counter()
    jobs = sorted(watches.jobs.all(), key=lambda s: (s.job.namespace, s.job.name, s.job.kind.name))
    for stored in jobs:
        job = stored.job
        if why := await watches.crd_ownership.why_not_ours(job.kind):
            lines.append(f"{job.kind.name} {job.namespace}/{job.name}: left alone, as {why}")
            continue
        if replica := replica_in_job(job):
            lines.append(f"{job.kind.name} {job.namespace}/{job.name}: {job.status.state}")
            name = job.usual_pod_name(replica)
            lines.append(f"  delete any Job {name} and adopt its pod; the rest depends on that pod")
            continue
        async with watches.jobs.whole(key_of(job)) as whole:
            planned = await _plan(watches, whole or stored, options.site)
        changes = await _changes(client, watches, job, planned)
        lines += _describe_job(job, planned.status, changes)
        for (verb, kind), names in changes.items():
            totals[verb, "job" if kind == job.kind.name else kind] += len(names)
    if absent := [name for name, cache in watches.jobs.caches.items() if not cache.synced]:
        lines.append(f"Not served by this cluster: {', '.join(absent)}.")
    gone = totals["delete", "Pod"] + totals["stop", "Pod"]
    return [
        *lines,
        f"Of {counted(len(jobs), 'job')}, Drawbar would delete {totals['delete', 'job']}. "
        f"It would create {counted(totals['create', 'Pod'], 'pod')}, and delete or stop {gone}. "
        "Nothing was written.",
    ]


def _refuse() -> None:
    raise WriteRefused("this is a dry run")


async def _plan(watches: Watches, stored: StoredJob, site: Site) -> actions.Plan:
    job, now = stored.job, time.time()
    if stored.fault:
        return report_fault(job, stored.fault, now)
    observed = watches.observe(job, await watches.namespaces.of(job))
    try:
        return plan(watches.runtimes.resolve(job), observed, now, site)
    except Exception as error:
        return report_fault(job, describe_error(error), now)


async def _changes(client: Client, watches: Watches, job: Job, planned: actions.Plan) -> Changes:
    changes: Changes = defaultdict(list)
    for action in planned.actions:
        verb, (_, kind, name) = _VERBS[type(action)], target_of(job, action)
        if isinstance(action, actions.Create) and kind not in ("Pod", "Service", *UNWATCHED):
            # Kubeflow does not label these, so they are found only on trying to create them.
            resource = watches.children.caches[kind].resource
            with suppress(NotFound, Forbidden):
                body = await client.get(resource, job.namespace, name, metadata_only=True)
                owner = msgspec.json.decode(body, type=Child).metadata.controller_uid
                verb = "update" if owner == job.uid else "wait to reuse the name of"
        changes[verb, kind].append(name)
    return changes


def _describe_job(job: Job, after: Status, changes: Changes) -> Iterator[str]:
    title, state = f"{job.kind.name} {job.namespace}/{job.name}", job.status.state or "new"
    if job.policy.managed_elsewhere or job.deleting:
        why = "being deleted" if job.deleting else "managed by another controller"
        yield f"{title}: {why}, left alone"
        return
    if after.state != job.status.state:
        yield f"{title}: {state} -> {after.state}"
    else:
        yield f"{title}: {state}{'' if changes else ', left as it is'}"
    for (verb, kind), names in changes.items():
        what = kind if len(names) == 1 else f"{len(names)} {kind}s:"
        yield f"  {verb} {what} {listed(names, 4)}"
    for finding in after.findings:
        if finding.reason != after.state:
            yield f"  {finding.reason}: {finding.message}"
