"""The output of a job's replicas, merged, and followed through restarts.

Lines are the program's own text: whoever shows them must make them safe to show.
"""

import asyncio
import contextlib
import heapq
import itertools
import os
import tempfile
import time
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from drawbar.client.connection import Connection, NotAllowed
from drawbar.client.logs.reader import LogReader
from drawbar.client.pods import pods_of
from drawbar.client.tasks import cancelling
from drawbar.client.watching import JobView, watch_job
from drawbar.common.text import listed
from drawbar.kube.errors import BadRequest, KubeError, NotFound, NotKubernetes
from drawbar.kube.log_lines import Record, parse_record
from drawbar.model.job import Job
from drawbar.model.pod import Pod

MAX_STREAMS = 64  # each holds a connection to the API server, and one from there to a node
_POLLS_PER_SECOND = 25  # for all the replicas beyond those, together
_CONCURRENT_READS = 16
_BATCH = 2000
_RETRY_SECONDS = 1.0
_TRIES = 3  # before a failure is reported
_FINAL_WAIT_SECONDS = 5.0  # of silence, once the job has ended
_CHUNK_BYTES = 16_384


class LogLine(NamedTuple):
    time: float
    replica: str  # `worker-0`
    text: str


@dataclass(slots=True)
class Output:
    lines: list[LogLine] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what is missing or late
    is_failing: bool = False  # a note says that some output cannot be read at present


@dataclass(frozen=True, slots=True)
class Selection:
    replicas: Collection[str] = ()  # roles or replicas: `worker`, `worker-0`. Empty means all.
    container: str | None = None  # by default the training container
    tail: int | None = None  # of each replica's output so far


def replica_name(job: Job, pod_name: str) -> str:
    return pod_name.removeprefix(f"{job.name}-")


def selected_replicas(job: Job, selection: Selection) -> list[str]:
    """List the selected replicas. Raises if the selection names one that the job lacks."""
    roles = {replica_name(job, job.pod_name(r)): r.role.lower() for r in job.replicas()}
    for word in selection.replicas if roles else ():  # roles may be yet to come from a runtime
        if word not in roles and word not in roles.values():
            choices = listed([*dict.fromkeys([*roles.values(), *roles])], 6)
            raise KubeError(f"{job.name} has no role or replica {word!r}; it has {choices}")
    return [name for name, role in roles.items() if is_selected(selection, name, role)]


async def read_logs(
    connection: Connection, job: Job, selection: Selection
) -> AsyncGenerator[Output, None]:
    """Yield what the present pods have printed, in order of time. Then raise if some is missing."""
    selected_replicas(job, selection)
    pods = await pods_of(connection, job)
    _check_container(job, pods, selection.container)
    readers = list(_readers(connection, job, pods, selection))
    async with contextlib.aclosing(_history(job, readers, selection.tail, is_last=True)) as history:
        async for output in history:
            yield output


async def follow_logs(
    connection: Connection, job: Job, selection: Selection, *, max_streams: int = MAX_STREAMS
) -> AsyncGenerator[Output, None]:
    """Yield the output so far, then all that follows until the job has ended or is gone."""
    selected_replicas(job, selection)
    async with contextlib.aclosing(watch_job(connection, job)) as views:
        first = await anext(views)
        _check_container(job, first.pods, selection.container)
        readers = list(_readers(connection, job, first.pods, selection))
        following = _JobFollower(connection, first.job, selection, max_streams)
        async with contextlib.aclosing(_history(job, readers, selection.tail)) as history:
            async for output in history:
                yield output
        task = asyncio.create_task(following.run(readers, first, views))
        task.add_done_callback(lambda _: following.has_output.set())
        async with cancelling([task]):
            while not task.done() or following.has_output.is_set():
                await following.has_output.wait()
                if (output := following.take()).lines or output.notes:
                    yield output
            task.result()


def _check_container(job: Job, pods: Sequence[Pod], container: str | None) -> None:
    """Check a container's name against the pods, as an injected sidecar is in no template."""
    names = {c.name for pod in pods for c in pod.spec.containers}
    names |= {c.name for pod in pods for c in pod.spec.init_containers}
    if container and names and container not in names:
        choices = listed(sorted(names), 6)
        raise KubeError(f"{job.name} has no container {container!r}; it has {choices}")


def is_selected(selection: Selection, replica: str, role: str) -> bool:
    return not selection.replicas or replica in selection.replicas or role in selection.replicas


def _readers(
    connection: Connection, job: Job, pods: Sequence[Pod], selection: Selection
) -> Iterator[LogReader]:
    trainers = {role.name.lower(): role.container for role in job.roles}
    for pod in sorted(pods, key=lambda pod: (len(pod.name), pod.name)):
        role = pod.metadata.labels.role
        container = selection.container or trainers.get(role)
        if container and is_selected(selection, replica_name(job, pod.name), role):
            yield LogReader(connection, pod, container)


def _line(replica: str, record: Record) -> LogLine:
    # A progress bar draws its line over and over, and only the last drawing would be seen.
    text = record.text.rstrip(b"\r").rpartition(b"\r")[2]
    return LogLine(record.time, replica, text.decode(errors="backslashreplace"))


async def _history(
    job: Job, readers: Sequence[LogReader], tail: int | None, *, is_last: bool = False
) -> AsyncGenerator[Output, None]:
    """Merge the logs so far, from a temporary file: a thousand logs do not fit in memory."""
    waiting = (reader for reader in readers if reader.has_started)
    parts: list[Iterator[LogLine]] = []
    missed: dict[str, KubeError] = {}
    with _temporary_file() as spool:

        async def work() -> None:
            for reader in waiting:
                replica = replica_name(job, reader.pod.name)
                try:
                    if reader.pod.node_lost_time:
                        raise KubeError(f"node {reader.pod.spec.node_name} has stopped reporting")
                    records = await reader.history(tail, is_last=is_last)
                except KubeError as error:
                    missed[replica] = error
                    continue
                start = spool.tell()
                spool.writelines(b"%s %s\n" % (record.stamp, record.text) for record in records)
                parts.append(_spooled(spool.fileno(), start, spool.tell(), replica))

        await asyncio.gather(*(work() for _ in range(_CONCURRENT_READS)))
        for error in missed.values():
            if isinstance(error, NotAllowed):
                raise error
        spool.flush()
        merged = heapq.merge(*parts, key=lambda line: line.time)
        while lines := list(itertools.islice(merged, _BATCH)):
            yield Output(lines)
    if missed and is_last:
        why = next(iter(missed.values()))
        raise KubeError(f"cannot read the output of {listed(sorted(missed))}: {why}")


@contextlib.contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        raise KubeError(
            f"cannot merge the logs in a temporary file: {error.strerror}; set TMPDIR to a "
            "folder with room, or ask for fewer lines with --tail"
        ) from error


def _spooled(descriptor: int, start: int, end: int, replica: str) -> Iterator[LogLine]:
    rest = b""
    while start < end:
        chunk = os.pread(descriptor, min(max(_CHUNK_BYTES, len(rest)), end - start), start)
        start += len(chunk)
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (_line(replica, record) for record in map(parse_record, lines) if record)


@dataclass(slots=True)
class _PodFollower:
    reader: LogReader
    replica: str
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    is_removed: bool = False
    is_complete: bool = False  # all that the container printed has been read
    streamed: int | None = None  # the restart count of the run whose stream has come to its end


class _JobFollower:
    """Follows each pod in a task. Tasks wait until output is taken, so memory stays bounded."""

    def __init__(
        self, connection: Connection, job: Job, selection: Selection, max_streams: int
    ) -> None:
        self.has_output = asyncio.Event()
        self._connection = connection
        self._job = job
        self._selection = selection
        self._free_streams = self._max_streams = max_streams
        self._output = Output()
        self._has_room = asyncio.Event()
        self._followers: dict[str, _PodFollower] = {}  # by the UID of a pod that exists
        self._tasks: dict[asyncio.Task[None], _PodFollower] = {}
        self._noted: set[str] = set()
        self._is_ending = False
        self._last_progress = 0.0

    def take(self) -> Output:
        output, self._output = self._output, Output()
        self.has_output.clear()
        self._has_room.set()
        self._last_progress = time.monotonic()
        return output

    async def run(
        self, readers: Sequence[LogReader], view: JobView, views: AsyncGenerator[JobView, None]
    ) -> None:
        async with cancelling(self._tasks):
            for reader in readers:
                self._add(reader)
            while not (view.is_gone or view.job.status.is_finished):
                view = await anext(views)
                self._update(view)
            if not view.is_gone:  # pods have a watch of their own, which may lag behind
                with contextlib.suppress(KubeError):
                    self._update(JobView(view.job, await pods_of(self._connection, view.job)))
            await self._finish()

    def _add(self, reader: LogReader) -> None:
        follower = _PodFollower(reader, replica_name(self._job, reader.pod.name))
        follower.is_complete = reader.has_read and not reader.is_running
        self._followers[reader.pod.metadata.uid] = follower
        self._tasks[asyncio.create_task(self._follow(follower))] = follower

    def _update(self, view: JobView) -> None:
        self._job = view.job
        pods = {pod.metadata.uid: pod for pod in view.pods}
        for uid, follower in list(self._followers.items()):
            if uid not in pods:
                self._followers.pop(uid).is_removed = True
            elif pods[uid] is not follower.reader.pod:
                follower.reader.pod = pods[uid]
            else:
                continue
            follower.changed.set()
        new = [pod for uid, pod in pods.items() if uid not in self._followers]
        for reader in _readers(self._connection, view.job, new, self._selection):
            self._add(reader)
        self._reap()

    def _reap(self) -> None:
        unread = []
        for task in [task for task in self._tasks if task.done()]:
            follower = self._tasks.pop(task)
            task.result()
            if follower.reader.has_started and not follower.is_complete:
                unread.append(follower.replica)
                self._show_stored_output(follower)
        if unread:
            self._note(f"Some output of {listed(unread)} went with its pod before it was read.")

    def _show_stored_output(self, follower: _PodFollower) -> None:
        """Show the end of a failed pod's output, which the job's status keeps."""
        reader, attempt = follower.reader, follower.reader.pod.metadata.labels.attempt
        for failure in reversed(self._job.status.failures):
            generation = self._job.status.generation_of(failure.attempt)
            place = (failure.pod, failure.container, str(generation))
            if not reader.has_read and place == (reader.pod.name, reader.container, attempt):
                when, lines = failure.time.timestamp(), failure.output.splitlines()
                self._output.lines += (LogLine(when, follower.replica, line) for line in lines)
                return

    async def _finish(self) -> None:
        """Wait for the last output. Pods that run on after their job are read once more."""
        self._is_ending, self._last_progress = True, time.monotonic()
        for task, follower in list(self._tasks.items()):
            follower.changed.set()
            is_leaving = follower.is_removed or follower.reader.pod.is_terminating
            if follower.reader.is_running and not is_leaving and task.cancel():
                await asyncio.wait([task])
                del self._tasks[task]
                self._tasks[asyncio.create_task(self._follow(follower))] = follower
        while self._tasks:
            await asyncio.wait(self._tasks, timeout=0.5)
            self._reap()
            is_quiet = time.monotonic() - self._last_progress > _FINAL_WAIT_SECONDS
            if is_quiet and not self.has_output.is_set():
                return

    async def _follow(self, follower: _PodFollower) -> None:
        reader, failures = follower.reader, 0
        while not follower.is_removed:
            follower.changed.clear()
            is_last, pause = self._is_ending or reader.pod.has_stopped, None
            if reader.has_started:
                try:
                    pause, failures = await self._read(follower, is_last=is_last), 0
                except NotAllowed:
                    raise
                except NotFound:
                    return
                except KubeError as error:
                    failures += 1
                    if failures >= _TRIES and isinstance(error, NotKubernetes):
                        raise
                    # A pod that is on its way out has a status and no container.
                    is_routine = isinstance(error, BadRequest) or reader.pod.is_terminating
                    if failures == _TRIES and not is_routine:
                        self._output.is_failing = True
                        self._note(f"Cannot read the output of {follower.replica}: {error}")
                    interval = 0 if self._is_ending else self._poll_seconds
                    pause = max(interval, min(failures * _RETRY_SECONDS, 10))
                    is_last = is_last and failures >= _TRIES and self._is_ending
            if is_last:
                follower.is_complete |= failures > 0 and not reader.pod.is_terminating
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await follower.changed.wait()

    async def _read(self, follower: _PodFollower, *, is_last: bool) -> float | None:
        """Read new output. Returns how soon to read again, or None for when the pod changes."""
        reader, was_running = follower.reader, follower.reader.is_running
        # The container may have restarted before we hear of it.
        if reader.pod.spec.restart_policy != "Never":
            await self._emit(follower, await reader.read_previous())
        if was_running and not is_last and self._free_streams:
            self._free_streams -= 1
            # The pod's status may not show the end yet, and then this try finds nothing.
            run = reader.restart_count
            follower.is_complete &= follower.streamed == run
            try:
                async with contextlib.aclosing(reader.follow()) as records:
                    async for record in records:
                        follower.is_complete = False
                        await self._emit(follower, [record])
            finally:
                self._free_streams += 1
            follower.is_complete, follower.streamed = True, run
            return self._poll_seconds  # the container has ended, or something in between hung up
        await self._emit(follower, await reader.read(is_last=is_last))
        follower.is_complete = is_last or not was_running
        if follower.is_complete:
            return None
        self._note(
            f"{self._max_streams} replicas are followed live, and the rest are read in turn, so "
            "their lines come late. Choose fewer replicas to avoid that."
        )
        return self._poll_seconds

    @property
    def _poll_seconds(self) -> float:
        return max(_RETRY_SECONDS, len(self._tasks) / _POLLS_PER_SECOND)

    async def _emit(self, follower: _PodFollower, records: Sequence[Record]) -> None:
        self._last_progress = time.monotonic()
        for record in records:
            while len(self._output.lines) >= _BATCH:
                self._has_room.clear()
                await self._has_room.wait()
            follower.reader.mark(record)
            self._output.lines.append(_line(follower.replica, record))
            self.has_output.set()

    def _note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self._output.notes.append(text)
        self.has_output.set()
