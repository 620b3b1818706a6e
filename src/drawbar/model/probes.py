"""A kubelet's killing of a container for a failed probe, which shows only in the pod's Events."""

from typing import NamedTuple

from msgspec import Struct

from drawbar.model.pod import Pod


class ProbeKill(Struct, frozen=True):
    """One or more kills. Times are on the node's clock."""

    container: str
    probe: str  # liveness or startup
    first: float
    last: float
    result: str = ""  # what the probe last answered


class EventsKey(NamedTuple):
    """A pod's Events are read once for each exit of a container."""

    uid: str
    exits: int


def events_key(pod: Pod) -> EventsKey:
    containers = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    exits = sum(c.restart_count + bool(c.last_exit and not c.state.running) for c in containers)
    return EventsKey(pod.metadata.uid, exits)
