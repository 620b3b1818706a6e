"""Completes the status and the plan: counts, findings, their Events, and how soon to write."""

from collections import Counter

from msgspec import structs

from drawbar.apis.registry import api_of
from drawbar.findings.catalogue import Reason
from drawbar.findings.collector import unnamed_pods
from drawbar.lifecycle.actions import Delete, DeleteJob, Event, Plan, StopPod
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.reads import needed_reads
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.time_spent import time_spent
from drawbar.model import labels as keys
from drawbar.model.status import SUCCEEDED, SUSPENDED, Finding, Memory, ReplicaCounts, Status

_SAID_BY_CONDITION = (Reason.Suspended.name, Reason.Queued.name, Reason.BackingOff.name)
_MOST_EXITS = 3  # Events of one pass


def build_plan(snapshot: Snapshot, plan: PlanBuilder) -> Plan:
    before, pods = snapshot.job.status, snapshot.observed.pods
    # A job that another operator finished keeps its status unchanged.
    status = before if before.is_finished and before.memory is None else _status(snapshot, plan)
    known = {finding.reason for finding in before.findings}
    news = [finding for finding in status.findings if finding.reason not in known]
    events = [*_exits(snapshot, plan), *plan.events]
    events += (_event(f) for f in news if f.reason not in _SAID_BY_CONDITION)
    # A new job's pods need not wait for its first status, which can be rebuilt from them.
    is_new = bool(plan.create_pods) and not (before.conditions or before.findings or pods)
    # But a runtime could be edited meanwhile, and the job be left with pods of both versions.
    is_new = is_new and not snapshot.job.runtime
    is_news = bool(events) or _urgent_part(status) != _urgent_part(before)
    return Plan(
        status=status,
        read_first=needed_reads(snapshot, plan),
        urgent=(is_news and not is_new) or _deletes_evidence(plan),
        events=tuple(events),
        steps=plan.steps(),
        wake=plan.wake,
        ask_events=tuple(plan.ask_events),
        ask_output=plan.ask_output,
        listening=None if status.is_finished else plan.listening,
        orders=plan.orders,
    )


def _status(snapshot: Snapshot, plan: PlanBuilder) -> Status:
    if not snapshot.job.status.is_finished:
        _count(snapshot, plan)
    if plan.memory.attempt_time and not plan.record.sizes:
        plan.record.sizes = {role.name: role.replicas for role in snapshot.job.roles}
    findings = plan.findings.findings()
    generation = plan.generation if plan.generation < plan.attempt else None
    plan.set_memory(roles=plan.record.write(), generation=generation)
    plan.set_status(
        attempt=plan.attempt,
        restarts=plan.status.retries + plan.status.disruptions,
        reason=findings[0].reason if findings else "",
        findings=findings,
        memory=plan.memory,
    )
    return structs.replace(plan.status, time_spent=time_spent(snapshot, plan))


def _count(snapshot: Snapshot, plan: PlanBuilder) -> None:
    record, status = plan.record, plan.status
    succeeded = Counter(replica.role for replica in record.succeeded)
    failed = Counter(replica.role for replica in record.lost)
    active: Counter[str] = Counter()
    running = 0
    for replica, state in plan.states():
        if record.is_over(replica):
            continue
        if state.failure or (state.is_down and status.is_finished):
            failed[replica.role] += 1
        elif state.pod.status.phase == "Running" and replica in plan.current:
            active[replica.role] += 1
            running += state.is_running and replica not in record.restarting
            if not state.pod.condition("Ready"):
                record.unready.add(replica)
    if status.holds(SUCCEEDED):
        # Servers have done their part. A worker that is still at it has not.
        servers = (role for role in active if not snapshot.policy.of(role).gets_finish_grace)
        succeeded.update({role: active[role] for role in servers})
        active.clear()
    elif status.holds(SUSPENDED):
        # Kueue hands the quota on as soon as these reach 0.
        roles = {role.name.lower(): role.name for role in snapshot.framework.roles}
        roles |= {name.lower(): name for name in snapshot.roles}
        labelled = (pod.metadata.labels.role for pod in snapshot.observed.pods.values())
        active = Counter(roles[role] for role in labelled if role in roles)
    ready = succeeded.total() + (0 if status.is_finished else running)
    # As on Kubeflow, a replica that only waited has not succeeded.
    for role in (each.name for each in snapshot.job.roles if each.is_idle):
        succeeded[role] = sum(replica.role == role for replica in record.succeeded)
    counts = {
        role: ReplicaCounts(active[role], succeeded[role], failed[role], _selector(snapshot, role))
        for role in (*snapshot.roles, *active)
    }
    plan.set_status(replica_statuses=counts, ready=f"{ready}/{snapshot.job.size}")


def _selector(snapshot: Snapshot, role: str) -> str:
    if not api_of(snapshot.job.kind).is_scalable:
        return ""
    labels = {**snapshot.job.pod_labels, keys.REPLICA_TYPE: role.lower()}
    return ",".join(f"{key}={value}" for key, value in labels.items())


def _exits(snapshot: Snapshot, plan: PlanView) -> list[Event]:
    """Kubeflow's Event, for each new failure and for the replicas that made the job succeed."""
    before, status = snapshot.job.status, plan.status
    known = {failure.identity for failure in before.failures}
    codes = {
        failure.counted.pod: failure.counted.exit_code
        for failure in status.failures
        if failure.counted.exit_code is not None and failure.identity not in known
    }
    if snapshot.roles and status.holds(SUCCEEDED) and not before.is_finished:
        done = (replica for replica in snapshot.policy.deciders if replica in plan.record.succeeded)
        codes |= {snapshot.names[replica]: 0 for replica in done}
    return [
        Event("ExitedWithCode", f"Pod: {snapshot.job.namespace}.{pod} exited with code {code}")
        for pod, code in list(codes.items())[:_MOST_EXITS]
    ]


def _event(finding: Finding) -> Event:
    pods = unnamed_pods(finding)
    message = " ".join(filter(None, [finding.message, pods and f"({pods})", finding.remedy]))
    return Event(finding.reason, message, warning=Reason[finding.reason].value.warns)


def _urgent_part(status: Status) -> Status:
    """The status without what the pods themselves still show, which can wait to be written."""
    memory = status.memory or Memory()
    roles = {
        name: structs.replace(role, started="", succeeded="", restarting="", unready="")
        for name, role in memory.roles.items()
    }
    return structs.replace(
        status,
        replica_statuses=status.replica_statuses if status.holds(SUSPENDED) else None,
        ready="",
        time_spent=None,
        progress=None,
        findings=tuple(Finding(finding.reason, "", "") for finding in status.findings),
        memory=structs.replace(memory, roles=roles, decided_time=None),
    )


def _deletes_evidence(plan: PlanBuilder) -> bool:
    if any(isinstance(action, Delete | DeleteJob | StopPod) for action in plan.prepare):
        return True
    states = (plan.current.get(replica) for replica in plan.record.succeeded)
    return any(state is None or state.pod.is_terminating for state in states)
