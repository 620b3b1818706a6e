"""One contestant's turn: jobs are submitted, and watches tell what has come of them."""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import Self

from benchmarks.controllers import workloads
from benchmarks.controllers.api import Api, Seen
from benchmarks.controllers.contestants import Contestant
from benchmarks.controllers.kubelet import Kubelet, Run

_serials = itertools.count()


class Unfinished(Exception):
    """Something that has to happen before anything can be measured did not."""


class Batch:
    """Jobs of one size that are submitted together."""

    def __init__(self, jobs: int, size: int, **manner: float) -> None:
        self.name = f"batch{next(_serials)}"
        self.runs = {f"{self.name}-{n}": Run(size, **manner) for n in range(jobs)}
        self.size = jobs * size
        self.submitted = math.nan
        # When each object was first seen, by name.
        self.pods: dict[str, float] = {}
        self.services: dict[str, float] = {}
        self.succeeded: dict[str, float] = {}

    def has_pods(self) -> bool:
        return len(self.pods) >= self.size

    def has_services(self) -> bool:
        return len(self.services) >= self.size

    def is_running(self) -> bool:
        return all(len(run.running) == run.size for run in self.runs.values())

    def has_succeeded(self) -> bool:
        return len(self.succeeded) == len(self.runs)

    def seconds_to(self, times: dict[str, float], is_complete: bool) -> float:
        return max(times.values()) - self.submitted if is_complete else math.inf


class Turn:
    def __init__(self, api: Api, contestant: Contestant, namespace: str) -> None:
        self.contestant = contestant
        self.kubelet = Kubelet(api, workloads.PODS.format(namespace))
        self._api, self._namespace = api, namespace
        self._batches: dict[str, Batch] = {}
        self._progress = asyncio.Event()

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[Self]:
        watches = [(workloads.PODS, self._note_pod, True)]
        if self.contestant.has_controller:
            watches += [(workloads.SERVICES, self._note_service, False)]
            watches += [(self.contestant.path, self._note_job, True)]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self.kubelet.work(self._progress))]
            for path, note, whole in watches:
                opened = asyncio.Event()
                watch = self._api.watch(path.format(self._namespace), note, opened, whole=whole)
                tasks.append(group.create_task(watch))
                await opened.wait()
            yield self
            for task in tasks:
                task.cancel()

    async def submit(self, batch: Batch, *, realistic: bool = False) -> Batch:
        bodies = [
            body
            for name, run in batch.runs.items()
            for body in self.contestant.manifests(name, run.size, realistic=realistic)
        ]
        self._batches[batch.name] = batch
        self.kubelet.runs |= batch.runs
        batch.submitted = time.monotonic()
        await self._api.create_all(self.contestant.path.format(self._namespace), bodies)
        return batch

    def start_pods(self, batch: Batch) -> None:
        for name in batch.runs:
            self.kubelet.start(name)

    async def play(self, batch: Batch, cutoff: float) -> bool:
        """Submit, run and end these jobs. False if that takes over `cutoff` seconds."""
        await self.submit(batch)
        if not await self.until(batch.has_pods, cutoff):
            return False
        if not self.contestant.has_controller:
            return True
        self.start_pods(batch)
        return await self.until(batch.has_succeeded, batch.submitted + cutoff - time.monotonic())

    async def must_play(self, batch: Batch, cutoff: float) -> None:
        if not await self.play(batch, cutoff):
            raise Unfinished(
                f"after {cutoff:g} s, {len(batch.pods)} of {batch.size} pods existed and "
                f"{len(batch.succeeded)} of {len(batch.runs)} jobs had succeeded"
            )

    async def until(self, is_done: Callable[[], bool], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not is_done():
                    self._progress.clear()
                    await self._progress.wait()
        return is_done()

    def _batch_of(self, seen: Seen) -> Batch | None:
        self._progress.set()
        return self._batches.get(seen.metadata.name.partition("-")[0])

    def _note_pod(self, pod: Seen) -> None:
        if self.kubelet.note(pod) and (batch := self._batch_of(pod)):
            batch.pods[pod.metadata.name] = time.monotonic()

    def _note_service(self, service: Seen) -> None:
        if batch := self._batch_of(service):
            batch.services.setdefault(service.metadata.name, time.monotonic())

    def _note_job(self, job: Seen) -> None:
        holding = {each.type for each in job.status.conditions if each.status == "True"}
        if "Failed" in holding:
            raise Unfinished(f"the job {job.metadata.name} failed")
        if holding & {"Succeeded", "Complete"} and (batch := self._batch_of(job)):
            batch.succeeded.setdefault(job.metadata.name, time.monotonic())
