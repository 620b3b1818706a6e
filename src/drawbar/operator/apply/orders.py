"""Takes the orders of a restart in place to a job's monitors, and brings their answers back.

It has its own tunnel to the lead, which no large report can hold up. Other pods are reached
directly only during a restart, and only while the lead cannot pass an order on.
"""

import asyncio
import logging
import time

from msgspec import structs

from drawbar.common.backoff import backoff
from drawbar.kube.errors import Forbidden, KubeError
from drawbar.model.job import Job
from drawbar.model.pod import Pod
from drawbar.model.runs import Answer, Answers, Orders, Runs
from drawbar.monitor_client.forwarded import Forwarded, opened
from drawbar.monitor_client.session import ANSWER_SECONDS, REPEAT_SECONDS, OrderSession
from drawbar.operator.observe.job_cache import Wake, key_of, log_fields
from drawbar.operator.observe.large_jobs import outline
from drawbar.operator.observe.monitor_listener import Tunnels

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 10.0  # well within a supervisor's wait
_FORBIDDEN_RETRY_SECONDS = 300.0
_STEADY_SECONDS = 60.0  # a tunnel that lasted this long starts the back-off afresh
_ANSWER_PAUSE_SECONDS = 0.02  # between two answers that are taken from one pod

log = logging.getLogger(__name__)


class OrderSender:
    def __init__(self, tunnels: Tunnels, wake: Wake) -> None:
        self._tunnels, self._wake = tunnels, wake
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by pod UID
        self._changed = asyncio.Event()  # replaced each time that it is set
        self._by_pod: dict[str, Answer] = {}
        self._sent: Answers | None = None

    @property
    def answers(self) -> Answers | None:
        return self._sent and structs.replace(self._sent, by_pod=dict(self._by_pod))

    def send(self, job: Job, orders: Orders | None) -> None:
        """Call this only once the status from which the orders follow is stored."""
        wanted = {pod.metadata.uid: pod for pod in orders.pods} if orders else {}
        for uid in self._tasks.keys() - wanted.keys():
            self._tasks.pop(uid).cancel()
            self._by_pod.pop(uid, None)
        if not orders:
            self._sent = None
            return
        if not self._sent or self._sent.order != orders.order:
            self._sent = Answers(orders.order, self._now())
            self._changed.set()
            self._changed = asyncio.Event()
        job = outline(job)  # the tunnel outlasts this pass
        for uid, pod in wanted.items():
            if uid not in self._tasks:
                self._tasks[uid] = asyncio.create_task(self._follow(job, pod))

    def cancel(self) -> None:
        while self._tasks:
            self._tasks.popitem()[1].cancel()

    def _now(self) -> float:
        return time.time() + self._tunnels.client.clock_offset

    async def _follow(self, job: Job, pod: Pod) -> None:
        failures = 0
        while True:
            await self._tunnels.wait_for_turn()
            began, least = time.monotonic(), 0.0
            try:
                await self._converse(job, pod)
            except (KubeError, TimeoutError) as error:
                self._tunnels.log_failure(job, error)
                least = _FORBIDDEN_RETRY_SECONDS if isinstance(error, Forbidden) else 0
            except Exception:
                log.exception("unexpected error in a tunnel", extra=log_fields(job))
            failures = 1 if time.monotonic() - began > _STEADY_SECONDS else failures + 1
            pause = backoff(failures, _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
            await asyncio.sleep(max(pause, least))

    async def _converse(self, job: Job, pod: Pod) -> None:
        session = OrderSession(job)
        async with (
            asyncio.timeout(ANSWER_SECONDS) as limit,
            opened(self._tunnels.client, job, pod, session) as monitor,
        ):
            repeating = asyncio.create_task(self._repeat(session, monitor))
            try:
                while True:
                    answer = Answer(await monitor.answer(), self._now())
                    limit.reschedule(asyncio.get_running_loop().time() + ANSWER_SECONDS)
                    before = self._by_pod.get(pod.metadata.uid)
                    if not (before and before.says_the_same(answer)):
                        self._by_pod[pod.metadata.uid] = answer
                        self._wake(key_of(job))
                    await asyncio.sleep(_ANSWER_PAUSE_SECONDS)
            finally:
                repeating.cancel()

    async def _repeat(self, session: OrderSession, monitor: Forwarded[Runs]) -> None:
        """Send each new order at once. A repeat renews the pods' wait, and tests the tunnel."""
        while self._sent:
            changed = self._changed
            session.give(self._sent.order)
            try:
                await monitor.send()
                await asyncio.wait_for(changed.wait(), REPEAT_SECONDS)
            except TimeoutError:
                continue
            except KubeError:
                return  # the reading end reports it
