"""What `drawbar logs` prints."""

import contextlib
import heapq
import shlex
import time
from collections import defaultdict
from collections.abc import AsyncGenerator

from drawbar.apis.registry import framework_of
from drawbar.cli.display.follow import Screen, show_live
from drawbar.cli.errors import stop
from drawbar.client.connection import Connection
from drawbar.client.jobs import find_job
from drawbar.client.logs.kept import NotKept, kept_output
from drawbar.client.logs.merging import LogLine, Output, Selection, read_logs
from drawbar.lifecycle.objects.log_dir import log_folder
from drawbar.model.job import Job
from drawbar.model.runs import marked_attempt
from drawbar.model.settings import Settings, read_settings
from drawbar.model.status import FAILED, SUSPENDED
from drawbar.report.job import build_report
from drawbar.terminal.output import Terminal


async def show_logs(
    connection: Connection,
    name: str,
    words: list[str],
    container: str | None,
    tail: int | None,
    *,
    follow: bool,
) -> None:
    job = await find_job(connection, name)
    chosen = replica_words(job, words)
    selection, screen = Selection(chosen, container, tail), Screen(Terminal())
    if follow:
        view = await show_live(connection, job, selection, screen, needs_logs=True)
        is_cut_off = not view.job.status.is_finished
        verdict = build_report(view.job, (), time.time()).verdict
        screen.note(f"{job.name} was deleted." if is_cut_off else f"{verdict}.")
    elif not await screen.show(job, selection, read_logs(connection, job, selection)):
        await _show_without_pods(connection, job, selection, screen)


async def _show_without_pods(
    connection: Connection, job: Job, selection: Selection, screen: Screen
) -> None:
    """A job that is suspended or has failed will print no more, so show what it printed last."""
    status = job.status
    last = (status.attempt or 0) - status.holds(SUSPENDED)
    if last >= 0 and selection.tail != 0 and (status.holds(SUSPENDED) or status.holds(FAILED)):
        with contextlib.suppress(NotKept):
            await screen.show(job, selection, _kept(connection, job, selection, last))
            return
    verdict = build_report(job, (), time.time()).verdict
    why = connection.suggest(f"why {job.name}")
    screen.note(f"There is no output to show. {verdict}; see {why}.")
    if status.restarts and not status.is_finished:
        previous = connection.suggest(f"logs {job.name} --previous")
        screen.note(f"For the output before the restart, see {previous}.")


async def show_attempt(
    connection: Connection,
    name: str,
    words: list[str],
    container: str | None,
    tail: int | None,
    *,
    attempt: int | None,
) -> None:
    """Show one attempt, or with None what came before the last restart."""
    job = await find_job(connection, name)
    selection, screen = Selection(replica_words(job, words), container, tail), Screen(Terminal())
    is_present = attempt == (job.status.attempt or 0)
    if is_present and job.status.memory and not job.status.memory.attempt_time:
        lacks = "no pods" if job.status.memory.generation is None else "not started"
        screen.note(f"Attempt {attempt} has {lacks} yet.")  # any output is of an earlier one
    elif not is_present:
        await screen.show(job, selection, _kept(connection, job, selection, attempt))
    elif not await screen.show(job, selection, _present(connection, job, selection)):
        await _show_without_pods(connection, job, selection, screen)


async def _present(
    connection: Connection, job: Job, selection: Selection
) -> AsyncGenerator[Output, None]:
    """The pods' logs, without what earlier attempts printed in the same pods."""
    attempt = job.status.attempt or 0
    is_shared = job.status.generation_of(attempt) < attempt
    lines: defaultdict[str, list[LogLine]] = defaultdict(list)
    async with contextlib.aclosing(read_logs(connection, job, selection)) as outputs:
        async for output in outputs:
            for line in output.lines if is_shared else ():
                if marked_attempt(line.text) is None:
                    lines[line.replica].append(line)
                else:
                    lines[line.replica].clear()
            yield Output([], output.notes) if is_shared else output
    if is_shared:
        yield Output(list(heapq.merge(*lines.values(), key=lambda line: line.time)))


async def _kept(
    connection: Connection, job: Job, selection: Selection, attempt: int | None
) -> AsyncGenerator[Output, None]:
    try:
        output = await kept_output(connection, job, selection, attempt)
    except NotKept as error:
        raise NotKept(". ".join([str(error), *_whole_output(connection, job)])) from None
    yield Output(output.lines, [*output.notes, *_whole_output(connection, job)])


def _whole_output(connection: Connection, job: Job) -> list[str]:
    settings = read_settings(job.annotations, Settings())[0]
    folders = filter(None, (log_folder(job, role, settings) for role in job.roles))
    copies = (connection.suggest(f"cp {shlex.quote(f'{job.name}:{f}')} logs") for f in folders)
    return [f"For every attempt's whole output, use {copy}." for copy in copies][:1]


def replica_words(job: Job, words: list[str]) -> list[str]:
    """Turn the values of `--replica`, which may be pod names or ranks, into roles and replicas."""
    pods = [job.pod_name(replica) for replica in framework_of(job).ranked_replicas(job)]
    by_rank = {str(rank): pod for rank, pod in enumerate(pods)}
    for word in (word for word in words if word.isdecimal() and word not in by_rank):
        remedy = (
            f"its nodes have the ranks 0 to {len(pods) - 1}, and each runs one process or more"
            if pods
            else "name a role or a replica, or leave the flag out"
        )
        stop(f"--replica: {job.name} has no node of rank {word}; {remedy}")
    return [by_rank.get(word, word).removeprefix(f"{job.name}-") for word in words if word]
