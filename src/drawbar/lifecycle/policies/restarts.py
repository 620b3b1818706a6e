"""Handles failures: restart the group, replace one pod, go on without it, or fail the job.

A fixed process group cannot take a new member, so replacing one of its ranks would hang the rest.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import structs

from drawbar.common.backoff import backoff
from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import describe
from drawbar.findings.nodes import is_hardware_fault
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.policies import bad_nodes, in_place, rejections, retry_budget
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state import new_failures
from drawbar.lifecycle.state.conditions import mark_failed, mark_restarting, reword
from drawbar.lifecycle.state.new_failures import CAUSE_WAIT_SECONDS, NewFailure, as_disruption
from drawbar.lifecycle.state.replica_state import judge, late_disruption
from drawbar.model.job import Replica
from drawbar.model.pod_history import PodVersion
from drawbar.model.status import FAILED, MAX_FAILURES, RESTARTING, Failure, seconds_of

MAX_BACKOFF_SECONDS = 60
ROUNDS_APART_SECONDS = 600  # failures further apart than this start the back-off afresh
_LATE_REPORT_SECONDS = 120  # Kubernetes takes most of a minute to notice a lost node


def backoff_seconds(tries: int) -> float:
    return backoff(tries, 1, MAX_BACKOFF_SECONDS)


def recent_rounds(failures: Sequence[Failure]) -> int:
    """How many rounds of failure followed closely on one another, up to the latest."""
    rounds, later = 0, None
    pods: set[str] = set()
    for failure in (each.counted for each in reversed(failures)):
        gap = (later.time - failure.time).total_seconds() if later else 0
        if gap > ROUNDS_APART_SECONDS:
            break
        # The pods of a drained node fail together, which is one round.
        together = later and later.attempt == failure.attempt and failure.pod not in pods
        if not (together and gap < CAUSE_WAIT_SECONDS):
            rounds, pods = rounds + 1, set()
        pods.add(failure.pod)
        later = failure
    return rounds


def is_harmless(plan: PlanView, new: NewFailure) -> bool:
    """Whether a pod was disrupted before it started, so that no peer is affected."""
    return new.failure.disruption and new.replica not in plan.record.started


def handle_failure(snapshot: Snapshot, plan: PlanBuilder, new: NewFailure) -> None:
    replica = new.replica
    if is_harmless(plan, new):
        _replace_unstarted(snapshot, plan, new)
    elif snapshot.failure_restarts_all(replica):
        _restart_group(snapshot, plan, new_failures.lost_node_cause(snapshot, plan, new) or new)
    else:
        _recover_replica(snapshot, plan, as_disruption(snapshot, plan, new))


def mark_if_below_minimum(
    snapshot: Snapshot, plan: PlanBuilder, handled: Sequence[NewFailure]
) -> None:
    """Set Restarting if the job cannot train until its failed pods are replaced."""
    gone = (f for f in handled if not (f.crash and f.replica in plan.record.started))
    replaced = [f for f in gone if f.replica not in plan.record.lost]
    if not replaced:
        return
    left = Counter(r.role for r in plan.record.started - plan.record.lost)
    for new in replaced:
        if left[new.replica.role] < snapshot.needed(new.replica.role):
            mark_restarting(snapshot, plan, _why(plan, new.failure, new.replica))
            return


def ends_job(
    snapshot: Snapshot, plan: PlanView, failure: Failure, replica: Replica | None, times: int = 1
) -> bool:
    """Whether a failure that is not yet counted fails the job."""
    if not _may_retry(snapshot, failure, replica):
        is_never = replica and snapshot.roles[replica.role].restart_policy == "Never"
        return not (replica and is_never and _can_spare(snapshot, plan, replica))
    used, limit = retry_budget.used_and_limit(snapshot, plan, failure)
    return not failure.disruption and limit is not None and used + times > limit


def fail_attempt(
    snapshot: Snapshot, plan: PlanBuilder, failure: Failure, replica: Replica | None = None
) -> None:
    if ends_job(snapshot, plan, failure, replica):
        _fail_job(snapshot, plan, failure, replica)
        return
    from_scratch = retry_budget.triggers_full_restart(snapshot, plan, failure)
    _count(snapshot, plan, failure)
    mark_restarting(snapshot, plan, _why(plan, failure, replica))
    _try_again(snapshot, plan, from_scratch=from_scratch)


def _may_retry(snapshot: Snapshot, failure: Failure, replica: Replica | None) -> bool:
    """Whether the role's restart policy allows a retry, whatever is left of `backoffLimit`."""
    role = snapshot.roles[(replica or snapshot.policy.lead).role]  # a time-out has no replica
    if failure.reason == Reason.Resized.name:
        return True
    if failure.disruption and snapshot.policy.of(role.name).survives_disruption:
        return True
    if role.restart_policy != "ExitCode":
        return role.restart_policy != "Never"
    if failure.disruption or failure.container != role.container or not failure.exit_code:
        return True
    return failure.exit_code >= 128


def _can_spare(snapshot: Snapshot, plan: PlanView, replica: Replica) -> bool:
    """Whether an elastic job can go on without this replica."""
    minimum = snapshot.policy.of(replica.role).min_replicas
    if minimum is None or snapshot.failure_restarts_all(replica):
        return False
    # Until success is decided, only the elastic role loses replicas.
    return snapshot.roles[replica.role].replicas - len(plan.record.lost) > minimum


def refund_retry(snapshot: Snapshot, plan: PlanBuilder, until: float) -> None:
    """Give a retry back if the attempt's pods show a disruption only after it was charged."""
    failures = plan.status.failures
    charged = failures[-1].counted if failures else None
    if not charged or charged.disruption or charged.attempt != plan.attempt - 1:
        return
    if not (plan.status.retries and plan.memory.follows_failure) or plan.memory.attempt_time:
        return
    found = _late_disruptions(snapshot, charged)
    if late := [each for each in found if each not in failures and seconds_of(each.time) < until]:
        cause = min(late, key=lambda each: (each.time, each.pod))
        plan.set_status(failures=(*failures[:-1], cause), disruptions=plan.status.disruptions + 1)
        retry_budget.charge(snapshot, plan, charged, -1)


def _late_disruptions(snapshot: Snapshot, charged: Failure) -> Iterator[Failure]:
    """The disruptions of pods that were running when the charged failure came."""
    histories, failed = snapshot.observed.histories, charged.time.timestamp()
    label = str(snapshot.job.status.generation_of(charged.attempt))
    pods = {name: history.last for name, history in histories.items()}
    pods.update(snapshot.observed.pods)
    for name, pod in pods.items():
        replica, history = snapshot.replicas.get(name), histories.get(name)
        if replica is None or pod.metadata.labels.attempt not in (None, label):
            continue
        container = snapshot.roles[replica.role].container
        versions = history.versions if history else (PodVersion(pod),)
        state = judge(pod, versions, container, snapshot.now)
        has_ended = state.ended and state.ended.time < failed
        has_started = (state.first_started_time or math.inf) <= failed
        if has_ended or name == charged.pod or not has_started:
            continue
        for version in versions:
            found = late_disruption(version, container, snapshot.now)
            if found and failed <= seconds_of(found.time) < failed + _LATE_REPORT_SECONDS:
                yield structs.replace(found, attempt=charged.attempt)
                break


def _try_again(snapshot: Snapshot, plan: PlanBuilder, *, from_scratch: bool = False) -> None:
    delay = backoff_seconds(recent_rounds(plan.status.failures))
    in_place.restart(snapshot, plan, delay, from_scratch=from_scratch)
    plan.set_memory(follows_failure=True)


def _replace_unstarted(snapshot: Snapshot, plan: PlanBuilder, new: NewFailure) -> None:
    replica, failure = new.replica, new.failure
    reason, tries = rejections.in_a_row(plan, new)
    rejections.drop_suspect_gate(plan, new, snapshot.roles[replica.role])
    if tries < rejections.MAX_REJECTIONS:
        _count(snapshot, plan, failure)
        _replace(snapshot, plan, replica)
    elif _can_spare(snapshot, plan, replica):
        plan.record.lost.add(replica)
        plan.add_failure(failure)
    else:
        why = f"a {replica.role} pod was rejected {tries} times in a row ({reason})."
        mark_failed(snapshot, plan, f"{why} {describe(failure)}", failure)


def _restart_group(snapshot: Snapshot, plan: PlanBuilder, cause: NewFailure) -> None:
    if earlier := new_failures.earlier_cause(snapshot, plan, cause):
        first = snapshot.replicas.get(earlier.pod, cause.replica)
        mark_restarting(snapshot, plan, _why(plan, earlier, first))
        _try_again(snapshot, plan)
    else:
        cause = cause if snapshot.restarts_as_group else as_disruption(snapshot, plan, cause)
        fail_attempt(snapshot, plan, cause.failure, cause.replica)


def _recover_replica(snapshot: Snapshot, plan: PlanBuilder, new: NewFailure) -> None:
    replica, failure = new.replica, new.failure
    times = new.crash - plan.record.crashes.get(replica, 0) if new.crash else 1
    if times < 1:
        return  # a secondary failure, overtaken by a later crash that counted for both
    if retry_budget.triggers_full_restart(snapshot, plan, failure):
        fail_attempt(snapshot, plan, failure, replica)
        return
    if new_failures.earlier_cause(snapshot, plan, new) is None:
        if ends_job(snapshot, plan, failure, replica, times):
            _fail_job(snapshot, plan, failure, replica)
            return
        if not _may_retry(snapshot, failure, replica):
            plan.record.lost.add(replica)
            plan.add_failure(failure)
            return
        _count(snapshot, plan, failure, times)
    pods = [plan.current[replica].pod] if replica in plan.current else []
    volumes = snapshot.roles[replica.role].pod_spec.get("volumes") or ()
    # Moving it is only a trial, which is not worth a checkpoint that the kubelet would keep.
    stays = any("emptyDir" in each for each in volumes) and not is_hardware_fault(failure)
    if new.crash and (stays or not bad_nodes.must_leave(snapshot, plan, pods)):
        plan.record.crashes[replica] = new.crash
    else:
        _replace(snapshot, plan, replica)


def _replace(snapshot: Snapshot, plan: PlanBuilder, replica: Replica) -> None:
    plan.replace(replica)
    # All replacements share one timer, which a trickle of failures must not keep putting off.
    if seconds_of(plan.memory.retry_time) > snapshot.now:
        return
    failures = plan.status.failures
    span = (failures[-1].time - failures[0].time).total_seconds()
    # One round of many pods can fill the record, and hide the rounds before it.
    hides_rounds = len(failures) == MAX_FAILURES and span <= ROUNDS_APART_SECONDS
    tries = plan.record.replaced[replica] if hides_rounds else 0
    plan.delay_pods(backoff_seconds(max(recent_rounds(failures), tries)))


def _fail_job(
    snapshot: Snapshot, plan: PlanBuilder, failure: Failure, replica: Replica | None
) -> None:
    why = _why_failed(snapshot, plan, failure, replica)
    used, limit = retry_budget.used_and_limit(snapshot, plan, failure)
    if limit is not None and _may_retry(snapshot, failure, replica):
        retry_budget.charge(snapshot, plan, failure, max(limit - used, 0))
    mark_failed(snapshot, plan, why, failure)


def _why_failed(
    snapshot: Snapshot, plan: PlanView, failure: Failure, replica: Replica | None
) -> str:
    counted = failure.counted
    _, limit = retry_budget.used_and_limit(snapshot, plan, counted)
    if limit is not None and _may_retry(snapshot, counted, snapshot.replicas.get(counted.pod)):
        return f"it has reached the specified backoff limit ({limit}). {describe(failure)}"
    return _why(plan, failure, replica)


def reword_condition(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Bring the job's condition in line with its latest failure, which was revised."""
    failure = plan.status.failures[-1]
    replica = snapshot.replicas[failure.pod]
    if plan.status.holds(FAILED):
        reword(snapshot, plan, FAILED, _why_failed(snapshot, plan, failure, replica))
    elif plan.status.holds(RESTARTING):
        reword(snapshot, plan, RESTARTING, _why(plan, failure, replica))


def _count(snapshot: Snapshot, plan: PlanBuilder, failure: Failure, times: int = 1) -> None:
    plan.add_failure(failure)
    if failure.disruption:
        plan.set_status(disruptions=plan.status.disruptions + times)
    else:
        retry_budget.charge(snapshot, plan, failure, times)


def _why(plan: PlanView, failure: Failure, replica: Replica | None) -> str:
    if replica is None:
        return f"attempt {plan.attempt} timed out. {describe(failure)}"
    return f"1 {replica.role} replica(s) failed. {describe(failure)}"
