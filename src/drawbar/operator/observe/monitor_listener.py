"""Keeps one tunnel open to a job's monitor, and wakes the job only when a plan could change."""

import asyncio
import contextlib
import logging
import math
import random
import time
from collections.abc import Coroutine, Sequence

from msgspec import structs

from drawbar.common.backoff import backoff
from drawbar.kube.client import Client
from drawbar.kube.errors import Forbidden, KubeError
from drawbar.model.job import Job
from drawbar.model.monitor import Report
from drawbar.model.monitor_link import Heard, Listening, is_news
from drawbar.model.pod import Pod
from drawbar.monitor_client.forwarded import Forwarded, ask, connected
from drawbar.monitor_client.session import ANSWER_SECONDS, Answer
from drawbar.operator.observe.job_cache import Wake, key_of, log_fields
from drawbar.operator.observe.large_jobs import outline
from drawbar.operator.observe.readings import PacedReadings, Turns

_TUNNELS_PER_SECOND = 40
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 300.0
_STEADY_SECONDS = 60.0  # a tunnel that lasted this long starts the back-off afresh
_REPORT_SECONDS = 0.5  # between two reports that are taken from one pod
_DIRECT_SECONDS = 20.0  # between two rounds of asking other pods

log = logging.getLogger(__name__)


class Tunnels:
    """What all jobs' listeners share."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.progress_turns = Turns()
        self._turn = asyncio.Lock()
        self._has_warned = False

    async def wait_for_turn(self) -> None:
        async with self._turn:
            await asyncio.sleep(1 / _TUNNELS_PER_SECOND)

    def log_failure(self, job: Job, error: Exception) -> None:
        is_first = isinstance(error, Forbidden) and not self._has_warned
        self._has_warned |= is_first
        message = "cannot reach the job's monitor, so no hang is named: %s"
        log.log(
            logging.WARNING if is_first else logging.DEBUG, message, error, extra=log_fields(job)
        )


class MonitorListener:
    def __init__(self, tunnels: Tunnels, wake: Wake) -> None:
        self._tunnels, self._wake = tunnels, wake
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._lead_uid = ""
        self._open: tuple[Forwarded[Answer], asyncio.Timeout] | None = None
        self._is_awaited = False  # a plan waits for an answer
        self._direct_time = -math.inf  # monotonic
        self.heard: Heard | None = None
        self.progress = PacedReadings(tunnels.progress_turns)

    def listen(self, job: Job, wanted: Listening | None) -> None:
        uid = wanted.lead.metadata.uid if wanted else ""
        job = outline(job)  # the tunnel outlasts this pass
        if uid != self._lead_uid:
            self.cancel()
            self._lead_uid, self.heard = uid, Heard(uid) if wanted else None
            if wanted:
                self._start("follow", job, self._follow(job, wanted.lead))
        if not (wanted and self.heard):
            return
        self._is_awaited |= wanted.wants_answer
        if wanted.wants_answer and self._open and self._open[1].when() is None:
            monitor, limit = self._open
            limit.reschedule(asyncio.get_running_loop().time() + ANSWER_SECONDS)
            self._start("ask", job, _ask_again(monitor))
        is_due = self.heard.direct is None or time.monotonic() - self._direct_time > _DIRECT_SECONDS
        if wanted.others and is_due and "direct" not in self._tasks:
            self._start("direct", job, self._ask_directly(job, wanted.others))

    def cancel(self) -> None:
        self._open, self._is_awaited = None, False
        self.progress.clear()
        while self._tasks:
            self._tasks.popitem()[1].cancel()

    def _start(self, name: str, job: Job, work: Coroutine[None, None, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            if self._tasks.get(name) is task:
                del self._tasks[name]
            if not task.cancelled() and (error := task.exception()):
                log.error("unexpected error in a tunnel", exc_info=error, extra=log_fields(job))
                self._set(job, Heard(self._lead_uid, is_lost=True))

        self._tasks[name] = asyncio.create_task(work)
        self._tasks[name].add_done_callback(ended)

    async def _follow(self, job: Job, lead: Pod) -> None:
        failures = 0
        while True:
            await self._tunnels.wait_for_turn()
            began = time.monotonic()
            try:
                await self._read_reports(job, lead)
            except (KubeError, TimeoutError) as error:
                self._tunnels.log_failure(job, error)
            self._open = None
            # Proxies close long connections, and one new try may make up for that.
            failures = 0 if time.monotonic() - began > _STEADY_SECONDS else failures + 1
            heard, now = (
                self.heard or Heard(self._lead_uid),
                time.time() + self._tunnels.client.clock_offset,
            )
            self._set(job, heard.after_loss(now, is_lost=failures > 0))
            pause = backoff(max(failures, 1), _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
            await asyncio.sleep(pause * random.uniform(0.8, 1))

    async def _read_reports(self, job: Job, lead: Pod) -> None:
        client = self._tunnels.client
        async with (
            asyncio.timeout(ANSWER_SECONDS) as limit,
            connected(client, job, lead, "watch") as monitor,
        ):
            while True:
                report = (await monitor.answer()).report
                limit.reschedule(None)
                self._open = monitor, limit
                direct = self.heard.direct if self.heard and report.missing else None
                direct = direct if report.stuck is not None else None
                self._set(
                    job, Heard(self._lead_uid, report, time.time() + client.clock_offset, direct)
                )
                await asyncio.sleep(_REPORT_SECONDS)

    async def _ask_directly(self, job: Job, pods: Sequence[Pod]) -> None:
        async def report_of(pod: Pod) -> Report | None:
            await self._tunnels.wait_for_turn()
            with contextlib.suppress(KubeError):
                return (await ask(self._tunnels.client, job, pod, "stacks")).report
            return None

        reports = tuple(filter(None, await asyncio.gather(*map(report_of, pods))))
        self._direct_time = time.monotonic()
        if self.heard and self.heard.report:
            self.heard = structs.replace(self.heard, direct=reports)
            self._wake(key_of(job))

    def _set(self, job: Job, heard: Heard) -> None:
        before, self.heard = self.heard, heard
        self.progress.take(heard, lambda: self._wake(key_of(job)))
        if self._is_awaited or is_news(before, heard):
            self._is_awaited = False
            self._wake(key_of(job))


async def _ask_again(monitor: Forwarded[Answer]) -> None:
    with contextlib.suppress(KubeError):  # the reading end reports it
        await monitor.ask_again()
