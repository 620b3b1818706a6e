"""A TrainJob's status, as the SDK and Kueue read it.

The SDK reports `Created` for a job with any non-final condition, even one that is False. So a
job that runs has none, and the conditions that the lifecycle uses are stored under `lifecycle`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import structs

from drawbar.apis.fields import COUNT, status_schema
from drawbar.apis.kubeflow_v1.reading import parse_status
from drawbar.apis.schema import ANY_OBJECT, INT64, STRING, list_of, record
from drawbar.apis.trainjob import stored_fields
from drawbar.frameworks.trainjob.setup import setup_of
from drawbar.frameworks.trainjob.terms import ROOT
from drawbar.model.index_ranges import read_runs
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.status import (
    FAILED,
    SUCCEEDED,
    SUSPENDED,
    Condition,
    Progress,
    ReplicaCounts,
    Status,
    stamp,
)

COMPLETE = "Complete"
_LIFECYCLE = "lifecycle"
_COUNTS = ("ready", "succeeded", "failed", "active", "suspended")


def schema() -> Manifest:
    usual = status_schema()
    conditions = usual["properties"]["conditions"]
    typed = record(**conditions["items"]["properties"], observedGeneration=INT64)
    fields = usual["properties"] | {
        "conditions": list_of(conditions["items"] | typed),
        _LIFECYCLE: conditions,
        "trainerStatus": stored_fields.TRAINER_STATUS,
        "state": STRING,
        "jobsStatus": list_of(record(name=STRING, **dict.fromkeys(_COUNTS, COUNT))),
    }
    return ANY_OBJECT | record(**fields)


def read(written: Any) -> Status:
    if not isinstance(written, dict):
        return Status()
    status = parse_status({**written, "conditions": written.get(_LIFECYCLE) or []})
    if status.is_finished or not written.get("conditions"):
        return status
    # A job that another controller has ended must stay so.
    for condition in parse_status({"conditions": written["conditions"]}).conditions:
        if condition.type in (COMPLETE, FAILED) and condition.status == "True":
            ending = structs.replace(condition, type=condition.type.replace(COMPLETE, SUCCEEDED))
            return structs.replace(status, conditions=(*status.conditions, ending))
    return status


def write(job: Job, status: Status) -> Manifest:
    written: Manifest = msgspec.to_builtins(status)
    written[_LIFECYCLE] = written.pop("conditions", ())
    written["state"] = status.state.replace(SUCCEEDED, COMPLETE)
    if shown := _condition(job, status):
        written["conditions"] = [shown]
    if status.progress:
        written["trainerStatus"] = _trainer_status(status.progress)
    if status.replica_statuses:
        counted = status.replica_statuses.items()
        entries = {role: _job_status(job, status, role, counts) for role, counts in counted}
        written["jobsStatus"] = [*entries.values(), *_without_pods(job, entries)]
    return written


def _trainer_status(progress: Progress) -> Manifest:
    whole = {
        "progressPercentage": progress.percent,
        "estimatedRemainingSeconds": progress.remaining_seconds,
    }
    fields = {
        "lastUpdatedTime": msgspec.to_builtins(stamp(progress.time.timestamp())),
        **({} if progress.in_epoch else whole),
        "metrics": [{"name": n, "value": value} for n, value in progress.metrics.items()] or None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _condition(job: Job, status: Status) -> Manifest | None:
    own = status.condition(status.state)
    if own is None or own.type not in (SUCCEEDED, FAILED, SUSPENDED):
        return None
    reasons = {SUCCEEDED: "AllJobsCompleted", SUSPENDED: SUSPENDED}
    shown = Condition(
        type=own.type.replace(SUCCEEDED, COMPLETE),
        status="True",
        reason=reasons.get(own.type) or _failure_reason(job, status),
        message=own.message,
        last_transition_time=own.last_transition_time,
    )
    written: Manifest = msgspec.to_builtins(shown)
    return written


def _failure_reason(job: Job, status: Status) -> str:
    if not status.failures:
        return "FailedJobs"
    failure = status.failures[-1].counted
    if failure.reason == "InvalidJob" and failure.message.startswith(ROOT):
        return "TrainingRuntimeNotSupported"
    is_late = failure.reason == "DeadlineExceeded" and not failure.pod
    if is_late or failure.reason in ("InvalidJob", "InvalidPod"):
        return failure.reason
    if not job.roles:
        return "FailedJobs"
    setup = setup_of(job)
    role = failure.pod.removeprefix(f"{job.name}-").rsplit("-", 2)[0]
    return setup.failure_reasons.get(role) or setup.failure_reasons[setup.trainer]


def _job_status(job: Job, status: Status, role: str, counts: ReplicaCounts) -> Manifest:
    """A role's entry in `jobsStatus`, which counts Jobs. The SDK needs every key."""
    size, memory = max(job.count(role), 1), status.memory
    stored = memory.roles.get(role) if memory else None
    per_job = job.naming.group_sizes.get(role, size)
    done = int(counts.succeeded >= size) * (size // per_job)
    if stored and per_job < size and not done:
        finished = Counter(r.number // per_job for r in read_runs(role, stored.succeeded))
        done = sum(pods == per_job for pods in finished.values())
    rest, is_suspended = size // per_job - done, status.holds(SUSPENDED)
    is_live = not (status.is_finished or is_suspended)
    is_first = job.roles and role not in setup_of(job).after
    has_started = memory and memory.attempt_time and (counts.active or is_first)
    is_ready = not (stored and stored.unready) and counts.active + counts.succeeded >= size
    # Kueue releases a suspended job's quota once none is active.
    is_active = has_started if is_live else is_suspended and counts.active
    return {
        "name": role,
        "ready": rest if is_live and is_ready else 0,
        "succeeded": done,
        "failed": int(status.holds(FAILED) and counts.failed > 0),
        "active": max(rest, int(is_suspended)) if is_active else 0,
        "suspended": rest if is_suspended else 0,
    }


def _without_pods(job: Job, entries: Mapping[str, Manifest]) -> Iterator[Manifest]:
    """Entries for roles with no pods, such as MPI's `node` when the launcher is the only node.

    They copy the trainer's, since Kueue evicts a job unless every role of its runtime is ready.
    """
    if job.roles and (trainer := entries.get(setup_of(job).trainer)):
        for name, jobs in setup_of(job).job_counts.items():
            if name not in entries:
                yield {"name": name, **{key: trainer[key] * jobs for key in _COUNTS}, "failed": 0}
