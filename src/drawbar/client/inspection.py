"""Gathers the evidence for the report on a job. What cannot be read is said, and stops nothing."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.jobs import resource_of
from drawbar.client.logs.kept import kept_logs
from drawbar.client.pods import Gathered, pods_of, read_events, read_output
from drawbar.common.text import listed
from drawbar.findings.catalogue import Reason
from drawbar.findings.collector import new_finding, sentence
from drawbar.findings.remedies import Context
from drawbar.kube.errors import Forbidden, KubeError
from drawbar.kube.events import latest_event
from drawbar.kube.wire import read_metadata
from drawbar.model.code import config_map_of
from drawbar.model.job import Job
from drawbar.model.labels import GATE_CONTAINER
from drawbar.model.pod import Pod
from drawbar.model.status import FAILED, Finding
from drawbar.report.job import Report, build_report
from drawbar.report.kept_logs import KeptLogRow, kept_log_row
from drawbar.report.replicas import ReplicaRow

_MOST_EVENTS = 24  # the API server reads all of a namespace's Events for each request
_EVENTS_SECONDS = 12


async def inspect_job(connection: Connection, job: Job) -> Report:
    try:
        pods, unread = await pods_of(connection, job), []
    except NotAllowed as error:
        pods, unread = [], [f"Cannot read the pods: {error}"]
    named = {name for finding in job.status.findings for name in finding.pods}
    pods.sort(key=lambda pod: (pod.name not in named, len(pod.name), pod.name))
    events, output, refused, kept = await asyncio.gather(
        read_events(connection, list(filter(_is_starting, pods))[:_MOST_EVENTS]),
        read_output(connection, job, pods),
        _refused_status(connection, job),
        _kept_logs(connection, job, pods),
    )
    refusal = refused.found.get(job.name)
    now = time.time() + connection.client.clock_offset
    context = _context(connection, job)
    report = build_report(job, pods, now, output.found, events.found, refusal, context)
    unread += (*_gaps("output", output.missed), *_gaps("events", events.missed or refused.missed))
    rows = _with_absent(job, report.replicas)
    unread += _gaps("kept logs", kept.missed)
    report = structs.replace(report, replicas=rows, unread=tuple(unread))
    return _with_kept_logs(report, kept.found.get(job.name, ()))


async def _kept_logs(
    connection: Connection, job: Job, pods: Sequence[Pod]
) -> Gathered[tuple[KeptLogRow, ...]]:
    """By the job's name."""
    status = job.status
    if not (status.attempt or status.restarts or (status.holds(FAILED) and len(pods) < job.size)):
        return Gathered()
    try:
        logs = await kept_logs(connection, job)
    except KubeError as error:
        return Gathered(missed={job.name: str(error)})
    rows = []
    for tail, lines in logs:
        is_present = tail.attempt == (status.attempt or 0) and not tail.is_last
        which = "--previous" if is_present else f"--attempt {tail.attempt}"
        command = connection.suggest(f"logs {job.name} {which}")
        rows.append(kept_log_row(tail, [line.text for line in lines], command))
    return Gathered({job.name: tuple(rows)})


def _with_kept_logs(report: Report, kept: tuple[KeptLogRow, ...]) -> Report:
    """They also give the last lines of a culprit that was stopped from outside, and is gone."""
    last_lines = report.last_lines
    if report.failures and not last_lines:
        wanted = report.failures[-1].attempt, report.culprit
        last_lines = next((k.last_lines for k in kept[::-1] if (k.attempt, k.pod) == wanted), ())
    return structs.replace(report, kept_logs=kept, last_lines=last_lines)


async def _refused_status(connection: Connection, job: Job) -> Gathered[Finding]:
    """By the job's name. The operator's Event names the version that it could not write."""
    client, reason = connection.client, Reason.StatusRefused
    if job.status.is_finished:
        return Gathered()
    try:
        async with asyncio.timeout(_EVENTS_SECONDS):
            event = await latest_event(client, job.namespace, job.uid, reason=reason.name)
            if not event or event.type != "Warning":
                return Gathered()
            resource = resource_of(job.kind)
            stored = await client.get(resource, job.namespace, job.name, metadata_only=True)
    except Forbidden:
        why = str(connection.not_allowed("list", "events", job.namespace))
        return Gathered(missed={job.name: why})
    except (KubeError, TimeoutError) as error:
        return Gathered(missed={job.name: str(error) or "no answer came in time"})
    if read_metadata(stored).resource_version != event.involved_object.resource_version:
        return Gathered()
    return Gathered({job.name: new_finding(reason, sentence(event.message))})


def _is_starting(pod: Pod) -> bool:
    gate = pod.container(GATE_CONTAINER)
    is_at_gate = gate and gate.state.running
    return pod.status.phase == "Pending" and not (pod.is_terminating or is_at_gate)


def _with_absent(job: Job, rows: Sequence[ReplicaRow]) -> tuple[ReplicaRow, ...]:
    """A replica that alone has no pod would be easy to overlook."""
    if not rows:
        return ()
    present = {row.pod: row for row in rows}
    names = {job.pod_name(replica): replica.role for replica in job.replicas()}
    wanted = [
        present.pop(name, ReplicaRow(pod=name, role=role, state="NoPod"))
        for name, role in names.items()
    ]
    return (*wanted, *present.values())


def _context(connection: Connection, job: Job) -> Context:
    """Give remedies what makes their commands ready to run."""
    return Context(
        audience="script" if config_map_of(job) else "cluster",
        namespace=job.namespace,
        cluster_flags=connection.within(job.namespace).flag_words()[2:],  # -n comes first
        resume_command=connection.suggest(f"resume {job.name}"),
    )


def _gaps(what: str, missed: Mapping[str, str]) -> Iterator[str]:
    if missed:
        names = sorted(missed, key=lambda name: (len(name), name))
        yield f"Cannot read the {what} of {listed(names)}: {missed[names[0]]}"
