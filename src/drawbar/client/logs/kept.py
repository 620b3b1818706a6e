"""The output of a job's earlier attempts, from the tails that the operator has kept."""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.logs.merging import LogLine, Output, Selection, is_selected, replica_name
from drawbar.common.text import listed
from drawbar.kube.errors import KubeError, NotFound
from drawbar.kube.log_lines import last_records
from drawbar.kube.resources import CONFIG_MAPS
from drawbar.model.job import Job
from drawbar.model.kept_logs import MAX_TAIL_BYTES, MAX_TAILS, Tail, config_map_name, tails_in
from drawbar.model.settings import Settings, read_settings


class NotKept(KubeError):
    pass


class KeptLog(NamedTuple):
    tail: Tail
    lines: list[LogLine]


async def kept_logs(connection: Connection, job: Job) -> list[KeptLog]:
    """All that is kept of the job's logs, the oldest first. Raises NotAllowed."""
    try:
        with connection.reading("get", "configmaps", job.namespace):
            body = await connection.client.get(CONFIG_MAPS, job.namespace, config_map_name(job))
    except NotFound:
        return []
    found = []
    for each in tails_in(msgspec.json.decode(body)):
        replica = replica_name(job, each.tail.pod)
        records = last_records(each.log, MAX_TAIL_BYTES)
        lines = [
            LogLine(r.time, replica, r.text.decode(errors="backslashreplace")) for r in records
        ]
        found += [KeptLog(each.tail, lines)] if lines else []
    return found


async def earlier_output(
    connection: Connection, job: Job, selection: Selection
) -> dict[int, list[LogLine]]:
    """All that is kept of the selected replicas, by attempt. Raises NotAllowed."""
    kept = _selected(job, await kept_logs(connection, job), selection)
    attempts = sorted({each.tail.attempt for each in kept})
    return {n: _merged((each for each in kept if each.tail.attempt == n), None) for n in attempts}


async def kept_output(
    connection: Connection, job: Job, selection: Selection, attempt: int | None
) -> Output:
    """What is kept of an attempt, or with None of the time before the last restart.

    Without a tail, it is the excerpt in the job's status. Raises NotKept if there is neither.
    """
    try:
        kept, refusal = await kept_logs(connection, job), ""
    except NotAllowed as error:
        kept, refusal = [], str(error)
    present = job.status.attempt or 0
    if attempt is not None and attempt > present:
        raise NotKept(f"--attempt: got {attempt}, but the last attempt of {job.name} is {present}")
    if attempt is None:
        attempt, chosen = _before_last_restart(job, kept, selection)
    else:
        chosen = _selected(job, (each for each in kept if each.tail.attempt == attempt), selection)
    if chosen:
        names = listed(list(dict.fromkeys(replica_name(job, each.tail.pod) for each in chosen)), 6)
        note = f"That is the end of the output of {names} in attempt {attempt}, as it was kept."
        return Output(_merged(chosen, selection.tail), [note])
    why = refusal or _why_not_kept(job, kept, attempt)
    if excerpts := _selected(job, _excerpts(job, attempt), selection):
        note = f"That is only the excerpt in the job's status: {why}."
        return Output(_merged(excerpts[-1:], selection.tail), [note])
    raise NotKept(why)


def _before_last_restart(
    job: Job, kept: Sequence[KeptLog], selection: Selection
) -> tuple[int, list[KeptLog]]:
    status, present = job.status, job.status.attempt or 0
    # Replicas that are restarted one by one stay in the same attempt.
    restarted = (each for each in kept if each.tail.attempt == present and not each.tail.is_last)
    if latest := {each.tail.pod: each for each in _selected(job, restarted, selection)}:
        return present, list(latest.values())
    if not (present or status.restarts):
        raise NotKept(
            f"{job.name} has not been restarted or suspended, so it has no earlier output"
        )
    earlier = (each for each in kept if each.tail.attempt == present - 1)
    return max(present - 1, 0), _selected(job, earlier, selection)


def _selected(job: Job, logs: Iterable[KeptLog], selection: Selection) -> list[KeptLog]:
    roles = {job.pod_name(replica): replica.role.lower() for replica in job.replicas()}
    return [
        each
        for each in logs
        if selection.container in (None, each.tail.container)
        and is_selected(selection, replica_name(job, each.tail.pod), roles.get(each.tail.pod, ""))
    ]


def _excerpts(job: Job, attempt: int) -> Iterable[KeptLog]:
    for failure in job.status.failures:
        if failure.attempt == attempt and failure.output.strip():
            time, replica = failure.time.timestamp(), replica_name(job, failure.pod)
            lines = [LogLine(time, replica, text) for text in failure.output.splitlines()]
            yield KeptLog(Tail(attempt, failure.pod, failure.container, ""), lines)


def _merged(logs: Iterable[KeptLog], tail: int | None) -> list[LogLine]:
    """Each log keeps its own order, in which stamps can be slightly out of order."""
    ends = (
        each.lines[max(len(each.lines) - tail, 0) if tail is not None else 0 :] for each in logs
    )
    return list(heapq.merge(*ends, key=lambda line: line.time))


def _why_not_kept(job: Job, kept: Sequence[KeptLog], attempt: int) -> str:
    if others := [each.tail for each in kept if each.tail.attempt == attempt]:
        names = (f"{replica_name(job, t.pod)} (container {t.container})" for t in others)
        return f"of attempt {attempt}, only the output of {listed(sorted(set(names)))} was kept"
    missing = f"the output of attempt {attempt} was not kept"
    if not read_settings(job.annotations, Settings())[0].keep_logs:
        return f'{missing}, as the job has drawbar/keep-logs: "false"'
    attempts = sorted({each.tail.attempt for each in kept})
    if len(kept) == MAX_TAILS and attempt < attempts[0]:
        return f"{missing} this long; the oldest that is kept is attempt {attempts[0]}"
    if attempts:
        missing += f" (there is that of attempt {listed(list(map(str, attempts)), MAX_TAILS)})"
    return (
        f"{missing}: its pods printed nothing or went too soon, the operator has "
        "--keep-logs=false, or the job has an Event LogsNotKept that says why"
    )
