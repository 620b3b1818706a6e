"""Names the log of one run of a container, so that a plan can ask for it."""

from typing import NamedTuple

from msgspec import Struct

from drawbar.model.pod import ContainerStatus, Pod, Terminated

MAX_LOG_BYTES = 256 * 1024  # how much of a log's end is searched for a cause


class LogKey(NamedTuple):
    uid: str  # of the pod
    container: str
    restart: int  # the container's `restartCount` during that run
    as_of: float = 0  # for a run that goes on: the log is read at this time or later


class LogSource(Struct, frozen=True):
    """What a back end needs to find a run's log."""

    key: LogKey
    pod: Pod
    ended: Terminated | None  # None while it runs

    @property
    def is_previous(self) -> bool:
        """Whether the kubelet had started the container again when the pod was last seen."""
        status = self.pod.container(self.key.container)
        return bool(status and status.restart_count > self.key.restart)

    @property
    def may_restart(self) -> bool:
        spec, name = self.pod.spec, self.key.container
        is_sidecar = any(c.name == name and c.restart_policy for c in spec.init_containers)
        return is_sidecar or spec.restart_policy != "Never"


def restart_of(container: ContainerStatus, ended: Terminated) -> int:
    """Which run ended so. `restartCount` rises only when the next run starts."""
    is_latest = ended == container.last_exit and not container.state.running
    return container.restart_count - (not is_latest)


def ended_run(pod: Pod, container: ContainerStatus, ended: Terminated) -> LogSource:
    key = LogKey(pod.metadata.uid, container.name, restart_of(container, ended))
    return LogSource(key, pod, ended)


def present_run(pod: Pod, container: ContainerStatus, as_of: float) -> LogSource:
    key = LogKey(pod.metadata.uid, container.name, container.restart_count, as_of)
    return LogSource(key, pod, None)


def held_run(pod: Pod, container: ContainerStatus, ended: Terminated, began: float) -> LogSource:
    """A program's run that has ended while its container goes on. `began` is its attempt's."""
    return LogSource(present_run(pod, container, began).key, pod, ended)
