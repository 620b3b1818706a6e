"""Judges one pod by its training container. The pod's phase would let a sidecar decide."""

import re
from datetime import datetime

from msgspec import Struct, structs

from drawbar.findings.failures import exit_reason
from drawbar.findings.reasons import Reason
from drawbar.jobs.labels import GATE_CONTAINER
from drawbar.jobs.pods import MESH_PROXIES, NEVER_SEEN, ContainerStatus, Pod, Terminated
from drawbar.jobs.status import (
    MAX_MESSAGE_BYTES,
    MAX_OUTPUT_BYTES,
    Failure,
    moment,
    seconds_of,
)
from drawbar.jobs.text import head, printable, tail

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
_LOST_BY_NODE = (("Unknown", 255), (NEVER_SEEN, 137))  # after a reboot; after the disk was wiped


class Standing(Struct, frozen=True, gc=False):
    pod: Pod
    started_time: float | None = None  # when the training program began, if it has
    is_running: bool = False
    success_time: float | None = None
    failure: Failure | None = None  # the pod is done for
    crashes: int = 0  # exits that the kubelet restarts in place
    is_down: bool = False  # between such an exit and the restart


class _Interruption(Struct, frozen=True):
    reason: Reason
    message: str
    time: float | None  # None if it is not known to have begun after the container ended


def judge(pod: Pod, container: str, now: float, *, is_perpetual: bool = False) -> Standing:
    trainer = _trainer(pod, container)
    in_place = pod.spec.restart_policy != "Never"
    always = pod.spec.restart_policy == "Always"
    started = _started_time(trainer, now)
    ended = trainer.last_exit if always else trainer.state.terminated
    ended_time = seconds_of(ended.finished_at, now) if ended else now
    interruption = _interruption(pod, ended)
    # Times are to the second, and a program that exits on SIGTERM does so within the same one.
    on_its_own = not interruption or (ended and ended_time < (interruption.time or 0))

    if ended and ended.exit_code == 0 and on_its_own and not (always and is_perpetual):
        return Standing(pod, started, success_time=ended_time, crashes=_crashes(pod, trainer)[0])
    if interruption and (in_place or not on_its_own):
        failure = _record(pod, trainer, interruption.reason, interruption.time or ended_time)
        return Standing(pod, started, failure=_interrupted(failure, interruption))
    if in_place and not pod.has_ended:
        crashes, is_down = _crashes(pod, trainer)
        return Standing(pod, started, bool(trainer.state.running), None, None, crashes, is_down)
    if ended or pod.has_ended or any(_has_failed(step) for step in pod.init_steps):
        return Standing(pod, started, failure=latest_exit(pod, container, now))
    return Standing(pod, started, bool(trainer.state.running))


def latest_exit(pod: Pod, container: str, now: float) -> Failure:
    """The failure of the training container, or of the init container that kept it from running."""
    trainer = _trainer(pod, container)
    steps = (s for s in pod.init_steps if s.last_exit and s.last_exit.exit_code)
    # Init containers run again after a reboot, and so can fail later than the trainer.
    culprit = max(
        (trainer, *steps) if trainer.real_exit else steps,
        key=lambda c: seconds_of(c.last_exit.finished_at if c.last_exit else None),
        default=trainer,
    )
    ended = culprit.last_exit
    if ended is None:
        message = head(pod.status.message, MAX_MESSAGE_BYTES)
        return _record(pod, culprit, Reason.ReplicaFailed, now, message)
    time = seconds_of(ended.finished_at, now)
    if (ended.reason, ended.exit_code) in _LOST_BY_NODE:
        lost = _Interruption(Reason.NodeLost, "The node restarted, or lost the container.", None)
        return _interrupted(_record(pod, culprit, lost.reason, time), lost)
    reason = exit_reason(
        ended.reason, ended.exit_code, ended.message, is_init=culprit is not trainer
    )
    return _record(pod, culprit, reason, time)


def _trainer(pod: Pod, name: str) -> ContainerStatus:
    """The template may have renamed the container since the pod was made."""
    others = (c.name for c in pod.spec.containers if c.name not in MESH_PROXIES)
    return pod.container(name) or pod.container(next(others, name)) or ContainerStatus(name)


def _has_failed(container: ContainerStatus) -> bool:
    return bool(container.state.terminated and container.state.terminated.exit_code)


def _started_time(trainer: ContainerStatus, now: float) -> float | None:
    if trainer.state.running:
        return seconds_of(trainer.state.running.started_at, now)
    ended = trainer.real_exit
    return seconds_of(ended.started_at, now) if ended and ended.reason != "StartError" else None


def _crashes(pod: Pod, trainer: ContainerStatus) -> tuple[int, bool]:
    """An exit counts at once, before the restart that follows it raises `restartCount`."""
    crashes, is_down = 0, False
    for container in (*pod.init_steps, trainer) if pod.spec.init_containers else (trainer,):
        if container.name != GATE_CONTAINER:
            waiting = container.state.waiting
            down = _has_failed(container) or bool(waiting and waiting.reason == "CrashLoopBackOff")
            crashes += container.restart_count + down
            is_down |= down
    return crashes, is_down


def _interruption(pod: Pod, ended: Terminated | None) -> _Interruption | None:
    """Whatever ended the pod from outside. Drawbar's own deletions are never judged."""
    status, deleted = pod.status, pod.metadata.deletion_timestamp
    if not (deleted or ended or pod.has_ended):
        return None  # a DisruptionTarget alone may yet be called off
    if status.reason == "Evicted" and _OWN_STORAGE.search(status.message):
        return _Interruption(Reason.StorageLimitExceeded, status.message, None)
    if target := pod.condition("DisruptionTarget"):
        reason = _TARGETS.get(target.reason) or _ENDINGS.get(status.reason, Reason.Evicted)
        # The kubelet adds its condition only after the containers have stopped.
        began = None if target.reason == "TerminationByKubelet" else target.last_transition_time
        return _Interruption(reason, target.message, _optional_seconds(began))
    if status.phase == "Failed" and status.reason:
        return _Interruption(_ENDINGS.get(status.reason, Reason.PodRejected), status.message, None)
    if deleted:
        asked = deleted.timestamp() - pod.metadata.deletion_grace_period_seconds
        return _Interruption(Reason.PodDeleted, "", asked)
    return None


def _optional_seconds(time: datetime | None) -> float | None:
    return time.timestamp() if time else None


def _interrupted(failure: Failure, interruption: _Interruption) -> Failure:
    return structs.replace(
        failure,
        message=head(interruption.message, MAX_MESSAGE_BYTES),
        disruption=interruption.reason not in _OWN_FAULTS,
    )


def _record(
    pod: Pod, container: ContainerStatus, reason: Reason, time: float, message: str = ""
) -> Failure:
    ended = None if container.state.running and pod.is_terminating else container.real_exit
    return Failure(
        time=moment(time),
        reason=reason.name,
        pod=pod.name,
        node=pod.spec.node_name,
        container=container.name,
        exit_code=ended.exit_code if ended else None,
        message=message,
        output=tail(printable(ended.message), MAX_OUTPUT_BYTES) if ended else "",
        init_container=any(step.name == container.name for step in pod.init_steps),
    )
