"""Reads from a pod's Events whether a probe killed one of its containers."""

import asyncio
import re
from collections.abc import Iterator, Sequence

from drawbar.kube.errors import KubeError
from drawbar.kube.events import SeenEvent
from drawbar.model.job import Job
from drawbar.model.probes import EventsKey, ProbeKill
from drawbar.model.status import seconds_of
from drawbar.operator.observe.job_cache import Wake
from drawbar.operator.observe.pollers import PodReader, Poller

_HOLD_SECONDS = 0.2  # for which a plan waits. A later answer revises what that plan said.
_MAX_KEPT = 32  # for one job
_KILLING = re.compile(r"(?:Init c|C)ontainer (\S+) failed (liveness|startup) probe")


class ProbeEvents(Poller):
    def __init__(self, reader: PodReader, wake: Wake) -> None:
        super().__init__(wake)
        self._reader = reader
        self.kills: dict[EventsKey, tuple[ProbeKill, ...]] = {}

    async def fetch(self, job: Job, keys: Sequence[EventsKey]) -> bool:
        """Returns whether to plan again."""
        if not keys or self._task:
            return False
        self._start(job, self._read(job, keys))
        await asyncio.wait(filter(None, [self._task]), timeout=_HOLD_SECONDS)
        return keys[0] in self.kills

    async def _read(self, job: Job, keys: Sequence[EventsKey]) -> None:
        for key in keys:
            kills: tuple[ProbeKill, ...] = ()
            try:
                kills = tuple(probe_kills(await self._reader.events(job.namespace, key.uid)))
            except KubeError as error:
                self._log_failure(job, "Events", error)
            finally:  # each is tried once
                self.kills = dict([*self.kills.items(), (key, kills)][-_MAX_KEPT:])


def probe_kills(events: Sequence[SeenEvent]) -> Iterator[ProbeKill]:
    for event in events:
        if event.reason == "Killing" and (match := _KILLING.match(event.message)):
            container, probe = match.groups()
            prefix, path = f"{probe.title()} probe failed:", event.involved_object.field_path
            answers = [
                each
                for each in events
                if each.message.startswith(prefix) and each.involved_object.field_path == path
            ]
            answer = max(answers, key=lambda each: each.time).message if answers else ""
            first = seconds_of(event.first_timestamp or event.event_time, event.time)
            yield ProbeKill(
                container, probe, first, event.time, answer.removeprefix(prefix).strip()
            )
