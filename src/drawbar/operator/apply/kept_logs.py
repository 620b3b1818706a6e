"""Copies the ends of logs into the job's ConfigMap, before their pods are deleted.

Only the reading can hold a plan up, and only briefly. Whatever goes wrong costs nothing but the
copy. The ConfigMap lacks the label by which the operator's watches select, so no cache holds it.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine, Sequence

import msgspec

from drawbar.findings.collector import sentence
from drawbar.kube.client import Client
from drawbar.kube.errors import KubeError, NamespaceTerminating, NotFound, WriteRefused
from drawbar.kube.log_lines import Record
from drawbar.kube.resources import CONFIG_MAPS
from drawbar.lifecycle.actions import Delete, Event, KeepLog, Plan
from drawbar.lifecycle.objects.children import child_metadata
from drawbar.model import kept_logs, labels
from drawbar.model.job import Job
from drawbar.model.kept_logs import MAX_TAIL_BYTES, MAX_TAILS, KeptTail, Tail
from drawbar.model.runs import of_attempt
from drawbar.operator.apply.events import Events
from drawbar.operator.observe.decoding import decode_child
from drawbar.operator.observe.job_cache import log_fields
from drawbar.operator.observe.log_tails import TailReader

HOLD_SECONDS = 0.9  # for which all reading of logs together may hold a plan's deletions back
NOT_KEPT = "LogsNotKept"
_LATE_READ_SECONDS = 10  # a read goes on after the hold, as a pod takes a while to stop
_MAX_WRITES = 4  # in flight, for all jobs together

log = logging.getLogger(__name__)


class TailWriter:
    """Shared by all jobs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(_MAX_WRITES)

    async def add(self, job: Job, tails: Sequence[KeptTail]) -> None:
        client, name = self._client, kept_logs.config_map_name(job)
        async with self._slots:
            try:
                body = await client.get(CONFIG_MAPS, job.namespace, name)
            except NotFound:
                marks = {labels.JOB_NAME: job.name, kept_logs.LABEL: "true"}
                new = {"metadata": child_metadata(job, name, marks)}
                await client.create(
                    CONFIG_MAPS, job.namespace, new | kept_logs.with_tails({}, tails)
                )
                return
            metadata = decode_child(body).metadata
            if metadata.controller_uid != job.uid:
                raise KubeError(f"the ConfigMap {name} is not this job's")
            patch = kept_logs.with_tails(msgspec.json.decode(body), tails)
            patch["metadata"] = {"resourceVersion": metadata.resource_version}
            await client.patch(CONFIG_MAPS, job.namespace, name, patch)


class LogKeeper:
    """Keeps one job's logs."""

    def __init__(self, reader: TailReader, writer: TailWriter, events: Events) -> None:
        self._reader, self._writer, self._events = reader, writer, events
        self._tasks: set[asyncio.Task[None]] = set()
        self._unwritten: deque[KeptTail] = deque(maxlen=MAX_TAILS)
        self._is_writing = self._has_warned = False

    async def keep(self, job: Job, plan: Plan, held_seconds: float) -> None:
        """Begin to keep the plan's logs. Returns once its pods may be deleted."""
        if plan.keep_logs and len(self._tasks) < 2 * MAX_TAILS:
            reads = [self._start(job, self._read(job, each)) for each in plan.keep_logs]
            self._start(job, self._write(job, reads))
            if any(isinstance(each, Delete) and each.kind == "Pod" for each in plan.actions):
                await asyncio.wait(reads, timeout=max(HOLD_SECONDS - held_seconds, 0))

    async def finish(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _start(self, job: Job, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.error("unexpected error in keeping logs", exc_info=error, extra=log_fields(job))

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)
        return task

    async def _read(self, job: Job, wanted: KeepLog) -> None:
        try:
            async with asyncio.timeout(_LATE_READ_SECONDS):
                found = await self._reader.read(wanted.source, MAX_TAIL_BYTES)
                if records := of_attempt(found, wanted.tail.attempt, _text):
                    self._unwritten.append(await self._reader.off_loop(_pack, wanted.tail, records))
        except (KubeError, TimeoutError) as error:
            log.debug(
                "cannot keep the log of %s: %r", wanted.tail.pod, error, extra=log_fields(job)
            )

    async def _write(self, job: Job, reads: Sequence[asyncio.Task[None]]) -> None:
        """Write the tails together, unless one is slow to come."""
        for timeout in (HOLD_SECONDS, None):
            await asyncio.wait(reads, timeout=timeout)
            while self._unwritten and not self._is_writing:
                tails, self._is_writing = list(self._unwritten), True
                self._unwritten.clear()
                try:
                    await self._writer.add(job, tails)
                except KubeError as error:
                    self._warn(job, error)
                finally:
                    self._is_writing = False

    def _warn(self, job: Job, error: KubeError) -> None:
        if not (self._has_warned or isinstance(error, NamespaceTerminating | WriteRefused)):
            self._has_warned = True
            message = (
                f"The ends of the logs cannot be kept: {sentence(str(error))} The job goes on."
            )
            self._events.send(job, Event(NOT_KEPT, message, warning=True))


def _text(record: Record) -> str:
    return record.text.decode(errors="replace")


def _pack(tail: Tail, records: Sequence[Record]) -> KeptTail:
    return kept_logs.pack(tail, b"".join(b"%s %s\n" % (r.stamp, r.text) for r in records))
