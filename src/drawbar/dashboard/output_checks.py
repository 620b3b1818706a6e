"""Finds, for the list, the running jobs that only their output shows to be stuck."""

import asyncio
import time
from collections.abc import Iterable

from drawbar.client.connection import Connection
from drawbar.client.pods import pods_of, read_output
from drawbar.findings.catalogue import Reason
from drawbar.kube.errors import KubeError
from drawbar.model.job import Job
from drawbar.model.status import RUNNING, Finding
from drawbar.report.job import Report, build_report

FROM_OUTPUT = (Reason.TracebackWithoutExit.name, Reason.WaitingForName.name, Reason.Silent.name)
_REQUESTS_PER_SECOND = 5
_AGAIN_SECONDS = 30


class OutputChecks:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._times: dict[str, float] = {}  # of each job's last check, by UID
        self._found: dict[str, tuple[int | None, Finding]] = {}  # and in which attempt

    def finding(self, job: Job) -> Finding | None:
        attempt, found = self._found.get(job.uid, (None, None))
        return found if attempt == job.status.attempt and job.status.state == RUNNING else None

    def note(self, job: Job, report: Report) -> None:
        """Take a report that was made with the job's output."""
        self._times[job.uid] = time.monotonic()
        self._found.pop(job.uid, None)
        if found := next((f for f in report.findings if f.reason in FROM_OUTPUT), None):
            self._found[job.uid] = job.status.attempt, found

    async def check_next(self, jobs: Iterable[Job]) -> None:
        """Check the job that has waited longest, and pause for as long as its requests cost."""
        running = {job.uid: job for job in jobs if job.status.state == RUNNING}
        self._times = {uid: self._times.get(uid, -_AGAIN_SECONDS) for uid in running}
        self._found = {uid: found for uid, found in self._found.items() if uid in running}
        uid = min(self._times, key=self._times.__getitem__, default="")
        if not uid or time.monotonic() - self._times[uid] < _AGAIN_SECONDS:
            await asyncio.sleep(1)
            return
        job, self._times[uid] = running[uid], time.monotonic()
        connection = self._connection.within(job.namespace)
        try:
            pods = await pods_of(connection, job)
        except KubeError:  # the list says so if the cluster is away, or pods may not be read
            await asyncio.sleep(1)
            return
        output = await read_output(connection, job, pods)
        now = time.time() + connection.client.clock_offset
        self.note(job, build_report(job, pods, now, output.found))
        await asyncio.sleep((1 + len(pods)) / _REQUESTS_PER_SECOND)
