"""Bounds the memory that large jobs take, however many there are.

A parsed spec is about twelve times the size of its JSON. So of a large job the cache keeps only an
outline, a few recent ones are kept whole, and any other is read again for its pass.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from drawbar.model.job import Job, SchedulingPolicy
from drawbar.model.kueue import QUEUE_LABEL

LARGE_BYTES = 32 * 1024  # of a job's spec, labels, annotations and runtime
_RECENT_BYTES = _IN_USE_BYTES = 4 * 1024 * 1024


class NoRoom(Exception):
    """Other large jobs are having their passes. Try again later."""


def outline(job: Job) -> Job:
    """Enough to name the job, count it and wake it, but not to plan it."""
    return Job(
        kind=job.kind,
        name=job.name,
        namespace=job.namespace,
        uid=job.uid,
        created=job.created,
        deleting=job.deleting,
        labels={key: value for key, value in job.labels.items() if key == QUEUE_LABEL},
        naming=job.naming,
        policy=structs.replace(job.policy, scheduling=SchedulingPolicy()),
        status=job.status,
        runtime_ref=job.runtime_ref,
    )


class LargeJobs:
    """Whole jobs, by the digest of what they were parsed from. Sizes are those of their JSON."""

    def __init__(self) -> None:
        self._recent: OrderedDict[bytes, tuple[Job, int]] = OrderedDict()
        self._recent_bytes = self._in_use_bytes = 0

    def get(self, digest: bytes) -> Job | None:
        if digest not in self._recent:
            return None
        self._recent.move_to_end(digest)
        return self._recent[digest][0]

    def put(self, digest: bytes, job: Job, size: int) -> None:
        self._recent_bytes += size - self._recent.pop(digest, (job, 0))[1]
        self._recent[digest] = job, size
        while self._recent_bytes > max(size, _RECENT_BYTES):
            self._recent_bytes -= self._recent.popitem(last=False)[1][1]

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        if self._in_use_bytes and self._in_use_bytes + size > _IN_USE_BYTES:
            raise NoRoom
        self._in_use_bytes += size
        try:
            yield
        finally:
            self._in_use_bytes -= size
