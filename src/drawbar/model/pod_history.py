"""The versions of a pod in which a container exited or restarted, or the pod ended.

A pod's status keeps only the last exit, not the order of events, and nothing after deletion. With
the history, a late pass reaches the same decision as a prompt one.
"""

from collections.abc import Hashable

from msgspec import Struct

from drawbar.model.pod import Pod

MAX_VERSIONS = 24  # about eight restarts by the kubelet


class PodVersion(Struct, frozen=True, gc=False):
    pod: Pod
    is_watched: bool = False  # from a watch event, so its changes all belong to this one write


class PodHistory(Struct, frozen=True, gc=False):
    versions: tuple[PodVersion, ...]  # the oldest first
    is_gone: bool = False

    @property
    def last(self) -> Pod:
        return self.versions[-1].pod


def extended(
    history: PodHistory | None, old: Pod | None, new: Pod | None, *, is_watched: bool
) -> PodHistory | None:
    """Add one change to the history of a pod's name. None if the pod alone is enough."""
    if old is None or (new and new.metadata.uid != old.metadata.uid):
        return None
    if new and _endings(new) == _endings(old):
        return history
    versions = history.versions if history else (PodVersion(old),)
    if new:
        return PodHistory((*versions, PodVersion(new, is_watched))[-MAX_VERSIONS:])
    last = () if versions[-1].pod is old else (PodVersion(old),)
    return PodHistory((*versions, *last), is_gone=True)


def _endings(pod: Pod) -> Hashable:
    status = pod.status
    failed = (c for c in status.init_container_statuses if c.last_exit and c.last_exit.exit_code)
    exits = tuple(
        (c.name, c.restart_count, c.state.terminated, c.last_state, c.state.waiting is None)
        for c in (*status.container_statuses, *failed)
        if c.last_exit
    )
    return exits, pod.is_terminating, pod.has_ended, status.reason, pod.node_lost_time
