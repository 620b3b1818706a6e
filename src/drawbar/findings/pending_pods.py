"""Why a pod has not started, from its status and its latest Event."""

import re

from msgspec import Struct

from drawbar.common.text import listed
from drawbar.findings.catalogue import Reason
from drawbar.findings.collector import sentence
from drawbar.model.code import INSTALL_CONTAINER
from drawbar.model.job import Role
from drawbar.model.kind import Manifest
from drawbar.model.labels import GATE_CONTAINER
from drawbar.model.observed import PodEvent
from drawbar.model.pod import Pod, Waiting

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
_NORMAL_WAITS = frozenset({"", "ContainerCreating", "PodInitializing", "CrashLoopBackOff"})
# The kubelet alternates between the error and a back-off, which since 1.32 quotes the error.
_BARE_BACK_OFF = re.compile(r'Back-off pulling image "[^"]*"')
_PULL_PREFIXES = re.compile(
    r"(Back-off pulling image|failed to pull and unpack image|failed to resolve reference"
    r'|Failed to apply default image tag|couldn\'t parse image name) "(?P<image>[^"]*)"(: |$)'
    r"|ErrImagePull: |rpc error: code = \w+ desc = |failed to do request: "
)
# What follows says that preemption would not help, or is an internal error of that step.
_PREEMPTION_DETAILS = re.compile(
    r" (no new claims to deallocate, )?preemption: .*|(?<=\.) not found$"
)
# Said of a node that other pods' leaving would not help. Newer schedulers say it of too small ones.
_NO_NODE_FITS = re.compile(r"preemption: 0/(\d+) nodes are available: \1 Preemption is not helpful")
# What keeps a pod off a node only for now: a cordon, a node's condition, or a pod yet to come.
_MAY_PASS = re.compile(r"were unschedulable|taint \{node\.(\w+\.)?kubernetes\.io/|pod affinity")
_POD_AND_CONTAINER = re.compile(r' \(pod: "[^"]*", container: [^)]*\)')
_MISSING_CONFIG = re.compile(
    r'(secret|configmap) "[^"]*" not found|couldn\'t find key.*|\w+ references non-existent .*',
    re.IGNORECASE,
)
_VOLUME = re.compile(r"persistentvolume|volume node affinity|volume binding", re.IGNORECASE)


class Wait(Struct, frozen=True):
    reason: Reason
    message: str
    is_usual: bool = False  # part of every start-up, so worth a finding only when it lasts
    is_vague: bool = False  # an earlier message for the same reason says more
    container: str = ""  # whose log would say more
    fits_no_node: bool = False


SETTING_UP = Wait(Reason.Starting, "The pods are being set up", True)


def diagnose(pod: Pod, role: Role, *, has_old_template: bool) -> Wait | None:
    """Say why a pod has not started, or return None if it waits only for the start gate."""
    if not pod.spec.node_name:
        return _unscheduled(pod, role.pod_spec)
    containers = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    for container in containers:
        waiting = container.state.waiting
        if waiting and waiting.reason not in _NORMAL_WAITS:
            return _container_error(
                waiting, "" if has_old_template else _image(role, container.name)
            )
    for step in pod.init_steps:
        if step.state.running and step.name == GATE_CONTAINER and pod.is_gated:
            return None
        if step.state.running and step.name != GATE_CONTAINER:
            if step.restart_count:
                message = f"Init container {step.name} has failed before, and runs again"
                return Wait(
                    Reason.InitContainerFailed, message, True, is_vague=True, container=step.name
                )
            if step.name == INSTALL_CONTAINER:
                return Wait(Reason.InstallingRequirements, "pip is still installing", True)
            message = f"Init container {step.name} is still running"
            return Wait(Reason.InitContainerRunning, message, True, container=step.name)
    for container in containers:
        if container.state.waiting and container.state.waiting.reason == "CrashLoopBackOff":
            message = f"Container {container.name} keeps failing, so training has not begun"
            return Wait(Reason.InitContainerFailed, message, True, container=container.name)
    return SETTING_UP


def from_event(event: PodEvent) -> Wait | None:
    if event.reason == "Pulling":
        return Wait(Reason.PullingImage, event.message, True)
    if event.reason in ("FailedMount", "FailedAttachVolume", "FailedMapVolume"):
        if missing := _MISSING_CONFIG.search(event.message):
            return Wait(Reason.ConfigMissing, f"A volume cannot be filled: {missing[0]}")
        return Wait(Reason.VolumeNotReady, event.message)
    # The pod's status will soon report these two, in more detail.
    if event.reason.startswith("Failed") and event.reason not in ("Failed", "FailedScheduling"):
        # Each attempt to create a sandbox has a new ID, which would look like a new cause.
        return Wait(Reason.CannotStart, re.sub(r' ?"?[0-9a-f]{64}"?', "", event.message), True)
    return None


def _unscheduled(pod: Pod, template: Manifest) -> Wait:
    if pod.spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in pod.spec.scheduling_gates)
        return Wait(Reason.SchedulingGated, f"Scheduling waits for {gates}")
    condition = pod.condition("PodScheduled", "False")
    if condition is None or condition.reason == "SchedulingGated":
        scheduler = template.get("schedulerName")
        hint = f"; check that the scheduler {scheduler} is installed" if scheduler else ""
        return Wait(Reason.Unschedulable, f"No scheduler has looked at the pod{hint}", True)
    text = sentence(_PREEMPTION_DETAILS.sub("", condition.message) or condition.reason)
    if not _VOLUME.search(text):
        is_hopeless = bool(_NO_NODE_FITS.search(condition.message)) and not _MAY_PASS.search(text)
        return Wait(Reason.Unschedulable, f"The scheduler says: {text}", fits_no_node=is_hopeless)
    sources = (volume.get("persistentVolumeClaim") for volume in template.get("volumes") or ())
    claims = [str(source.get("claimName")) for source in sources if source]
    which = f" The template claims {listed(claims)}." if claims and '"' not in text else ""
    return Wait(Reason.VolumeNotReady, f"The scheduler says: {text}{which}")


def _image(role: Role, container: str) -> str:
    """The container's image in the template, or empty if a webhook added the container."""
    spec, name = role.pod_spec, role.container if container == GATE_CONTAINER else container
    containers = (*(spec.get("containers") or ()), *(spec.get("initContainers") or ()))
    return next((str(c.get("image", "")) for c in containers if c.get("name") == name), "")


def _container_error(waiting: Waiting, image: str) -> Wait:
    text = waiting.message or waiting.reason
    if waiting.reason in _PULL_ERRORS:
        resolved = [match["image"] for match in _PULL_PREFIXES.finditer(text) if match["image"]]
        why = _PULL_PREFIXES.sub("", text).removeprefix(f"{resolved[-1]}: " if resolved else "")
        image = image or "".join(resolved[-1:])
        message = ": ".join(filter(None, [f"Cannot pull the image {image}".strip(), why]))
        return Wait(Reason.ImagePullFailed, message, is_vague=bool(_BARE_BACK_OFF.fullmatch(text)))
    if missing := _MISSING_CONFIG.search(text):
        return Wait(Reason.ConfigMissing, f"A variable cannot be set: {missing[0]}")
    why = _POD_AND_CONTAINER.sub("", text)
    return Wait(Reason.CannotStart, f"Cannot create the container: {why}")
