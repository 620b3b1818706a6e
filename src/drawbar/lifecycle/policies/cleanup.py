"""What happens once a job has ended: `cleanPodPolicy`, pods that would never stop, and the TTL."""

from drawbar.common.quantities import format_quantity
from drawbar.common.text import counted
from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.actions import DeleteJob, StopPod
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.objects.children import SERVICE, delete_children, release_children
from drawbar.lifecycle.objects.gate import open_gates
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.job import Replica
from drawbar.model.pod import MESH_PROXIES, Pod
from drawbar.model.resources import gpu_count, pod_amounts, total
from drawbar.model.status import FAILED, SUCCEEDED, seconds_of

_SELF_EXIT_SECONDS = 10  # servers and peers often end by themselves just after the job


def clean_up(snapshot: Snapshot, plan: PlanBuilder) -> None:
    policy = snapshot.job.policy
    ended = _end_time(snapshot, plan)
    ttl = snapshot.settings.ttl if policy.ttl_seconds is None else policy.ttl_seconds
    if ttl is not None and not policy.suspend and not plan.wait_until(ended + ttl):
        plan.prepare.append(DeleteJob())
        return
    release_children(snapshot, plan)
    # A job that another operator finished gets its policies, and nothing more.
    is_ours = plan.status.memory is not None or not snapshot.job.status.is_finished
    deleted = _apply_policy(snapshot, plan, plan.stale)
    # A manifest with fewer replicas, applied after the end, must not cost any logs.
    if is_ours and not snapshot.job.problems:
        plan.delete_pods(pod for pod in plan.stale if not (pod.has_stopped or pod.name in deleted))

    alive = [r for r, s in plan.current.items() if not (s.pod.has_stopped or s.pod.is_terminating)]
    names = snapshot.names
    stopping = {names[r] for r in alive if is_ours and _must_stop(snapshot, plan, r, ended)}
    pods = [state.pod for state in plan.current.values()]
    spared = stopping if policy.clean_pod_policy != "All" else set()
    deleted = _apply_policy(snapshot, plan, [pod for pod in pods if pod.name not in spared])
    for pod in pods:
        if pod.name in spared and pod.spec.active_deadline_seconds != 1:
            plan.prepare.append(StopPod(pod.name, pod.metadata.uid))
    if policy.clean_pod_policy != "None":
        kept = {pod.name for pod in pods if not pod.is_terminating} - deleted
        delete_children(snapshot, plan, SERVICE, keep=kept)
    elif is_ours:
        if plan.status.holds(SUCCEEDED):
            open_gates(snapshot, plan)
        left = [replica for replica in alive if names[replica] not in stopping]
        if left and not plan.wait_until(ended + _SELF_EXIT_SECONDS):
            _report_leftovers(snapshot, plan, left)


def _end_time(snapshot: Snapshot, plan: PlanView) -> float:
    """When the job ended. Kubeflow leaves `completionTime` out after some failures."""
    status = plan.status
    ending = status.condition(SUCCEEDED) or status.condition(FAILED)
    time = status.completion_time or (ending.last_transition_time if ending else None)
    return seconds_of(time, snapshot.job.created)


def _apply_policy(snapshot: Snapshot, plan: PlanBuilder, pods: list[Pod]) -> set[str]:
    policy = snapshot.job.policy.clean_pod_policy
    deleted = [p for p in pods if policy == "All" or (policy == "Running" and not p.has_stopped)]
    plan.delete_pods(deleted)
    return {pod.name for pod in deleted}


def _must_stop(snapshot: Snapshot, plan: PlanView, replica: Replica, ended: float) -> bool:
    """Whether the pod would go on for nothing, and has logs to keep or may not be deleted."""
    state = plan.current[replica]
    pod = state.pod
    alive = [c.name for c in pod.status.container_statuses if not c.state.terminated]
    if alive and MESH_PROXIES.issuperset(alive):
        return True
    if snapshot.job.policy.clean_pod_policy != "None":
        has_output = snapshot.policy.lead_has_output and replica == snapshot.policy.lead
        has_log = state.started_time is not None
        return has_log and (has_output or snapshot.settings.stop_at_end)
    if snapshot.settings.stop_at_end and snapshot.now >= ended + _SELF_EXIT_SECONDS:
        return True
    failed = plan.status.holds(FAILED)
    if failed and state.started_time is None:
        return True
    # The kubelet knows nothing of `backoffLimit`, and would restart the container for ever.
    is_cause = failed and any(each.counted.pod == pod.name for each in plan.status.failures[-1:])
    crashed = state.is_down or is_cause or replica in plan.record.lost
    return pod.spec.restart_policy != "Never" and crashed


def _report_leftovers(snapshot: Snapshot, plan: PlanBuilder, left: list[Replica]) -> None:
    each = {name: pod_amounts(role.pod_spec) for name, role in snapshot.roles.items()}
    held = total(each[replica.role] for replica in left)
    holdings = [counted(gpus, "GPU")] if (gpus := gpu_count(held)) else []
    holdings += [f"{format_quantity(held[n])} {n}" for n in ("cpu", "memory") if held.get(n)]
    holding = f", holding {', '.join(holdings)}" if holdings else ""
    message = f"The job has ended with {counted(len(left), 'pod')} still running{holding}"
    plan.findings.add(Reason.PodsLeftRunning, message, [snapshot.names[r] for r in left])
