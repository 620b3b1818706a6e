"""Reads one container's log over any number of requests, giving each line once.

A request can only ask for what came since a whole second, and standard output and error are
stamped slightly out of order. So each request overlaps the last, and known stamps are dropped.
"""

import contextlib
from collections import Counter, deque
from collections.abc import AsyncGenerator
from datetime import UTC, datetime

from drawbar.client.connection import Connection
from drawbar.kube.client import LogOptions
from drawbar.kube.errors import BadRequest, KubeError
from drawbar.kube.log_lines import Record, parse_record
from drawbar.model.pod import Pod

_SPLIT_BYTES = 1 << 20  # the client hands over a longer line in parts


class LogReader:
    """A record counts as read once it is passed to `mark`, so a read can be cancelled safely."""

    def __init__(self, connection: Connection, pod: Pod, container: str) -> None:
        self.pod = pod  # the owner keeps it current
        self.container = container
        self.has_read = False
        self._connection = connection
        self._recent: deque[tuple[float, bytes]] = deque()
        self._latest = 0.0
        self._floor = 0.0  # what came before this was left out by `tail`

    @property
    def has_started(self) -> bool:
        status = self.pod.container(self.container)
        return bool(status and status.has_log)

    @property
    def is_running(self) -> bool:
        status = self.pod.container(self.container)
        return bool(status and status.state.running)

    @property
    def restart_count(self) -> int:
        status = self.pod.container(self.container)
        return status.restart_count if status else 0

    def mark(self, record: Record) -> None:
        self.has_read = True
        self._latest = max(self._latest, record.time)
        self._recent.append((record.time, record.stamp))
        while self._recent and self._recent[0][0] < self._since:
            self._recent.popleft()

    async def history(self, tail: int | None, *, is_last: bool) -> list[Record]:
        """Read and mark the log so far. It includes the run before the kubelet's last restart."""
        wanted = None if tail is None else max(1, tail)  # one line tells where "now" is
        status = self.pod.container(self.container)
        records: list[Record] = []
        if status and status.restart_count:
            records = await self.read_previous(wanted)
        earlier = {record.stamp for record in records}  # during a back-off, the two are one run
        current = await self.read(wanted, is_last=is_last)
        records += (record for record in current if record.stamp not in earlier)
        if wanted and len(records) >= wanted:
            records = records[-wanted:]
            self._floor = min(record.time for record in records)
        for record in records:
            self.mark(record)
        return [] if tail == 0 else records

    async def read_previous(self, tail: int | None = None) -> list[Record]:
        """Read what is unread of the container's previous run, if the node still has it."""
        try:
            return await self.read(tail, previous=True, is_last=True)
        except (BadRequest, _KubeletError):
            return []

    async def follow(self) -> AsyncGenerator[Record, None]:
        metadata, known = self.pod.metadata, self._known()
        options = self._options(None, previous=False)
        stream = self._connection.client.follow_logs(metadata.namespace, metadata.name, options)
        record, is_new, is_continued = None, False, False
        with self._connection.reading("get", "pods/log", metadata.namespace):
            async with contextlib.aclosing(stream):
                async for line in stream:
                    if record and is_continued and not parse_record(line[:40]):
                        record = record._replace(text=line)
                    elif record := parse_record(line):
                        is_new = self._is_new(record, known)
                    else:
                        raise _KubeletError(line)
                    is_continued = len(line) > _SPLIT_BYTES
                    if is_new:
                        yield record

    async def read(
        self, tail: int | None = None, *, previous: bool = False, is_last: bool
    ) -> list[Record]:
        metadata, options = self.pod.metadata, self._options(tail, previous=previous)
        is_last = is_last or not self.is_running
        with self._connection.reading("get", "pods/log", metadata.namespace):
            log = await self._connection.client.logs(metadata.namespace, metadata.name, options)
        *lines, unfinished = log.split(b"\n")
        if log.strip() and not any(map(parse_record, [*lines, unfinished])):
            raise _KubeletError(log)
        known = self._known()
        records = map(parse_record, [*lines, unfinished] if is_last else lines)
        return [record for record in records if record and self._is_new(record, known)]

    @property
    def _since(self) -> int:
        return int(self._latest) - 1

    def _options(self, tail: int | None, *, previous: bool) -> LogOptions:
        since = datetime.fromtimestamp(self._since, UTC).isoformat() if self._latest else None
        return LogOptions(
            self.container, tail_lines=tail, since_time=since, timestamps=True, previous=previous
        )

    def _known(self) -> Counter[bytes]:
        return Counter(stamp for _, stamp in self._recent)

    def _is_new(self, record: Record, known: Counter[bytes]) -> bool:
        if known[record.stamp]:
            known[record.stamp] -= 1
            return False
        return record.time >= self._floor


class _KubeletError(KubeError):
    """The kubelet answers 200 and then explains, with no stamp, why it cannot go on."""

    def __init__(self, line: bytes) -> None:
        super().__init__(" ".join(line[:200].decode(errors="replace").split()))
