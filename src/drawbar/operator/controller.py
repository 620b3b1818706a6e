"""Runs each pass over a job: observe, plan, write the status, and only then act.

Nothing here decides anything about a job. What is kept between passes only saves requests, so an
operator that starts without it reaches the same result.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable

from msgspec import Struct, structs

from drawbar.kube.client import Client
from drawbar.kube.errors import Conflict, KubeError, NotFound, WriteRefused
from drawbar.kube.queue import WorkQueue
from drawbar.lifecycle.actions import Plan
from drawbar.lifecycle.reconcile import plan, report_fault
from drawbar.model.job import Job
from drawbar.model.observed import Namespace, Observed
from drawbar.model.status import RUNNING
from drawbar.operator.apply.events import Events, PodEventBatcher
from drawbar.operator.apply.executor import Executor
from drawbar.operator.apply.kept_logs import LogKeeper, TailWriter
from drawbar.operator.apply.orders import OrderSender
from drawbar.operator.apply.status_writer import StatusWriter
from drawbar.operator.apply.take_over import take_over
from drawbar.operator.apply.throttle import WriteThrottle
from drawbar.operator.apply.writes import Writer
from drawbar.operator.observe.crd_ownership import RECHECK_SECONDS
from drawbar.operator.observe.job_cache import (
    JobKey,
    StoredJob,
    describe_error,
    key_of,
    log_fields,
)
from drawbar.operator.observe.kueue import ensure_jobset_crd
from drawbar.operator.observe.large_jobs import NoRoom
from drawbar.operator.observe.log_poller import LogPoller
from drawbar.operator.observe.log_tails import Excerpts, TailReader
from drawbar.operator.observe.monitor_listener import MonitorListener, Tunnels
from drawbar.operator.observe.pollers import EventPoller, PodReader
from drawbar.operator.observe.probe_events import ProbeEvents
from drawbar.operator.observe.reads import Fetcher
from drawbar.operator.observe.watches import Watches
from drawbar.operator.options import Options
from drawbar.operator.telemetry.gauges import Gauges
from drawbar.operator.telemetry.goodput import GoodputCounters
from drawbar.operator.telemetry.health import Liveness
from drawbar.operator.telemetry.metrics import Metrics

_WORKERS = 512  # most of them only wait, for a response or for the throttle
# After a change, a job waits this many times as long as its last plan took. That is nothing for
# a small job, and keeps a huge one whose pods all change at once to a fifth of the processor.
_COOLDOWN_FACTOR = 4
_MAX_COOLDOWN_SECONDS = 2.0
_WATCH_DOWN_RETRY_SECONDS = 1.0
_NO_ROOM_SECONDS = 0.1, 1.0
_SHUTDOWN_SECONDS = 8.0  # inside a pod's usual grace period

log = logging.getLogger(__name__)


class _JobState(Struct, kw_only=True):
    """What is kept for one job between passes."""

    status_writer: StatusWriter
    executor: Executor
    event_batcher: PodEventBatcher
    event_poller: EventPoller
    probe_events: ProbeEvents
    log_poller: LogPoller
    listener: MonitorListener
    order_sender: OrderSender
    fetcher: Fetcher
    excerpts: Excerpts
    log_keeper: LogKeeper
    # The spec and attempt for which the refusals and the ConfigMaps' keys hold.
    revision: tuple[bytes, int] | None = None
    not_before: float = 0.0  # the earliest monotonic time at which a change starts a pass
    last_error: str = ""  # kept so that it is logged once

    def close(self) -> None:
        self.executor.cancel()
        self.event_poller.cancel()
        self.probe_events.cancel()
        self.log_poller.cancel()
        self.log_keeper.cancel()
        self.listener.cancel()
        self.order_sender.cancel()


class Controller:
    def __init__(
        self,
        client: Client,
        options: Options,
        metrics: Metrics,
        liveness: Liveness,
        plan: Callable[..., Plan] = plan,
    ) -> None:
        self._client, self._options, self._site = client, options, options.site
        self._metrics, self._liveness, self._plan = metrics, liveness, plan
        self._states: dict[JobKey, _JobState] = {}
        self.queue: WorkQueue[JobKey] = WorkQueue(longest_backoff=15)
        self._watches = Watches(client, options, wake=self._wake, on_gone=self._forget)
        self._jobs, self._children = self._watches.jobs, self._watches.children
        self._writer = Writer(client, self._jobs, self._children)
        self._throttle = WriteThrottle(self._wake)
        self._events = Events(client, self._throttle)
        self._reader = PodReader(client)
        self._tails, self._tail_writer = TailReader(client), TailWriter(client)
        self._tunnels = Tunnels(client)
        self._is_watching = self._is_serving = False
        metrics.registry.register(Gauges(self._jobs, self._watches.caches, self.queue))
        self._goodput = GoodputCounters(lambda: (each.job for each in self._jobs.all()), self._now)
        metrics.registry.register(self._goodput)

    def why_stuck(self) -> str | None:
        caches = self._watches.caches if self._is_watching else ()
        return self._liveness.why_stuck(caches, self.queue)

    def why_not_ready(self) -> str | None:
        if error := self._watches.pods.error:
            return str(error)
        return None if self._is_serving else "not serving yet"

    async def run(self) -> None:
        """Serve until cancelled. Then finish the running passes, and write deferred statuses."""
        work = [self._events.run(), *(cache.run() for cache in self._watches.caches)]
        work.append(self._watches.runtimes.create_shipped())
        work.append(ensure_jobset_crd(self._client, self._options, self._watches.workloads))
        background = [asyncio.create_task(each) for each in work]
        serving = asyncio.create_task(self._serve())
        try:
            await asyncio.sleep(0)  # the watches start their clocks
            self._is_watching = True
            ended, _ = await asyncio.wait([serving, *background], return_when="FIRST_COMPLETED")
            ended.pop().result()  # a task ends only by crashing, which must stop the operator
        finally:
            serving.cancel()
            await asyncio.wait([serving])
            for task in background:
                task.cancel()
            for state in self._states.values():
                state.close()
            await asyncio.wait(background)

    async def _serve(self) -> None:
        # Without its pods, a running job would seem to have lost them. Any other child that is
        # not cached yet is found when creating it fails.
        await self._watches.pods.wait_synced()
        await self._watches.settle()
        kinds = [name for name, cache in self._jobs.caches.items() if cache.synced]
        log.info("serving", extra={"kinds": ",".join(kinds) or "none yet"})
        self._is_serving = True
        self._goodput.start()
        for stored in sorted(self._jobs.all(), key=_is_running_or_finished):
            self.queue.add(key_of(stored.job))
        workers = asyncio.create_task(self.queue.run(self._reconcile, _WORKERS))
        try:
            await asyncio.shield(workers)
        finally:
            self._is_serving = False
            self.queue.close()
            try:
                async with asyncio.timeout(_SHUTDOWN_SECONDS):
                    await workers
                    await asyncio.gather(*map(self._flush, list(self._states)))
                    await self._events.drain()
            except TimeoutError:
                log.warning("stopping with writes in flight; the next operator will redo them")

    async def _flush(self, key: JobKey) -> None:
        if (stored := self._jobs.get(key)) and (state := self._states.get(key)):
            state.event_batcher.flush(stored.job, pending=[])
            with contextlib.suppress(KubeError, NoRoom):  # the next operator works it out again
                if state.status_writer.flush_time:
                    async with self._jobs.whole(key) as whole:
                        await state.status_writer.flush(whole or stored)
            await state.log_keeper.finish()

    def _now(self) -> float:
        """The time by the API server's clock, which set the timestamps that a plan reads."""
        return time.time() + self._client.clock_offset

    def _wake(self, key: JobKey) -> None:
        state = self._states.get(key)
        cooldown = state.not_before - time.monotonic() if state else 0
        if cooldown > 0.002:
            self.queue.add_after(key, cooldown)
        elif self._is_serving and self._jobs.get(key):
            self.queue.add(key)

    def _forget(self, job: Job) -> None:
        log.info("the job is deleted", extra=log_fields(job))
        if not job.policy.managed_elsewhere:
            self._metrics.count_deletion(job.kind, job.namespace)
        self._goodput.forget(job)
        self.queue.forget(key_of(job))
        self._children.forget_histories(key_of(job))
        if state := self._states.pop(key_of(job), None):
            state.close()

    def _new_state(self) -> _JobState:
        batcher = PodEventBatcher(self._events)
        return _JobState(
            status_writer=StatusWriter(self._writer, self._events, self._metrics, self._throttle),
            executor=Executor(
                self._writer, self._children, self._throttle, wake=self._wake, on_done=batcher.note
            ),
            event_batcher=batcher,
            event_poller=EventPoller(self._reader, self._wake),
            probe_events=ProbeEvents(self._reader, self._wake),
            log_poller=LogPoller(self._reader, self._wake, self._site.defaults),
            listener=MonitorListener(self._tunnels, self._wake),
            order_sender=OrderSender(self._tunnels, self._wake),
            fetcher=Fetcher(self._client, self._watches.pods, self._writer.recover_pod),
            excerpts=Excerpts(self._tails),
            log_keeper=LogKeeper(self._tails, self._tail_writer, self._events),
        )

    async def _reconcile(self, key: JobKey) -> None:
        if not (stored := self._jobs.get(key)):
            self.queue.forget(key)
            return
        if self._watches.pods.error:
            # A timeout judged on outdated pods could end a healthy job.
            self.queue.add_after(key, _WATCH_DOWN_RETRY_SECONDS)
            return
        if not (state := self._states.get(key)):
            state = self._states[key] = self._new_state()
        began, result = time.monotonic(), "error"
        try:
            if await self._watches.crd_ownership.why_not_ours(stored.job.kind):
                result = "requeue"
                self._watches.quotas.note_pass(stored.job, is_served=False)
                self.queue.add_after(key, RECHECK_SECONDS)
                return
            if stored.fault:
                await self._report_fault(key, state, stored.fault)
                return
            if not await take_over(self._client, self._writer, stored):
                result = "requeue"
                self.queue.retry(key)
                return
            namespace = await self._watches.namespaces.of(stored.job)
            async with self._jobs.whole(key) as latest:
                if latest and key in self._states:
                    await self._pass(latest, state, namespace)
        except NoRoom:
            result = "requeue"
            self.queue.add_after(key, random.uniform(*_NO_ROOM_SECONDS))
        except (Conflict, NotFound, WriteRefused):
            # The job has changed or the Lease has expired. The watch or the elector reports that.
            result = "requeue"
            self.queue.retry(key)
        except KubeError as error:
            if state.last_error != str(error):
                log.warning("cannot update the job: %s", error, extra=log_fields(stored.job))
            state.last_error = str(error)
            self.queue.retry(key)
        except Exception as error:
            if state.last_error != describe_error(error):
                log.exception("unexpected error in a pass", extra=log_fields(stored.job))
            state.last_error = describe_error(error)
            self.queue.retry(key)
            with contextlib.suppress(KubeError, NoRoom):
                await self._report_fault(key, state, state.last_error)
        else:
            state.last_error, result = "", "success"
            self.queue.reset_backoff(key)
        finally:
            if result != "requeue":
                self._watches.quotas.note_pass(stored.job, is_served=result == "success")
            self._metrics.count_pass(stored.job.kind, result, time.monotonic() - began)

    async def _report_fault(self, key: JobKey, state: _JobState, fault: str) -> None:
        async with self._jobs.whole(key) as stored:
            if stored:
                report = report_fault(state.status_writer.current(stored), fault, self._now())
                await state.status_writer.record(stored, structs.replace(report, urgent=True))

    async def _pass(self, stored: StoredJob, state: _JobState, namespace: Namespace) -> None:
        began = time.process_time()
        key, job = key_of(stored.job), state.status_writer.current(stored)
        revision = stored.spec_version, job.status.attempt or 0
        if revision != state.revision:
            state.revision = revision
            state.executor.reset()
            state.fetcher.source_keys.clear()
        job = structs.replace(job, source_keys=state.fetcher.source_keys)
        observed = self._observe(job, state, namespace)
        planned = self._plan(self._watches.runtimes.resolve(job), observed, self._now(), self._site)
        cooldown = min((time.process_time() - began) * _COOLDOWN_FACTOR, _MAX_COOLDOWN_SECONDS)
        state.not_before = time.monotonic() + cooldown

        if await state.excerpts.fetch(job, planned.read_first.logs):
            self.queue.add(key)
            return
        if await state.probe_events.fetch(job, planned.read_first.events):
            self.queue.add(key)
            return
        if (delay := await state.fetcher.fetch(job, planned.read_first)) is not None:
            self.queue.add_after(key, delay)
            return
        held_seconds = state.excerpts.end_hold()
        await state.status_writer.record(stored, planned)
        job = structs.replace(job, status=planned.status)
        if key in self._states:
            state.order_sender.send(job, planned.orders)
        if stored.job.status.is_finished:
            self._children.forget_histories(key)
        state.event_batcher.flush(job, pending=planned.actions)
        state.event_batcher.pods = observed.pods
        await state.log_keeper.keep(job, planned, held_seconds)
        await state.executor.carry_out(job, planned.steps)

        if key not in self._states:
            return
        state.listener.listen(job, planned.listening)
        times = [
            planned.wake and planned.wake - self._client.clock_offset,
            state.status_writer.flush_time,
            state.executor.retry_time,
            state.event_poller.poll(job, planned.ask_events, observed.pods),
            state.log_poller.poll(job, observed.pods, is_urgent=planned.ask_output),
        ]
        if state.executor.has_sent or planned.read_first.pod_list:
            self.queue.add(key)
        elif due := [each for each in times if each is not None]:
            # The floor keeps a time that is already past from causing a hot loop.
            self.queue.add_after(key, max(min(due) - time.time(), 0.02))

    def _observe(self, job: Job, state: _JobState, namespace: Namespace) -> Observed:
        watched = self._watches.observe(job, namespace)
        return structs.replace(
            watched,
            children={**watched.children, **state.executor.unwatched},
            pods_checked=state.fetcher.pods_checked,
            refusals=state.executor.refusals(job),
            pod_events=state.event_poller.events,
            probe_kills=state.probe_events.kills,
            output=state.log_poller.output,
            monitor=state.listener.heard,
            readings=state.listener.progress.readings,
            answers=state.order_sender.answers,
            logs=state.excerpts.of(watched),
        )


def _is_running_or_finished(stored: StoredJob) -> bool:
    return stored.job.status.is_finished or stored.job.status.holds(RUNNING)
