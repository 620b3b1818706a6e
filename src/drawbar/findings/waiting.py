"""Why a pod has not started, from its status and its latest Event."""

import re

from msgspec import Struct

from drawbar.findings.reasons import Reason
from drawbar.jobs.labels import GATE_CONTAINER
from drawbar.jobs.observed import PodEvent
from drawbar.jobs.pods import Pod, Waiting

_PULL_ERRORS = frozenset(
    {
        "ErrImagePull",
        "ImagePullBackOff",
        "ErrImageNeverPull",
        "InvalidImageName",
        "ImageInspectError",
        "RegistryUnavailable",
        "SignatureValidationFailed",
    }
)
_ORDINARY = frozenset({"", "ContainerCreating", "PodInitializing", "CrashLoopBackOff"})
_BACK_OFF = re.compile(r'^Back-off pulling image "[^"]*": (ErrImagePull: )?')
_MISSING_CONFIG = re.compile(
    r'(secret|configmap) "[^"]*" not found|couldn\'t find key.*|\w+ references non-existent .*',
    re.IGNORECASE,
)
_VOLUME = re.compile(r"persistentvolume|volume node affinity|volume binding", re.IGNORECASE)


class Wait(Struct, frozen=True):
    reason: Reason
    message: str
    is_usual: bool = False  # part of every start-up, so worth a finding only when it lasts


def diagnose(pod: Pod, event: PodEvent | None) -> Wait | None:
    """None if nothing but the start gate, or a crash that is reported apart, holds the pod."""
    if not pod.spec.node_name:
        return _unscheduled(pod)
    containers = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    for container in containers:
        waiting = container.state.waiting
        if waiting and waiting.reason not in _ORDINARY:
            return _container_error(waiting)
    for step in pod.init_steps:
        if step.state.running and step.name == GATE_CONTAINER and pod.is_gated:
            return None
        if step.state.running and step.name != GATE_CONTAINER:
            return Wait(Reason.InitContainerRunning, f"Init container {step.name} runs", True)
    for container in containers:
        if container.state.waiting and container.state.waiting.reason == "CrashLoopBackOff":
            message = f"Container {container.name} keeps failing, so training has not begun"
            return Wait(Reason.InitContainerFailed, message, True)
    return (event and from_event(event)) or Wait(Reason.Starting, "The pod is being set up", True)


def from_event(event: PodEvent) -> Wait | None:
    if event.reason == "Pulling":
        return Wait(Reason.PullingImage, event.message, True)
    if event.reason in ("FailedMount", "FailedAttachVolume", "FailedMapVolume"):
        if missing := _MISSING_CONFIG.search(event.message):
            return Wait(Reason.ConfigMissing, f"A volume cannot be filled: {missing[0]}")
        return Wait(Reason.VolumeNotReady, event.message)
    if event.reason.startswith("Failed") and event.reason != "FailedScheduling":
        # Each try at a sandbox has a new ID, which would make the same cause look new.
        return Wait(Reason.CannotStart, re.sub(r' ?"?[0-9a-f]{64}"?', "", event.message), True)
    return None


def _unscheduled(pod: Pod) -> Wait:
    if pod.spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in pod.spec.scheduling_gates)
        return Wait(Reason.SchedulingGated, f"Scheduling waits for {gates}")
    verdict = pod.condition("PodScheduled", "False")
    if verdict is None or verdict.reason == "SchedulingGated":
        return Wait(Reason.Unschedulable, "No scheduler has looked at the pod", True)
    # What follows only says that preemption would not help, at the same length again.
    said = re.split(r" (?:no new claims to deallocate, )?preemption: ", verdict.message)[0]
    reason = Reason.VolumeNotReady if _VOLUME.search(said) else Reason.Unschedulable
    return Wait(reason, f"The scheduler says: {said or verdict.reason}")


def _container_error(waiting: Waiting) -> Wait:
    said = waiting.message or waiting.reason
    if waiting.reason in _PULL_ERRORS:
        # The kubelet alternates between the error and a back-off that quotes it.
        return Wait(Reason.ImagePullFailed, f"Cannot pull the image: {_BACK_OFF.sub('', said)}")
    if missing := _MISSING_CONFIG.search(said):
        return Wait(Reason.ConfigMissing, f"A variable cannot be set: {missing[0]}")
    return Wait(Reason.CannotStart, f"Cannot create the container: {said}")
