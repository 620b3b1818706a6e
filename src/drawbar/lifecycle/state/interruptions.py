"""Finds what ended a pod from outside: an eviction, a deletion or the loss of its node."""

import math
import re
from typing import NamedTuple

from msgspec import structs

from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.state.clocks import ROUNDING_SECONDS, server_time
from drawbar.lifecycle.state.exits import Exit, new_failure
from drawbar.model.pod import ContainerStatus, Pod, Terminated
from drawbar.model.pod_history import PodVersion
from drawbar.model.status import Failure, seconds_of

_TARGETS = {
    "PreemptionByScheduler": Reason.Preempted,
    "PreemptionByKubeScheduler": Reason.Preempted,
    "DeletionByTaintManager": Reason.NodeLost,
    "DeletionByPodGC": Reason.NodeLost,
}
_ENDINGS = {
    "Evicted": Reason.Evicted,
    "Preempting": Reason.Preempted,
    "NodeLost": Reason.NodeLost,
    "NodeShutdown": Reason.NodeLost,
    "Shutdown": Reason.NodeLost,
    "Terminated": Reason.NodeLost,
    "DeadlineExceeded": Reason.DeadlineExceeded,
}
_OWN_FAULTS = (Reason.StorageLimitExceeded, Reason.DeadlineExceeded)
_OWN_STORAGE = re.compile(r"exceeds the (total )?limit|exceeded its local ephemeral storage limit")
# Once a deleted pod has stopped, its kubelet deletes it again, which moves the time of deletion.
_LAST_DELETE_SECONDS = 10


class Interruption(NamedTuple):
    reason: Reason
    message: str
    began: float | None = None  # None if it is reported only with the exits that it caused


def interruption_of(pod: Pod, ended: Terminated | None) -> Interruption | None:
    """Whatever ended the pod from outside. Drawbar's own deletions are never judged."""
    status, asked = pod.status, pod.metadata.deletion_request_time
    if not (asked or ended or pod.has_ended):
        return None  # a DisruptionTarget alone may yet be called off
    if status.reason == "Evicted" and _OWN_STORAGE.search(status.message):
        return Interruption(Reason.StorageLimitExceeded, status.message)
    if target := pod.condition("DisruptionTarget"):
        reason = _TARGETS.get(target.reason) or _ENDINGS.get(status.reason, Reason.Evicted)
        # The kubelet adds its condition only after the containers have stopped.
        began = None if target.reason == "TerminationByKubelet" else target.last_transition_time
        return Interruption(reason, target.message, began.timestamp() if began else None)
    if status.phase == "Failed" and status.reason:
        return Interruption(_ENDINGS.get(status.reason, Reason.PodRejected), status.message)
    return Interruption(Reason.PodDeleted, "", asked) if asked else None


def may_have_caused(interruption: Interruption, version: PodVersion, ended: Terminated) -> bool:
    """Whether the exit may be due to the interruption. A watch shows an earlier one first."""
    if version.is_watched or interruption.began is None:
        return True
    metadata = version.pod.metadata
    margin = ROUNDING_SECONDS if metadata.kubelet_write_time else 0
    if interruption.reason is Reason.PodDeleted and not metadata.deletion_grace_period_seconds:
        margin = _LAST_DELETE_SECONDS
    return server_time(version.pod, ended.finished_at, math.inf) + margin >= interruption.began


def failure_of_interruption(
    pod: Pod, trainer: ContainerStatus, cause: Interruption, now: float
) -> Failure:
    reason, message, began = cause
    ended = None if trainer.state.running and pod.is_terminating else trainer.last_exit
    time = pod.metadata.deletion_request_time if began else None
    written = pod.metadata.status_write_time or (ended.finished_at if ended else None)
    failure = new_failure(
        pod, Exit(trainer, ended), reason, time or seconds_of(written, now), message
    )
    return structs.replace(failure, disruption=reason not in _OWN_FAULTS)


def node_loss(pod: Pod) -> Failure | None:
    if not (lost := pod.node_lost_time):
        return None
    node = pod.spec.node_name
    return Failure(lost, Reason.NodeLost.name, pod=pod.name, node=node, disruption=True)


def was_stopped(pod: Pod, ended: Terminated) -> bool:
    """Whether this exit came after the pod's deletion began, for display.

    Unlike `may_have_caused` it allows no margin, since Drawbar deletes pods just after an exit.
    """
    asked = pod.metadata.deletion_request_time
    return bool(asked and ended.finished_at and ended.finished_at.timestamp() >= asked)
