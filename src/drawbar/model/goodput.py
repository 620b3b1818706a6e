"""Where a job's time went: arithmetic on `status.timeSpent`, in whole seconds.

The status holds the totals up to the last change of activity, so a job that just runs is never
written. Readers add the time since. Every step only moves `since` forward, and counts the seconds
that it skips, so the parts add up to the job's age.
"""

from msgspec import structs

from drawbar.model.job import Job
from drawbar.model.resources import gpu_count, pod_amounts
from drawbar.model.status import RESTARTING, RUNNING, SUSPENDED, TimeSpent, seconds_of, stamp


class Activity:
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    HUNG = "hung"
    RESTARTING = "restarting"
    UNKNOWN = "unknown"  # no operator recorded it


ACTIVITIES = (
    Activity.QUEUED,
    Activity.STARTING,
    Activity.RUNNING,
    Activity.HUNG,
    Activity.RESTARTING,
    Activity.UNKNOWN,
)


def switch(spent: TimeSpent, time: float, activity: str) -> TimeSpent:
    """Count the present activity up to this time, and begin another. The past stays as it is."""
    since = max(spent.since, stamp(time))
    seconds = int((since - spent.since).total_seconds())
    return TimeSpent(
        activity,
        since,
        spent.gpus,
        _added(spent.seconds, spent.activity, seconds),
        _added(spent.gpu_seconds, spent.activity, seconds * spent.gpus),
    )


def _added(totals: dict[str, int], activity: str, amount: int) -> dict[str, int]:
    name = activity if activity in ACTIVITIES else Activity.UNKNOWN
    return {**totals, name: totals.get(name, 0) + amount} if amount else totals


def spent_until(job: Job, now: float) -> TimeSpent:
    """The totals up to now, or to the job's end. Those of an ended job have no activity."""
    spent, status = recorded(job, now), job.status
    if status.is_finished:
        return switch(spent, seconds_of(status.completion_time), "")
    return switch(spent, now, spent.activity)


def gpus_by_role(job: Job) -> dict[str, int]:
    """Of one pod."""
    return {role.name: gpu_count(pod_amounts(role.pod_spec)) for role in job.roles}


def recorded(job: Job, now: float) -> TimeSpent:
    """The job's record or, where it has none, what the rest of its status shows for certain."""
    status, memory, created = job.status, job.status.memory, stamp(job.created or now)
    if status.time_spent:
        return status.time_spent
    if not status.conditions:
        return TimeSpent(Activity.QUEUED, created)
    spent = TimeSpent(Activity.UNKNOWN, created)
    if not (memory and memory.attempt_time):
        waits = {SUSPENDED: Activity.QUEUED, RESTARTING: Activity.RESTARTING}
        state = status.condition(status.state)
        if state and state.type in waits:
            return switch(spent, seconds_of(state.last_update_time, now), waits[state.type])
        return spent
    # It does not show how long a replica was down after a failure in this attempt.
    failures = status.failures[: -1 if status.is_finished else None]
    failed = [seconds_of(f.time) for f in failures if f.attempt == status.attempt]
    first = Activity.RESTARTING if memory.follows_failure else Activity.STARTING
    spent = switch(spent, max([memory.attempt_time.timestamp(), *failed]), first)
    if memory.running_time and (status.holds(RUNNING) or status.is_finished):
        spent = switch(spent, memory.running_time.timestamp(), Activity.RUNNING)
        gpus = sum(each * job.count(role) for role, each in gpus_by_role(job).items())
        return structs.replace(spent, gpus=gpus)
    return spent
