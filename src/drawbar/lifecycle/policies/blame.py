"""Revises recorded failures, so that each names its cause and not the exit that was seen first.

This changes only what is said. Every decision reads `Failure.counted`, which no revision changes,
so a job's ending depends neither on its logs and Events nor on when they were read.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from drawbar.findings.blame import in_place_of, may_follow_from_sidecar, raised_error, with_error
from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import reason_of
from drawbar.findings.logs import SECONDARY
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.policies.restarts import reword_condition
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.exits import Exit, new_failure
from drawbar.lifecycle.state.logs import exit_output, output_so_far
from drawbar.lifecycle.state.new_failures import SECONDARY_SECONDS
from drawbar.lifecycle.state.probes import killed_by, probe_kill
from drawbar.lifecycle.state.replica_state import ReplicaState, judge, trainer_of
from drawbar.lifecycle.state.sidecars import sidecar_exits, sidecar_failure
from drawbar.model.job import Role
from drawbar.model.pod import Pod
from drawbar.model.status import Failure, seconds_of

_OPEN_SECONDS = 600  # for which the latest failure can be revised
_LOST_SECONDS = 60  # a rank notices a closed connection within this
_MOST_LOGS = 8  # of the replicas that have not failed
_POD_LIMITS = (Reason.DeadlineExceeded, Reason.StorageLimitExceeded)


class _Member(NamedTuple):
    """A pod of the failure's attempt, which may be stale or gone by now."""

    pod: Pod
    role: Role


def revise_blame(snapshot: Snapshot, plan: PlanBuilder) -> None:
    failures, known = plan.status.failures, snapshot.job.status.failures
    if not failures or not snapshot.roles or plan.is_success_decided:
        return
    *earlier, latest = failures
    if latest not in known or snapshot.now < latest.time.timestamp() + _OPEN_SECONDS:
        latest = _revised(snapshot, plan, latest, among_peers=True)
    # A search of all pods for each of them would be slow when thousands fail at once.
    earlier = [f if f in known else _revised(snapshot, plan, f, among_peers=False) for f in earlier]
    plan.set_status(failures=(*earlier, latest))
    if latest != failures[-1]:
        reword_condition(snapshot, plan)


def _revised(
    snapshot: Snapshot, plan: PlanBuilder, failure: Failure, *, among_peers: bool
) -> Failure:
    if not (_is_exit(failure) and failure.pod in snapshot.replicas) or failure.init_container:
        return failure
    if failure.symptom and failure.exit_code is not None:
        return failure
    if failure.symptom:  # it was blamed for its output, and may have exited since
        first = _first_of_peers(snapshot, plan, failure.counted)
        has_exited = first and first.pod == failure.pod and first.exit_code is not None
        cause = first if has_exited else None
    else:
        cause = _cause_in_pod(snapshot, plan, failure, failure.attempt)
        if not cause and among_peers and reason_of(failure) in SECONDARY:
            cause = _first_of_peers(snapshot, plan, failure)
    return in_place_of(failure, cause) if cause else failure


def _is_exit(failure: Failure) -> bool:
    return not failure.disruption and reason_of(failure) not in _POD_LIMITS


def _member(snapshot: Snapshot, name: str, attempt: int) -> _Member | None:
    history = snapshot.observed.histories.get(name)
    pod = snapshot.observed.pods.get(name) or (history.last if history else None)
    status = snapshot.job.status
    generation = status.generation_of(attempt)
    if pod is None or pod.metadata.labels.attempt not in (None, str(generation)):
        return None
    if status.memory and status.memory.generation == generation:
        last_started = (status.attempt or 0) - (not status.memory.attempt_time)
        if attempt < last_started:
            return None  # what its log and its status now show is of a later attempt
    return _Member(pod, snapshot.roles[snapshot.replicas[name].role])


def _cause_in_pod(
    snapshot: Snapshot, plan: PlanBuilder, failure: Failure, attempt: int
) -> Failure | None:
    """The sidecar's death or the probe that made the training container exit."""
    if not (member := _member(snapshot, failure.pod, attempt)):
        return None
    pod, role = member
    trainer = trainer_of(pod, role.container)
    held = plan.held.get(snapshot.replicas[failure.pod])
    exits = (held.ended,) if held else (trainer.state.terminated, trainer.last_state.terminated)
    if not (ended := next((e for e in exits if e and e.exit_code == failure.exit_code), None)):
        return None
    kill = None if held else probe_kill(snapshot, plan, role, pod, trainer.name, ended)
    killed = killed_by(failure, kill) if kill else None
    began, stopped = seconds_of(ended.started_at), seconds_of(ended.finished_at)
    for sidecar, death in sidecar_exits(pod, role):
        died = seconds_of(death.finished_at)
        was_missed = died <= stopped and (died >= began or not sidecar.state.running)
        if was_missed and may_follow_from_sidecar(killed or failure, stopped - died):
            return sidecar_failure(snapshot, plan, role, pod, (sidecar, death))
    return killed


def _first_of_peers(snapshot: Snapshot, plan: PlanBuilder, lost: Failure) -> Failure | None:
    """The error of its own that another replica had when this one lost a peer."""
    time = lost.time.timestamp()
    reach = SECONDARY_SECONDS if reason_of(lost) is Reason.PeerTimeout else _LOST_SECONDS
    exits: list[Failure] = []
    unfailed: list[_Member] = []
    for member, state in _peers(snapshot, plan, lost):
        ends = [*(crash.failure for crash in state.crashes), *filter(None, [state.failure])]
        if (restarted := state.started_time or 0) > time + 1:  # that run has no part in it
            ends = [end for end in ends if seconds_of(end.time) <= restarted]
        ends = [end for end in ends if _is_exit(end) and seconds_of(end.time) >= time - reach]
        exits += (end for end in ends[:1] if reason_of(end) not in SECONDARY)
        if not ends and (state.success_time or math.inf) >= time - reach:
            unfailed.append(member)
    if first := min(exits, key=lambda each: each.time, default=None):
        return _cause_in_pod(snapshot, plan, first, lost.attempt) or first
    # gloo and NCCL give the address of the peer that was lost.
    unfailed.sort(key=lambda each: not _is_named(each.pod, lost.output))
    errors = [_error_in_output(snapshot, plan, each, time) for each in unfailed[:_MOST_LOGS]]
    return next(filter(None, errors), None)


def _peers(
    snapshot: Snapshot, plan: PlanView, lost: Failure
) -> Iterator[tuple[_Member, ReplicaState]]:
    """The other replicas that had started by then."""
    for name, replica in snapshot.replicas.items():
        if name != lost.pod and (member := _member(snapshot, name, lost.attempt)):
            history = snapshot.observed.histories.get(name)
            versions = history.versions if history else ()
            state = plan.current.get(replica)
            state = state or judge(member.pod, versions, member.role.container, snapshot.now)
            if (state.first_started_time or math.inf) <= lost.time.timestamp() + 1:
                yield member, state


def _is_named(pod: Pod, output: str) -> bool:
    address = pod.status.pod_ip
    return bool(address) and any(f"{address}{after}" in output for after in "]:<")


def _error_in_output(
    snapshot: Snapshot, plan: PlanBuilder, member: _Member, time: float
) -> Failure | None:
    """Of a replica that still runs, was stopped, or exited with code 0."""
    pod, trainer = member.pod, trainer_of(member.pod, member.role.container)
    unexplained = new_failure(pod, Exit(trainer, None), Reason.OOMKilled, time)
    if ended := trainer.state.terminated:
        if ended.reason == "OOMKilled":
            return unexplained
        output = exit_output(snapshot, plan, pod, trainer, ended)
    else:
        output = output_so_far(snapshot, plan, pod, trainer, time)
    cause = raised_error(output)
    return with_error(unexplained, cause, output) if cause and not cause.is_secondary else None
