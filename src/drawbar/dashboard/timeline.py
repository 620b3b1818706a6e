"""What a job and each of its replicas did when, as far as that is recorded.

A pod's timestamps are lost when it is deleted, and the status keeps only each attempt's times and
the failures. So a lane lists the periods of its deleted pods, and the page fills them with a
lighter copy of the job's lane.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from drawbar.client.logs.merging import replica_name
from drawbar.common.text import printable
from drawbar.findings.failures import describe
from drawbar.lifecycle.state.replica_state import trainer_of
from drawbar.model.job import Job, Replica
from drawbar.model.pod import ContainerStatus, Pod
from drawbar.model.status import Failure, seconds_of
from drawbar.report.findings import last_change
from drawbar.report.replicas import ReplicaRow

_SAME_EXIT_SECONDS = 2


class Span(NamedTuple):
    phase: Literal["waiting", "starting", "running"]
    start: float
    end: float | None  # None while it goes on


class Mark(NamedTuple):
    """A failure."""

    time: float
    text: str


class Attempt(Struct, frozen=True):
    number: int
    start: float
    running: float | None
    end: float | None
    replicas: Mapping[str, int]


class Lane(Struct, frozen=True, kw_only=True):
    replica: str
    role: str
    number: int
    state: str
    node: str
    since: float | None  # when its present pod was made
    spans: list[Span]
    marks: list[Mark]
    gone: list[tuple[float, float]]  # when it had pods or containers that no longer exist


class Timeline(Struct, frozen=True):
    attempts: list[Attempt]
    spans: list[Span]  # of the job as a whole
    marks: list[Mark]
    lanes: list[Lane]


def build_timeline(job: Job, pods: Sequence[Pod], rows: Sequence[ReplicaRow]) -> Timeline:
    """Build the timeline. `rows` must come from the report on the same pods."""
    attempts = _attempts(job)
    by_name, states = {pod.name: pod for pod in pods}, {row.pod: row for row in rows}
    trainers = {role.name: role.container for role in job.roles}
    failures: dict[str, list[Failure]] = defaultdict(list)
    for failure in job.status.failures:
        failures[failure.pod].append(failure)
    spans, lanes = _without_negative(_job_spans(job, attempts)), []
    for replica in job.replicas():
        name = job.pod_name(replica)
        pod, row = by_name.get(name), states.get(name)
        trainer = trainer_of(pod, trainers[replica.role]) if pod else None
        marks = [_mark(failure) for failure in failures[name]]
        own = _without_negative(_pod_spans(pod, trainer)) if pod else []
        gone = list(_deleted_pod_periods(replica, pod, attempts, failures[name]))
        lanes.append(
            Lane(
                replica=replica_name(job, name),
                role=replica.role,
                number=replica.number,
                state=printable(row.state) if row else "",
                node=row.node if row else "",
                since=seconds_of(pod.metadata.creation_timestamp) if pod else None,
                spans=list(_cut_at_restarts(own, spans, attempts)),
                marks=[*marks, *_unrecorded_exit(trainer, row, marks)],
                gone=[*gone, *_unrecorded_runs(pod, trainer)],
            )
        )
    marks = [_mark(failure) for failure in job.status.failures]
    return Timeline(attempts, spans, marks, lanes)


def _seconds(time: datetime | None) -> float | None:
    return time.timestamp() if time else None


def _without_negative(spans: Iterator[Span]) -> list[Span]:
    return [span for span in spans if span.end is None or span.end >= span.start]


def _mark(failure: Failure) -> Mark:
    return Mark(failure.time.timestamp(), printable(describe(failure)))


def _attempts(job: Job) -> list[Attempt]:
    status, memory = job.status, job.status.memory
    attempts = [
        Attempt(
            past.attempt,
            past.start_time.timestamp(),
            _seconds(past.running_time),
            past.end_time.timestamp(),
            past.replicas,
        )
        for past in status.past_attempts
    ]
    if memory and memory.attempt_time:
        start, running = memory.attempt_time.timestamp(), _seconds(memory.running_time)
        end = None
        if status.is_finished:  # the completion time is rounded down to a second
            end = max(seconds_of(status.completion_time), running or start)
        sizes = {name: role.size for name, role in memory.roles.items()}
        attempts.append(Attempt(status.attempt or 0, start, running, end, sizes))
    return attempts


def _job_spans(job: Job, attempts: Sequence[Attempt]) -> Iterator[Span]:
    status = job.status
    if not attempts and not status.attempt and (status.memory or not status.state):
        if not status.is_finished:
            yield Span("waiting", job.created, None)
    elif attempts and attempts[0].number == 0:
        # A job that was taken over from another operator began before its first attempt.
        began = min(attempts[0].start, seconds_of(status.start_time, attempts[0].start))
        yield Span("waiting", job.created, began)
    for position, attempt in enumerate(attempts, 1):
        yield Span("starting", attempt.start, attempt.running or attempt.end)
        if attempt.running:
            yield Span("running", attempt.running, attempt.end)
        if attempt.end and position < len(attempts):
            yield Span("waiting", attempt.end, attempts[position].start)
        elif attempt.end and attempt.number != status.attempt:
            yield Span("waiting", attempt.end, _seconds(status.completion_time))


def _pod_spans(pod: Pod, trainer: ContainerStatus | None) -> Iterator[Span]:
    created, over = _seconds(pod.metadata.creation_timestamp), _end_of(pod)
    placed = pod.condition("PodScheduled")
    if created is None:
        return
    if not pod.spec.node_name:
        yield Span("waiting", created, over)
        return
    begun = seconds_of(placed.last_transition_time, created) if placed else created
    if begun > created:
        yield Span("waiting", created, begun)
    runs = list(_runs(trainer, over)) if trainer else []
    if not runs:
        yield Span("starting", begun, over)
    elif trainer and len(runs) > trainer.restart_count:  # otherwise the first run is not recorded
        yield Span("starting", begun, runs[0].start)
    yield from runs
    if runs and runs[0].end and len(runs) == 2:
        yield Span("waiting", runs[0].end, runs[1].start)
    elif runs and runs[0].end and trainer and trainer.state.waiting:
        yield Span("waiting", runs[0].end, over)


def _runs(trainer: ContainerStatus, over: float | None) -> Iterator[Span]:
    for ended in (trainer.last_state.terminated, trainer.state.terminated):
        # A container that could not be started has a start time in 1970.
        if ended and ended.finished_at and seconds_of(ended.started_at) > 0:
            yield Span("running", seconds_of(ended.started_at), ended.finished_at.timestamp())
    if trainer.state.running and trainer.state.running.started_at:
        yield Span("running", trainer.state.running.started_at.timestamp(), over)


def _cut_at_restarts(
    own: Sequence[Span], whole: Sequence[Span], attempts: Sequence[Attempt]
) -> Iterator[Span]:
    """A container runs on through a restart in place, while its program goes as the job does."""
    for span in own:
        end = span.end or math.inf
        cuts = (a.end for a, then in pairwise(attempts) if span.start < then.start < end)
        cut = next(cuts, None) if span.phase == "running" else None
        if cut is None or cut < span.start:
            yield span
            continue
        yield span._replace(end=cut)
        for each in (each for each in whole if cut <= each.start < end):
            yield each._replace(end=each.end if (each.end or math.inf) < end else span.end)


def _unrecorded_runs(
    pod: Pod | None, trainer: ContainerStatus | None
) -> Iterator[tuple[float, float]]:
    """The kubelet keeps the times of only two runs of a container that it restarts."""
    runs = list(_runs(trainer, None)) if trainer else []
    if pod and trainer and runs and len(runs) <= trainer.restart_count:
        yield seconds_of(pod.metadata.creation_timestamp), runs[0].start


def _end_of(pod: Pod) -> float | None:
    """When the pod ended or lost its node, or None if it has done neither."""
    return last_change(pod, default=0) if pod.has_ended else _seconds(pod.node_lost_time)


def _unrecorded_exit(
    trainer: ContainerStatus | None, row: ReplicaRow | None, marks: Sequence[Mark]
) -> Iterator[Mark]:
    """Mark an exit that the status lacks: it records a failure's cause, not the peers' exits."""
    ended = trainer.last_exit if trainer else None
    if ended and ended.exit_code and ended.finished_at and row and row.state != "Stopped":
        time = ended.finished_at.timestamp()
        if all(abs(mark.time - time) > _SAME_EXIT_SECONDS for mark in marks):
            yield Mark(time, f"{row.pod} exited with code {ended.exit_code}.")


def _deleted_pod_periods(
    replica: Replica, pod: Pod | None, attempts: Sequence[Attempt], failures: Sequence[Failure]
) -> Iterator[tuple[float, float]]:
    labels = pod.metadata.labels if pod else None
    made = seconds_of(pod.metadata.creation_timestamp) if pod else 0
    for attempt in attempts:
        if replica.number >= attempt.replicas.get(replica.role, 0):
            continue
        first = (labels.attempt or "0") if labels else ""
        is_here = first.isdecimal() and int(first[:9]) <= attempt.number  # it may span several
        if is_here and labels and (labels.replacement == "0" or made < attempt.start + 1):
            continue
        ends = [each.time.timestamp() for each in failures if each.attempt == attempt.number]
        if ends:
            yield attempt.start, ends[-1]
        elif attempt.end and not is_here:
            yield attempt.start, attempt.end
