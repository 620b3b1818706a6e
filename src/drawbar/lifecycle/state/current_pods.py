"""Sorts a job's pods by their labels into those of the present generation and stale ones."""

from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.replica_state import judge
from drawbar.lifecycle.state.runs import follow_programs
from drawbar.model import labels as keys
from drawbar.model.job import Replica
from drawbar.model.pod import Pod

# No job gets this far, and a count that a label was edited to must leave room to go on counting.
_MOST_ADOPTED = 1_000_000


def classify_pods(snapshot: Snapshot, plan: PlanBuilder) -> None:
    pods, histories = snapshot.observed.pods, snapshot.observed.histories
    if snapshot.job.status.memory is None:  # labels stand in for a status that was lost
        numbers = (_number(pod.metadata.labels.attempt) for pod in pods.values())
        plan.attempt = max([plan.attempt, *(n for n in numbers if n < _MOST_ADOPTED)])
        plan.generation = plan.attempt
    # A later generation makes its pods only once all older ones are gone.
    is_first = not (plan.attempt and snapshot.job.status.memory)
    has_pods = plan.memory.attempt_time or plan.is_stopping or is_first
    for replica, name in snapshot.names.items() if has_pods else ():
        history = histories.get(name)
        pod = pods.get(name) or (history.last if history and history.is_gone else None)
        if pod is None or not _adopt(snapshot, plan, replica, pod):
            continue
        versions, role = history.versions if history else (), snapshot.roles[replica.role]
        is_server = snapshot.policy.of(role.name).is_server
        state = judge(pod, versions, role.container, snapshot.now, is_server=is_server)
        if name in pods:
            plan.current[replica] = state
        elif state.ended or state.started_time:
            plan.departed[replica] = state
    judged = {state.pod.name for state in plan.current.values()}
    plan.stale = [pod for name, pod in pods.items() if name not in judged]
    follow_programs(snapshot, plan)


def has_any_pod(snapshot: Snapshot, plan: PlanView) -> bool:
    """Whether any pod is of this generation, even one whose role the spec has lost."""
    numbers = (_number(pod.metadata.labels.attempt) for pod in snapshot.observed.pods.values())
    return bool(plan.current) or plan.generation in numbers


def _adopt(snapshot: Snapshot, plan: PlanBuilder, replica: Replica, pod: Pod) -> bool:
    """Take the pod as the replica's, if it is. Returns whether it is."""
    labels, generation = pod.metadata.labels, plan.generation
    has_started = replica in plan.record.started or replica in plan.record.restarting
    is_gone = pod.name not in snapshot.observed.pods
    if is_gone and generation and labels.attempt != str(generation) and not has_started:
        return False  # of an earlier generation, and its successor is not made yet
    # One with no label was made by Kubeflow, while the job was back in its hands.
    if labels.attempt is not None and _number(labels.attempt) != generation:
        if _number(labels.attempt) < generation and (is_gone or not has_started):
            return False  # the request that made it was slow
        _report_changed(snapshot, plan, keys.ATTEMPT, pod)
    replacement, replaced = _number(labels.replacement), plan.record.replaced
    if replaced.get(replica, 0) < replacement < _MOST_ADOPTED:
        replaced[replica] = replacement
    if replacement == replaced.get(replica, 0):
        return True
    if has_started:  # replacing a pod clears `started`, so the label was edited
        _report_changed(snapshot, plan, keys.REPLACEMENT, pod)
    return has_started


def _report_changed(snapshot: Snapshot, plan: PlanBuilder, label: str, pod: Pod) -> None:
    if pod.name in snapshot.observed.pods:
        message = f"The label {label} of a pod of attempt {plan.attempt} was changed"
        plan.findings.add(Reason.LabelChanged, message, [pod.name])


def _number(label: str | None) -> int:
    return int(label) if label and label.isdecimal() and len(label) < 10 else 0
