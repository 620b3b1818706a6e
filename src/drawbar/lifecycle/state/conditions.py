"""Moves a job between Kubeflow's conditions.

`kubectl get` shows the last condition whatever its status, so the present state always stands last.
Flyte takes the latest of those that hold, and of two in one second the earlier in the list, so the
present state also has the latest time.
"""

from datetime import datetime, timedelta

from msgspec import structs

from drawbar.common.text import head
from drawbar.lifecycle.actions import Event
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.status import (
    CREATED,
    FAILED,
    MAX_MESSAGE_BYTES,
    RESTARTING,
    RUNNING,
    SUCCEEDED,
    SUSPENDED,
    Condition,
    Failure,
    stamp,
)

_SECOND = timedelta(seconds=1)


def mark_created(snapshot: Snapshot, plan: PlanBuilder) -> None:
    if not plan.status.holds(CREATED):
        created = _condition(snapshot, plan, CREATED, f"{_subject(snapshot)} is created.")
        if times := _times_held(plan, besides=CREATED):  # a job that is taken over
            created = structs.replace(created, last_transition_time=min(times) - _SECOND)
        plan.set_status(conditions=(created, *_without(plan, CREATED)))


def mark_running(snapshot: Snapshot, plan: PlanBuilder) -> None:
    if not plan.status.holds(RUNNING):
        subject = _subject(snapshot, snapshot.policy.namespace_in_conditions)
        running = _condition(snapshot, plan, RUNNING, f"{subject} is running.")
        (_announce if snapshot.policy.announces_running else _append)(plan, running, RESTARTING)


def mark_restarting(snapshot: Snapshot, plan: PlanBuilder, why: str) -> None:
    message = _because(snapshot, RESTARTING, why)
    _announce(plan, _condition(snapshot, plan, RESTARTING, message), RUNNING)


def mark_suspended(snapshot: Snapshot, plan: PlanBuilder) -> None:
    message = f"{_subject(snapshot)} is suspended."
    if plan.status.condition(RUNNING):
        _append(plan, _condition(snapshot, plan, RUNNING, message, cleared_by=SUSPENDED))
    _announce(plan, _condition(snapshot, plan, SUSPENDED, message), RESTARTING)


def mark_resumed(snapshot: Snapshot, plan: PlanBuilder) -> None:
    message = f"{_subject(snapshot)} is resumed."
    _announce(plan, _condition(snapshot, plan, SUSPENDED, message, cleared_by="Resumed"))
    if created := plan.status.condition(CREATED):
        _append(plan, created)


def mark_succeeded(snapshot: Snapshot, plan: PlanBuilder) -> None:
    long = bool(snapshot.roles) and snapshot.policy.namespace_in_conditions
    message = f"{_subject(snapshot, long)} {'' if long else 'is '}successfully completed."
    _finish(snapshot, plan, SUCCEEDED, message)


def mark_failed(snapshot: Snapshot, plan: PlanBuilder, why: str, failure: Failure) -> None:
    plan.add_failure(failure)
    _finish(snapshot, plan, FAILED, _because(snapshot, FAILED, why))


def reword(snapshot: Snapshot, plan: PlanBuilder, type_: str, why: str) -> None:
    """Give another cause in the Failed or Restarting condition, and in its unsent Event."""
    if not (old := plan.status.condition(type_)):
        return
    message = head(_because(snapshot, type_, why), MAX_MESSAGE_BYTES)
    new = structs.replace(old, message=message)
    plan.set_status(conditions=tuple(new if c is old else c for c in plan.status.conditions))
    plan.events = [
        structs.replace(event, message=message) if event.reason == old.reason else event
        for event in plan.events
    ]


def _because(snapshot: Snapshot, type_: str, why: str) -> str:
    return (
        f"{_subject(snapshot)} {'has failed' if type_ == FAILED else 'is restarting'} because {why}"
    )


def _finish(snapshot: Snapshot, plan: PlanBuilder, type_: str, message: str) -> None:
    ending = _condition(snapshot, plan, type_, message)
    conditions = tuple(
        structs.replace(c, status="False") if c.type in (RUNNING, RESTARTING) else c
        for c in plan.status.conditions
    )
    plan.set_status(conditions=conditions, completion_time=stamp(snapshot.now))
    plan.set_memory(quota_wait=None, retry_time=None)
    _announce(plan, ending)


def _subject(snapshot: Snapshot, with_namespace: bool = False) -> str:
    job = snapshot.job
    return f"{job.kind.name} {f'{job.namespace}/' if with_namespace else ''}{job.name}"


def _condition(
    snapshot: Snapshot, plan: PlanView, type_: str, message: str, cleared_by: str = ""
) -> Condition:
    status = "False" if cleared_by else "True"
    earlier, now = plan.status.condition(type_), stamp(snapshot.now)
    unchanged = earlier.last_transition_time if earlier and earlier.status == status else None
    # Flyte has no phase for a suspended job, and rightly takes one that is `Created` for queued.
    is_state = status == "True" and type_ not in (CREATED, SUSPENDED)
    later = [time + _SECOND for time in _times_held(plan, besides=type_) if is_state]
    return Condition(
        type=type_,
        status=status,
        reason=f"{snapshot.job.kind.name}{cleared_by or type_}",
        message=head(message, MAX_MESSAGE_BYTES),
        last_update_time=now,
        last_transition_time=max([unchanged or now, *later]),
    )


def _times_held(plan: PlanView, *, besides: str) -> list[datetime]:
    """Of the conditions that stay true beside this one. Running and Restarting never do."""
    passing = () if besides == CREATED else (RUNNING, RESTARTING)
    held = (c for c in _without(plan, besides, *passing) if c.status == "True")
    return [c.last_transition_time for c in held if c.last_transition_time]


def _without(plan: PlanView, *types: str) -> list[Condition]:
    return [c for c in plan.status.conditions if c.type not in types]


def _append(plan: PlanBuilder, condition: Condition, *displaced: str) -> None:
    plan.set_status(conditions=(*_without(plan, condition.type, *displaced), condition))


def _announce(plan: PlanBuilder, condition: Condition, *displaced: str) -> None:
    _append(plan, condition, *displaced)
    warning = condition.type in (RESTARTING, FAILED)
    plan.events.append(Event(condition.reason, condition.message, warning))
