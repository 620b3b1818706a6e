"""Creates the pods, Services and other children that an active job lacks.

All pods are made at once, so that scheduling and image pulls overlap and a gang scheduler sees the
whole group. The lead's Service goes before them, and the other Services after.
"""

import msgspec

from drawbar.common.durations import format_duration
from drawbar.findings.catalogue import Reason
from drawbar.frameworks.base import ChildSpec
from drawbar.lifecycle.actions import Create, Event
from drawbar.lifecycle.builder import PlanBuilder
from drawbar.lifecycle.objects import children, gang, gate, monitor
from drawbar.lifecycle.objects.children import SERVICE, lacks_service, service
from drawbar.lifecycle.objects.fence import fence
from drawbar.lifecycle.objects.pods import PodMaker
from drawbar.lifecycle.policies import quota, start_order
from drawbar.lifecycle.policies.restarts import backoff_seconds, recent_rounds
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.runs import have_all_stopped
from drawbar.model.job import MAX_REPLICAS
from drawbar.model.status import moment, stamp

MAX_CREATES = 512  # of pods, and of Services, in one pass: a huge job stays open to suspension
# Of one pass's pods. One that lists all its peers is slow to make, and all else waits.
_MAX_POD_BYTES = 2 * 2**20


def create_missing(snapshot: Snapshot, plan: PlanBuilder, *, preview: bool = False) -> None:
    """Create what is missing. A preview makes every pod at once, even those that must wait."""
    limit = MAX_REPLICAS if preview else MAX_CREATES
    pods = {replica: state.pod for replica, state in plan.current.items()}
    specs = [
        *map(ChildSpec, fence(snapshot, plan)),
        *map(ChildSpec, gang.pod_group(snapshot)),
        *snapshot.framework.children(snapshot.job, pods, snapshot.site),
    ]
    is_open = children.sync_children(snapshot, plan, specs) and gate.is_open(snapshot, plan)
    if is_open:
        gate.open_gates(snapshot, plan)
    gang.explain(snapshot, plan)
    may_create = (preview or gang.is_admitted(snapshot)) and not _hold_pods_back(snapshot, plan)
    holds_nothing = plan.memory.quota_wait and not plan.memory.attempt_time and not may_create
    shared = {name for kind, name in (each.key for each in specs) if kind == SERVICE}
    keep = shared if holds_nothing else {*shared, *snapshot.names.values()}
    children.delete_children(snapshot, plan, SERVICE, keep)
    if not may_create:
        return
    if not plan.memory.attempt_time:
        plan.set_memory(attempt_time=moment(snapshot.now))
        wait = plan.memory.quota_wait
        if not (plan.status.failures or (wait and wait.tries)):
            _announce_changes(snapshot, plan)

    lead, held = snapshot.policy.lead, {} if preview else start_order.held(snapshot, plan)
    podless = (r for r, name in snapshot.names.items() if name not in snapshot.observed.pods)
    missing = [
        r for r in podless if not (r in plan.departed or plan.record.is_over(r) or r.role in held)
    ]
    if missing:
        children.create_unwatched(snapshot, plan, specs)
    missing.sort(key=lambda replica: replica != lead)
    makers = {
        role: PodMaker(snapshot, plan, snapshot.roles[role], gated=not is_open)
        for role in {replica.role for replica in missing[:limit]}
    }
    delivery = monitor.Delivery(snapshot, plan, missing[:limit])
    made = size = 0
    while made < min(len(missing), limit) and (preview or size < _MAX_POD_BYTES):
        replica = missing[made]
        pod = delivery.add_to(makers[replica.role].make(replica), replica)
        plan.create_pods.append(Create(pod))
        made, size = made + 1, size + len(msgspec.json.encode(pod))
    _create_services(snapshot, plan, limit, pods_done=made == len(missing))


def create_ungated_pods(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """After success is decided, create pods only for workers whose gate could not run."""
    for replica in gate.awaiting_ungated_pod(snapshot, plan)[:MAX_CREATES]:
        if old := snapshot.observed.pods.get(snapshot.names[replica]):
            plan.delete_pods([old])
        else:
            maker = PodMaker(snapshot, plan, snapshot.roles[replica.role], gated=False)
            plan.create_pods.append(Create(maker.make(replica)))


def _hold_pods_back(snapshot: Snapshot, plan: PlanBuilder) -> bool:
    """Wait for the back-off, for quota and for stale pods. Returns whether any holds pods up."""
    if not plan.status.start_time:
        plan.set_status(start_time=stamp(snapshot.now))
    retry_time = plan.memory.retry_time
    if retry_time and not plan.wait_until(retry_time.timestamp()):
        plan.set_memory(retry_time=None)
    if not plan.is_stopping and quota.wait_in_line(snapshot, plan):
        return True
    if plan.memory.retry_time:
        if not plan.memory.quota_wait and (rounds := recent_rounds(plan.status.failures)) > 2:
            wait = format_duration(backoff_seconds(rounds))
            message = f"The next try comes {wait} after the last failure"
            plan.findings.add(Reason.BackingOff, message)
        return True
    # Programs of two attempts never run together.
    if plan.is_stopping:
        return bool(plan.stale) or not have_all_stopped(snapshot, plan)
    return bool(plan.stale) and not (plan.memory.attempt_time or plan.current)


def _create_services(snapshot: Snapshot, plan: PlanBuilder, limit: int, *, pods_done: bool) -> None:
    lacking = [replica for replica in snapshot.names if lacks_service(snapshot, replica)]
    # A refused pod holds up the steps after it, and an elastic job can run without that pod.
    pods_refused = any(refusal.kind == "Pod" for refusal in plan.refusals)
    first = {snapshot.policy.lead, *(plan.current if pods_refused else ())}
    early = [replica for replica in lacking if replica in first]
    late = [replica for replica in lacking if replica not in first] if pods_done else []
    plan.prepare += [Create(service(snapshot, replica)) for replica in early[:limit]]
    plan.create_services += [Create(service(snapshot, replica)) for replica in late[:limit]]


def _announce_changes(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Say where the pods differ from what the user might expect of the templates."""
    if any(mesh.bypasses for mesh in snapshot.meshes.values()):
        message = (
            "The pods run without the mesh's sidecar, which would break connections between "
            "ranks. If they must call meshed services, annotate the job with drawbar/mesh: keep."
        )
        plan.events.append(Event("MeshBypassed", message))
    for role in snapshot.job.roles:
        if role.pod_spec.get("restartPolicy", role.restart_policy) != role.restart_policy:
            message = f"{role.path}.restartPolicy ({role.restart_policy}) overrides the template's."
            plan.events.append(Event("SetPodTemplateRestartPolicy", message, warning=True))
        named, scheduler = role.pod_spec.get("schedulerName"), gang.scheduler(snapshot)
        if named and scheduler and named != scheduler:
            message = f"{role.path} names a scheduler other than {scheduler}, which gangs its pods."
            plan.events.append(Event("SetPodTemplateSchedulerName", message, warning=True))
