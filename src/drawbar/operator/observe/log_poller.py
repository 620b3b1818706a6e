"""Finds out when a job last printed, for the stall time-out.

A log's timestamps are on its node's clock, so they are only compared for equality: a replica has
printed if its last timestamp has changed. A container runtime logs an unfinished line, such as a
progress bar, only every 16 KiB, so while the logs are quiet the operator also attaches to the
containers. When in doubt, it assumes that the job has just printed.
"""

import asyncio
import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from drawbar.kube.errors import KubeError
from drawbar.model.job import Job
from drawbar.model.observed import Output
from drawbar.model.pod import Pod
from drawbar.model.settings import Settings, read_settings
from drawbar.operator.observe.job_cache import Wake, log_fields
from drawbar.operator.observe.large_jobs import outline
from drawbar.operator.observe.pollers import PodReader, Poller

MAX_ATTACHED = 8  # of one job; each holds a connection through the API server
_READS_PER_TIMEOUT = 10
_MIN_INTERVAL_SECONDS = 1.0
_MAX_INTERVAL_SECONDS = 60.0
_ATTACH_TRIES = 3
_TICK_SECONDS = 2.0
_MAX_GAP_SECONDS = 5.0  # after longer than this unattached, output may have been missed

log = logging.getLogger(__name__)


class _Trainer(NamedTuple):
    pod: Pod
    container: str
    is_running: bool

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid


class _Attachment:
    """Stays attached to one container until it prints. Times are monotonic."""

    def __init__(self, reader: PodReader, trainer: _Trainer) -> None:
        self._reader = reader
        self._trainer = trainer
        self._task: asyncio.Task[None] | None = None
        self._tries = 0
        self._checked_at = self._quiet_since = -math.inf
        self.has_output = False
        self.error: KubeError | None = None

    @property
    def has_given_up(self) -> bool:
        has_failed = self._task is not None and self._task.done() and not self.has_output
        return has_failed and self._tries >= _ATTACH_TRIES

    def ensure_attached(self) -> float:
        """Attach unless attached, and return the latest time at which it may have printed."""
        now = self._reader.monotonic()
        if self.has_given_up:
            return -math.inf
        if not self.has_output and (self._task is None or self._task.done()):
            self._tries += 1
            self._task = asyncio.create_task(self._run())
        return now if now - self._checked_at > _MAX_GAP_SECONDS else self._quiet_since

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self) -> None:
        while not self.has_output:
            began = self._reader.monotonic()
            try:
                await self._until_output()
            except KubeError as error:
                self.error = error
                if self._checked_at - began < _TICK_SECONDS:
                    return
                self._tries = 0  # it did work, and proxies close long connections

    async def _until_output(self) -> None:
        async with self._reader.attach(self._trainer.pod, self._trainer.container) as receive:
            while not self.has_output:
                self._tick()
                self.has_output = bool(await receive(_TICK_SECONDS))
            self._quiet_since = self._checked_at = self._reader.monotonic()

    def _tick(self) -> None:
        now = self._reader.monotonic()
        if now - self._checked_at > _MAX_GAP_SECONDS:
            self._quiet_since = now
        self._checked_at = now


class LogPoller(Poller):
    """Reads the replica that printed last, and the others only once that one is quiet."""

    def __init__(self, reader: PodReader, wake: Wake, defaults: Settings) -> None:
        super().__init__(wake)
        self._reader = reader
        self._defaults = defaults
        self._attachments: dict[str, _Attachment] = {}  # by pod UID, as are the next two
        self._stamps: dict[str, float] = {}
        self._last_printer = ""
        self._was_printer_quiet = False
        self._last_output = self._read_at = self._read_all_at = -math.inf  # monotonic
        self._has_warned_of_attaching = False
        self.output: Output | None = None

    def poll(self, job: Job, pods: Mapping[str, Pod], *, is_urgent: bool) -> float | None:
        """Start a poll if one is due. Returns when to call again, or None if there is no need."""
        is_running = job.status.memory and job.status.memory.running_time
        is_watched = is_running and not job.status.is_finished
        limit = is_watched and read_settings(job.annotations, self._defaults)[0].stall_timeout
        if not limit:
            self.cancel()
            self._stamps, self.output = {}, None
            return None
        if self._task:
            return None
        interval = 0 if is_urgent else min(limit / _READS_PER_TIMEOUT, _MAX_INTERVAL_SECONDS)
        wait = self._read_at + max(interval, _MIN_INTERVAL_SECONDS) - self._reader.monotonic()
        if (due := max(self._due, time.time() + wait)) > time.time():
            return due
        trainers, job = _trainers(job, pods), outline(job)
        self._start(job, self._read(job, trainers, 0 if is_urgent else limit / 2))
        return None

    def cancel(self) -> None:
        super().cancel()
        self._detach()

    async def _read(self, job: Job, trainers: Sequence[_Trainer], reread_seconds: float) -> None:
        """One poll. `has_printed` is None while an unreadable log leaves the answer open."""
        began = self._reader.monotonic()
        printer = [each for each in trainers if each.uid == self._last_printer]
        others = [each for each in trainers if each.uid != self._last_printer]
        active = next((uid for uid, each in self._attachments.items() if each.has_output), None)
        has_printed = bool(active) or await self._read_logs(job, printer)
        if has_printed:
            self._last_printer = active or self._last_printer
        elif printer and not self._was_printer_quiet:
            self._was_printer_quiet = True
            self._attach(job, printer if has_printed is False else [])
        elif began - self._read_all_at >= reread_seconds:
            has_other = await self._read_logs(job, others)
            if has_other or has_printed is False:
                has_printed = has_other
            if has_printed is False:
                self._read_all_at = began
                self._attach(job, [*printer, *others])
                self._publish(began)
            elif has_printed is None:
                self._back_off()  # the log that could not be read may be the one that grows
            self._stamps = {t.uid: self._stamps[t.uid] for t in trainers if t.uid in self._stamps}
        elif has_printed is False:
            self._attach(job, [*printer, *others])
        if has_printed:
            self._detach()
            self._was_printer_quiet, self._read_all_at = False, -math.inf
            self._last_output = self._reader.monotonic()
            self._publish(began)
        self._read_at = self._reader.monotonic()

    async def _read_logs(self, job: Job, trainers: Sequence[_Trainer]) -> bool | None:
        """Whether any log has changed or is new. None if that depends on an unreadable one."""
        changed, is_complete = {}, True
        for trainer in trainers:
            try:
                stamp = await self._reader.last_line_time(trainer.pod, trainer.container)
            except (KubeError, ValueError) as error:
                self._log_failure(job, f"the log of {trainer.pod.name}", error)
                is_complete = False
                continue
            if self._stamps.get(trainer.uid) != stamp:
                changed[trainer.uid] = self._stamps[trainer.uid] = stamp
        if changed:
            self._last_printer = max(changed, key=changed.__getitem__)  # a guess, which saves reads
        return bool(changed) if changed or is_complete else None

    def _attach(self, job: Job, trainers: Sequence[_Trainer]) -> None:
        chosen = [each for each in trainers if each.is_running][:MAX_ATTACHED]
        for uid in self._attachments.keys() - {each.uid for each in chosen}:
            self._attachments.pop(uid).cancel()
        for trainer in chosen:
            fresh = _Attachment(self._reader, trainer)
            attachment = self._attachments.setdefault(trainer.uid, fresh)
            self._last_output = max(self._last_output, attachment.ensure_attached())
            if attachment.has_given_up and not self._has_warned_of_attaching:
                self._has_warned_of_attaching = True
                message = "cannot attach to %s, so its progress bars do not count as output: %s"
                log.warning(message, trainer.pod.name, attachment.error, extra=log_fields(job))

    def _detach(self) -> None:
        while self._attachments:
            self._attachments.popitem()[1].cancel()

    def _publish(self, checked: float) -> None:
        offset = self._reader.server_time() - self._reader.monotonic()
        self.output = Output(max(self._last_output + offset, 0.0), checked + offset)
        self._reset_backoff()


def _trainers(job: Job, pods: Mapping[str, Pod]) -> list[_Trainer]:
    """The containers that have a log, lowest index first, as those draw the progress bars."""
    containers = {role.name.lower(): role.container for role in job.roles}
    found = []
    for pod in sorted(pods.values(), key=_by_index):
        container = pod.container(containers.get(pod.metadata.labels.role, ""))
        if container and (container.state.running or container.state.terminated):
            found.append(_Trainer(pod, container.name, bool(container.state.running)))
    return found


def _by_index(pod: Pod) -> tuple[int, str, str]:
    index = pod.name.rpartition("-")[2]
    return len(index), index, pod.name
