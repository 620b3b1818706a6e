"""What `drawbar wait` does for several jobs: one watch for each kind, however many there are."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from drawbar.cli.choose_jobs import choose_jobs
from drawbar.cli.display.progress import OPERATOR_SECONDS
from drawbar.cli.display.report import for_terminal
from drawbar.cli.errors import FAILED, stop
from drawbar.cli.wait_for_job import LOG_IN_SECONDS, TIMED_OUT, has_reached
from drawbar.client.connection import Connection
from drawbar.client.watching import JobView, watch_several
from drawbar.common.text import counted, listed
from drawbar.model.job import Job
from drawbar.report.job import build_report
from drawbar.terminal.output import Terminal


async def wait_for_jobs(
    connection: Connection,
    names: Sequence[str],
    selector: str | None,
    goal: str,
    seconds: float | None,
    timeout: str | None,
) -> int:
    """Wait until each job has reached `goal` or never can, and return the exit status."""
    began, terminal = asyncio.get_running_loop().time(), Terminal()
    try:
        async with asyncio.timeout(None if seconds is None else max(seconds, LOG_IN_SECONDS)):
            jobs = await choose_jobs(connection, names, selector)
    except TimeoutError:
        stop(f"the jobs could not be looked up in {timeout}; check the connection", TIMED_OUT)
    waiting = _Waiting(jobs, goal, terminal)
    waiting.see([JobView(job) for job in jobs])
    if waiting.left:
        terminal.note(f"Waiting for {listed([job.name for job in waiting.left.values()], 5)}.")
        watch = watch_several(connection, list(waiting.left.values()))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(None if seconds is None else began + seconds):
                async with contextlib.aclosing(watch):
                    while waiting.left:
                        waiting.see(await anext(watch))
    for job in waiting.left.values():
        terminal.write(_summary(job, has_cause=True))
    if len(jobs) > 1 or waiting.left:
        reached = len(jobs) - len(waiting.left) - waiting.missed
        late = f" {len(waiting.left)} had not after {timeout}." if waiting.left else ""
        terminal.note(f"{reached} of {counted(len(jobs), 'job')} reached {goal}.{late}")
    return TIMED_OUT if waiting.left else FAILED if waiting.missed else 0


class _Waiting:
    """Prints each job's verdict as its wait ends, and meanwhile notes what holds it up."""

    def __init__(self, jobs: Sequence[Job], goal: str, terminal: Terminal) -> None:
        self.left = {job.uid: job for job in jobs}
        self.missed = 0
        self._goal, self._terminal, self._began = goal, terminal, time.time()
        self._noted: set[tuple[str, str]] = set()
        self._stale = ""

    def see(self, views: Sequence[JobView]) -> None:
        terminal = self._terminal
        for view in (view for view in views if view.job.uid in self.left):
            job = self.left[view.job.uid] = view.job
            if view.stale and not self._stale:
                terminal.note(f"Still trying: {view.stale}")
            self._stale = view.stale
            is_reached = has_reached(job, self._goal)
            if is_reached or job.status.is_finished:
                terminal.write(_summary(job, has_cause=not is_reached))
            elif view.is_gone:
                terminal.note(f"{job.name} was deleted before it was {self._goal}.")
            else:
                self._note_delay(job)
                continue
            self.missed += not is_reached
            del self.left[job.uid]

    def _note_delay(self, job: Job) -> None:
        status, now = job.status, time.time()
        key = job.uid, status.reason if status.state else "no operator"
        if key not in self._noted and (status.state or now - self._began > OPERATOR_SECONDS):
            self._noted.add(key)
            if (report := build_report(job, (), now)).cause:
                self._terminal.note(f"{job.name}: {report.cause}")


def _summary(job: Job, *, has_cause: bool) -> str:
    text = for_terminal(build_report(job, (), time.time()))
    return text.verdict() + (text.cause() if has_cause else "")
