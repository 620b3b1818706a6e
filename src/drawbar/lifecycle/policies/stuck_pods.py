"""Deals with pods whose node is lost, and with deleted pods that do not go."""

from msgspec import structs

from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.actions import Delete
from drawbar.lifecycle.builder import PlanBuilder
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.pod import Pod
from drawbar.model.status import seconds_of

_OVERDUE_SECONDS = 15  # past the grace period


def handle_stuck_pods(snapshot: Snapshot, plan: PlanBuilder) -> None:
    stale, timeout = {pod.name for pod in plan.stale}, snapshot.settings.lost_node_timeout
    for pod in snapshot.observed.pods.values():
        lost = pod.node_lost_time
        if lost and not plan.wait_until(lost.timestamp()):
            stuck = ", so its pods cannot finish terminating" if pod.is_terminating else ""
            message = f"Node {pod.spec.node_name} has stopped reporting{stuck}"
            context = structs.replace(plan.findings.context, node=pod.spec.node_name)
            plan.findings.add(Reason.NodeUnreachable, message, [pod.name], context)
            # The pod may still be writing checkpoints, so only the user's time-out forces it out.
            if timeout is not None and (pod.name in stale or plan.status.is_finished):
                _force_delete(plan, pod, lost.timestamp() + timeout)
        elif pod.is_terminating:
            _report_if_overdue(plan, pod)


def _force_delete(plan: PlanBuilder, pod: Pod, due: float) -> None:
    if pod.metadata.deletion_grace_period_seconds and not plan.wait_until(due):
        plan.prepare.append(Delete("Pod", pod.name, pod.metadata.uid, force=True))


def _report_if_overdue(plan: PlanBuilder, pod: Pod) -> None:
    if plan.wait_until(seconds_of(pod.metadata.deletion_timestamp) + _OVERDUE_SECONDS):
        return
    if finalizers := pod.metadata.finalizers:
        why = f"it is held by the finalizer {', '.join(finalizers)}"
    else:
        why = f"node {pod.spec.node_name} has not confirmed that it stopped"
    plan.findings.add(Reason.StuckTerminating, f"A deleted pod is still there: {why}", [pod.name])
