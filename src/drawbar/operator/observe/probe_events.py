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
_STOPPING = re.compile(r"Stopping container (\S+)")
_KILL_SECONDS = 10  # from a probe's last failure
# After a burst of 25, a kubelet sends one Event about a pod every five minutes.
_EVENT_BURST = 25
_THROTTLED_SECONDS = 330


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
    """The kubelet names the probe only if the pod goes on.

    If it has no container left to run, the kubelet just stops the pod. Then only the probe's
    failure a moment earlier tells why.
    """
    is_throttled = sum(event.count for event in events) >= _EVENT_BURST
    reach = _THROTTLED_SECONDS if is_throttled else _KILL_SECONDS
    for event in (each for each in events if each.reason == "Killing"):
        first = _began(event)
        if match := _KILLING.match(event.message):
            failed = _last_failure(events, event, match[2].title())
            yield ProbeKill(match[1], match[2], first, event.time, _result(failed))
        elif match := _STOPPING.match(event.message):
            failed = _last_failure(events, event, "Liveness", "Startup")
            if failed and failed.time >= first - reach and _began(failed) <= event.time:
                probe = failed.message.split()[0].lower()
                yield ProbeKill(match[1], probe, first, event.time, _result(failed))


def _last_failure(events: Sequence[SeenEvent], kill: SeenEvent, *probes: str) -> SeenEvent | None:
    path = kill.involved_object.field_path
    prefixes = tuple(f"{probe} probe failed:" for probe in probes)
    own = (each for each in events if each.involved_object.field_path == path)
    failed = (each for each in own if each.message.startswith(prefixes))
    return max(failed, key=lambda each: each.time, default=None)


def _began(event: SeenEvent) -> float:
    return seconds_of(event.first_timestamp or event.event_time, event.time)


def _result(failed: SeenEvent | None) -> str:
    return failed.message.partition(":")[2].strip() if failed else ""
