"""Decides success, and then lets the rest of the job finish. From then on nothing fails."""

from collections.abc import Sequence

from drawbar.common.durations import format_duration
from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import describe
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.objects.gate import awaiting_ungated_pod
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.conditions import mark_succeeded
from drawbar.lifecycle.state.new_failures import NewFailure
from drawbar.lifecycle.state.replica_state import ReplicaState
from drawbar.model.job import Replica
from drawbar.model.pod import MESH_PROXIES
from drawbar.model.status import moment, seconds_of

_QUIET_SECONDS = 5  # ranks end a few seconds apart in every job


def decide(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Record the success, if the replicas that decide it have succeeded."""
    if plan.is_success_decided or not plan.record.succeeded:
        return
    policy, over = snapshot.policy, len(plan.record.succeeded) + len(plan.record.lost)
    if over < len(policy.deciders) and policy.success_needs == "all":
        return  # without a look at each, as one pass may ask after thousands of successes
    deciders = _deciders(snapshot, plan)
    done = [replica for replica in deciders if replica in plan.record.succeeded]
    if policy.success_needs == "one_role":
        groups = {r: (r.role, snapshot.job.naming.place(r)[0]) for r in deciders}
        unfinished = {groups[r] for r in deciders if r not in plan.record.succeeded}
        deciders = done = [replica for replica in done if groups[replica] not in unfinished]
    if not done or (len(done) < len(deciders) and policy.success_needs != "one_replica"):
        return
    times = [s.success_time or snapshot.now for s in map(plan.state_of, done) if s]
    time = (min if policy.success_needs == "one_replica" else max)(times or [snapshot.now])
    plan.set_memory(decided_time=moment(snapshot.now), retry_time=None, quota_wait=None)
    workers = snapshot.job.members(*policy.must_finish)
    if late := [snapshot.names[r] for r in workers if _started_after(plan, r, time)]:
        lead = snapshot.names[done[0]]
        plan.findings.add(Reason.LeadEndedEarly, f"{lead} ended before its workers started", late)


def finish(snapshot: Snapshot, plan: PlanBuilder, new_failures: Sequence[NewFailure]) -> None:
    for new in new_failures:
        if plan.record.is_over(new.replica):
            continue
        plan.record.lost.add(new.replica)
        if new.replica.role in snapshot.policy.must_finish:
            plan.add_failure(new.failure)
            plan.findings.add(Reason.FailedAfterSuccess, describe(new.failure), [new.failure.pod])

    deciders = set(_deciders(snapshot, plan))
    busy = [
        state.pod.name
        for replica, state in plan.current.items()
        if _is_still_training(snapshot, plan, replica)
        or (replica in deciders and _has_running_sidecar(state))
    ]
    busy += [snapshot.names[replica] for replica in awaiting_ungated_pod(snapshot, plan)]
    _succeed_when_done(snapshot, plan, busy)


def finish_without_roles(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Finish a job whose roles were edited away after its success was decided."""
    busy = [name for name, pod in snapshot.observed.pods.items() if not pod.has_ended]
    _succeed_when_done(snapshot, plan, busy)


def _succeed_when_done(snapshot: Snapshot, plan: PlanBuilder, busy: Sequence[str]) -> None:
    plan.findings.keep(Reason.LeadEndedEarly, Reason.FailedAfterSuccess)
    decided, grace = seconds_of(plan.memory.decided_time), snapshot.settings.finish_grace
    deadline = snapshot.job.policy.deadline_seconds
    end = decided + grace
    if deadline is not None:
        end = min(end, seconds_of(plan.status.start_time, snapshot.now) + deadline)
    if not busy or snapshot.job.policy.suspend or not plan.wait_until(end):
        mark_succeeded(snapshot, plan)
    elif not plan.wait_until(decided + _QUIET_SECONDS):
        message = f"Success is decided. What still runs has {format_duration(grace)} to end"
        plan.findings.add(Reason.Finishing, message, busy)


def _deciders(snapshot: Snapshot, plan: PlanView) -> list[Replica]:
    """The replicas that decide success. If an elastic job has lost them, the rest of their role."""
    deciders, lost = snapshot.policy.deciders, plan.record.lost
    left = [replica for replica in deciders if replica not in lost]
    if left or not deciders:
        return left
    return [replica for replica in snapshot.job.members(deciders[0].role) if replica not in lost]


def _started_after(plan: PlanView, replica: Replica, time: float) -> bool:
    if replica not in plan.record.started:
        return True
    state = plan.state_of(replica)
    return bool(state and state.started_time and state.started_time > time)


def _is_still_training(snapshot: Snapshot, plan: PlanView, replica: Replica) -> bool:
    if not snapshot.policy.of(replica.role).gets_finish_grace or plan.record.is_over(replica):
        return False
    if not snapshot.policy.is_elastic(replica.role):
        return True
    # A late arrival has no group left to join.
    state = plan.current[replica]
    began = state.started_time or snapshot.now
    return state.is_running and began <= seconds_of(plan.memory.decided_time)


def _has_running_sidecar(state: ReplicaState) -> bool:
    """Whether another container still runs, such as Katib's, which then reports the metrics."""
    pod = state.pod
    if state.success_time is None or pod.has_ended or pod.is_terminating:
        return False
    containers = pod.status.container_statuses
    return any(c.name not in MESH_PROXIES and not c.state.terminated for c in containers)
