"""Keeps `status.timeSpent`, from the status that the rest of the pass has made.

A change of activity is dated by its evidence, such as a pod's exit, and not by the pass that sees
it. It comes with a change of a condition, a finding or a count, and so costs no write of its own.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec import structs

from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.builder import PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.goodput import Activity, gpus_by_role, recorded, switch
from drawbar.model.pod import Pod
from drawbar.model.status import (
    FAILED,
    RESTARTING,
    RUNNING,
    SUSPENDED,
    Failure,
    TimeSpent,
    seconds_of,
)

_HANGS = {r.name for r in (Reason.RendezvousStuck, Reason.CollectiveMismatch, Reason.RankStuck)}
_NO_ROOM = {
    reason.name
    for reason in (
        Reason.QuotaExceeded,
        Reason.WaitingForGang,
        Reason.SchedulingGated,
        Reason.Unschedulable,
    )
}
_BEFORE_RUNNING = (Activity.QUEUED, Activity.STARTING, Activity.RESTARTING)
_LATE_SECONDS = 60  # an ending that is seen later than this had no operator watching


def time_spent(snapshot: Snapshot, plan: PlanView) -> TimeSpent | None:
    job, now = snapshot.job, snapshot.now
    stored, is_written_anyway = job.status.time_spent, plan.status != job.status
    if job.status.is_finished or not (stored or is_written_anyway):
        return stored
    before = spent = recorded(job, now)
    for dated, activity in _changes(snapshot, plan, before.activity):
        if activity != spent.activity:
            time = min(dated, now)
            spent = switch(_with_new_gpus(snapshot, spent, time), time, activity)
        if activity in (Activity.UNKNOWN, ""):
            spent = structs.replace(spent, gpus=0)
    held = 0 if plan.status.is_finished else sum(gpus for _, gpus in _gpu_pods(snapshot))
    # A pod that is placed changes nothing else in the status, so it is counted at the next write.
    if held != spent.gpus and (is_written_anyway or spent != before or not held):
        spent = switch(_with_new_gpus(snapshot, spent, now), now, spent.activity)
        spent = structs.replace(spent, gpus=held)
    return spent


def _changes(snapshot: Snapshot, plan: PlanView, was: str) -> Iterator[tuple[float, str]]:
    """What the job has done since its last pass, in order, and from when. The last is present."""
    status, now = plan.status, snapshot.now
    present = _activity(snapshot, plan)
    failure = _first_new_failure(snapshot, plan)
    if not snapshot.job.status.conditions and plan.current:
        made = (seconds_of(s.pod.metadata.creation_timestamp, now) for s in plan.current.values())
        yield min(made), Activity.STARTING
    if was in _BEFORE_RUNNING and present in (Activity.RUNNING, Activity.HUNG, ""):
        started = _start_time(snapshot, plan)
        if started or present:
            yield started or now, Activity.RUNNING
    if failure and was != Activity.HUNG and (stuck := _stuck_seconds(snapshot, failure.counted)):
        yield failure.time.timestamp() - stuck, Activity.HUNG
    if present == Activity.HUNG:
        yield min(seconds_of(f.since, now) for f in status.findings if f.reason in _HANGS), present
    elif present == Activity.RESTARTING and failure:
        yield failure.time.timestamp(), present
    else:
        if status.is_finished and (ended := _end_time(snapshot, plan)) < now - _LATE_SECONDS:
            yield ended, Activity.UNKNOWN
        yield now, present


def _activity(snapshot: Snapshot, plan: PlanView) -> str:
    status, reasons = plan.status, {finding.reason for finding in plan.status.findings}
    if status.is_finished:
        return ""
    if status.holds(SUSPENDED):
        return Activity.QUEUED
    if plan.is_success_decided:
        return Activity.RUNNING
    if status.holds(RUNNING):
        if _lacks_replicas(snapshot, plan):
            return Activity.RESTARTING
        return Activity.HUNG if reasons & _HANGS else Activity.RUNNING
    if reasons & _NO_ROOM:
        return Activity.QUEUED
    if status.holds(RESTARTING):
        return Activity.RESTARTING
    return Activity.STARTING if plan.memory.attempt_time else Activity.QUEUED


def _lacks_replicas(snapshot: Snapshot, plan: PlanView) -> bool:
    """Whether replicas that it cannot train without wait for the kubelet to restart them."""
    down = Counter(replica.role for replica, state in plan.current.items() if state.is_down)
    return any(snapshot.roles[r].replicas - n < snapshot.needed(r) for r, n in down.items())


def _first_new_failure(snapshot: Snapshot, plan: PlanView) -> Failure | None:
    known = [failure.identity for failure in snapshot.job.status.failures]
    return next((each for each in plan.status.failures if each.identity not in known), None)


def _stuck_seconds(snapshot: Snapshot, failure: Failure) -> float | None:
    """For how long, at least, the job had made no progress when a time-out ended the attempt."""
    if failure.reason == Reason.Stalled.name:
        return snapshot.settings.stall_timeout
    return snapshot.settings.hang_timeout if failure.reason in _HANGS else None


def _start_time(snapshot: Snapshot, plan: PlanView) -> float | None:
    """When enough replicas had started, if they have."""
    starts: dict[str, list[float]] = {role: [] for role in snapshot.roles}
    for replica, state in plan.states():
        if state.started_time:
            starts[replica.role].append(state.started_time)
    needed = {role: n for role in snapshot.roles if (n := snapshot.needed(role))}
    if any(len(starts[role]) < n for role, n in needed.items()):
        return None
    last = max((sorted(starts[role])[n - 1] for role, n in needed.items()), default=None)
    # Pods that were there before the latest failure do not show when their programs began again.
    failures = () if plan.status.is_finished else plan.status.failures
    return None if last and failures and last <= failures[-1].time.timestamp() else last


def _end_time(snapshot: Snapshot, plan: PlanView) -> float:
    """When a job that is now finished stopped its work."""
    if plan.status.holds(FAILED) and plan.status.failures:
        return plan.status.failures[-1].time.timestamp()
    trainers = (s for r, s in plan.states() if not snapshot.policy.of(r.role).is_server)
    return max((s.ended.time if s.ended else snapshot.now for s in trainers), default=snapshot.now)


def _gpu_pods(snapshot: Snapshot, *, with_ended: bool = False) -> Iterator[tuple[Pod, int]]:
    """The pods that hold GPUs, stale ones included, and how many each has."""
    each = {role.lower(): gpus for role, gpus in gpus_by_role(snapshot.job).items() if gpus}
    for pod in snapshot.observed.pods.values() if each else ():
        gpus = each.get(pod.metadata.labels.role)
        if gpus and pod.spec.node_name and (with_ended or not pod.has_stopped):
            yield pod, gpus


def _with_new_gpus(snapshot: Snapshot, spent: TimeSpent, until: float) -> TimeSpent:
    """Count the GPUs of pods that were placed after the last write, from when they were."""
    if spent.activity == Activity.UNKNOWN:
        return spent
    since = spent.since.timestamp()
    placed = sorted(
        (time, gpus)
        for pod, gpus in _gpu_pods(snapshot, with_ended=True)
        if (time := _placed_time(pod, until)) <= until and (time > since or not pod.has_stopped)
    )
    total = 0
    for time, gpus in placed:
        total += gpus
        if total > spent.gpus:
            spent = structs.replace(switch(spent, time, spent.activity), gpus=total)
    return spent


def _placed_time(pod: Pod, default: float) -> float:
    scheduled = pod.condition("PodScheduled")
    time = scheduled.last_transition_time if scheduled else pod.metadata.creation_timestamp
    return seconds_of(time, default)
