"""What `drawbar wait` does, under a time-out that covers every request."""

import asyncio
import contextlib
import time

from drawbar.cli.display.follow import Screen, show_progress
from drawbar.cli.display.report import for_terminal
from drawbar.cli.errors import FAILED, stop
from drawbar.client.connection import Connection
from drawbar.client.inspection import inspect_job
from drawbar.client.jobs import find_job
from drawbar.model.job import Job
from drawbar.model.status import RUNNING, SUCCEEDED
from drawbar.report.job import Report, build_report
from drawbar.terminal.output import Terminal

TIMED_OUT = 124  # as timeout(1)
# Even the shortest --timeout leaves this long to a credential plugin, and to the first look-up.
LOG_IN_SECONDS = 10.0
LOOK_UP_SECONDS = 3.0
_LAST_LOOK_UP_SECONDS = 2.0


async def wait_for_job(
    connection: Connection, name: str, goal: str, seconds: float | None, timeout: str | None
) -> int:
    """Wait for the state `goal`, and return the exit status. `timeout` is `seconds` as typed."""
    now = asyncio.get_running_loop().time
    deadline = None if seconds is None else now() + seconds
    terminal, delay, has_timed_out = Terminal(), _DelayCause(connection), False

    def at_least(least_seconds: float) -> float | None:
        return None if deadline is None else max(deadline, now() + least_seconds)

    try:
        async with asyncio.timeout_at(at_least(LOG_IN_SECONDS)):
            await connection.client.log_in()
    except TimeoutError:
        stop("the credential plugin gave no answer in time; log in, and try again", TIMED_OUT)
    try:
        async with asyncio.timeout_at(at_least(LOOK_UP_SECONDS)):
            job = await find_job(connection, name)
    except TimeoutError:
        stop(f"{name} could not be looked up in {timeout}: {delay}", TIMED_OUT)
    try:
        async with asyncio.timeout_at(deadline):
            view = await show_progress(connection, job, Screen(terminal), until=goal)
        job = view.job
        if view.is_gone and not job.status.is_finished:
            terminal.note(f"{job.name} was deleted before it was {goal}.")
            return FAILED
    except TimeoutError:
        has_timed_out = True
    end, verdict = at_least(_LAST_LOOK_UP_SECONDS), f"{job.name} is not {goal} after {timeout}."
    if has_timed_out:
        try:
            async with asyncio.timeout_at(end):
                job = await find_job(connection, f"{job.kind.singular}/{job.name}")
        except TimeoutError:
            verdict = (
                f"{job.name} was not seen to be {goal} in {timeout}, and its state may be "
                f"out of date: {delay}."
            )
    status = job.status
    if has_reached(job, goal):
        result = 0
    else:
        result = TIMED_OUT if has_timed_out and not status.is_finished else FAILED
    if result == TIMED_OUT:
        terminal.note(verdict)
    text = for_terminal(await _report(connection, job, end))
    terminal.write(text.verdict() + (text.cause() if result else ""))
    return result


def has_reached(job: Job, goal: str) -> bool:
    return job.status.holds(goal) or (goal == RUNNING and job.status.holds(SUCCEEDED))


async def _report(connection: Connection, job: Job, deadline: float | None) -> Report:
    if not job.status.state:  # its Events may know why
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                return await inspect_job(connection, job)
    return build_report(job, (), time.time())


class _DelayCause:
    """Why a look-up is taking long, from the last answer for each resource."""

    def __init__(self, connection: Connection) -> None:
        self._cluster = connection.client.cluster
        self._codes: dict[str, int] = {}
        connection.client.after_request = self._record

    def _record(self, _verb: str, resource: str, code: int, _seconds: float) -> None:
        if code:
            self._codes[resource] = code

    def __str__(self) -> str:
        is_throttled = 429 in self._codes.values()
        what = "answers 429 (Too Many Requests)" if is_throttled else "has not answered"
        return f"the cluster at {self._cluster.server} ({self._cluster.origin}) {what}"
