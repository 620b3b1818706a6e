"""The report's row for each pod. It names the state as kubectl does, by the lifecycle's rules."""

from datetime import datetime

from msgspec import Struct

from drawbar.lifecycle.state.interruptions import was_stopped
from drawbar.lifecycle.state.replica_state import trainer_of
from drawbar.model import labels as keys
from drawbar.model.job import Job, Role
from drawbar.model.observed import PodEvent
from drawbar.model.pod import ContainerStatus, Pod
from drawbar.model.status import moment


class LastOutput(Struct, frozen=True):
    """The end of a training container's output, and when it last printed."""

    text: str
    time: float | None = None


class ReplicaRow(Struct, frozen=True, rename="camel", kw_only=True):
    pod: str
    role: str
    state: str
    exit_code: int | None = None
    restarts: int = 0
    node: str = ""
    last_line: str = ""
    last_output_time: datetime | None = None
    event: str = ""


def logged_container(job: Job, pod: Pod) -> ContainerStatus | None:
    """Choose whose log to show: the training container, or until it runs an init container."""
    role = _role_of(job, pod)
    containers = (role and pod.container(role.container), *reversed(pod.init_steps))
    return next((each for each in containers if each and each.has_log), None)


def _role_of(job: Job, pod: Pod) -> Role | None:
    return next((r for r in job.roles if r.name.lower() == pod.metadata.labels.role), None)


def replica_row(
    job: Job, pod: Pod, output: LastOutput | None, event: PodEvent | None
) -> ReplicaRow:
    role = _role_of(job, pod)
    trainer = trainer_of(pod, role.container) if role else None
    ended = trainer.real_exit if trainer and not trainer.state.running else None
    text = output.text if output else ended.message if ended else ""
    return ReplicaRow(
        pod=pod.name,
        role=role.name if role else pod.metadata.labels.role,
        state=_state(pod, trainer),
        exit_code=ended.exit_code if ended else None,
        restarts=trainer.restart_count if trainer else 0,
        node=pod.spec.node_name,
        last_line=text.rstrip().rpartition("\n")[2].strip(),
        last_output_time=moment(output.time) if output and output.time else None,
        event=f"{event.reason}: {event.message}" if event else "",
    )


def _state(pod: Pod, trainer: ContainerStatus | None) -> str:
    if pod.node_lost_time:
        return "NodeLost"
    if pod.is_terminating and pod.metadata.finalizers:
        return "Terminating"
    if trainer and (ended := trainer.state.terminated):
        if was_stopped(pod, ended):
            return "Stopped"
        if ended.exit_code == 0:
            return "Succeeded"
        if pod.spec.active_deadline_seconds == 1:  # how Drawbar stops a pod and keeps its logs
            return "Stopped"
        return pod.status.reason or ("Failed" if ended.reason in ("", "Error") else ended.reason)
    for step in pod.init_steps:
        ended = step.state.terminated
        if ended and ended.exit_code and not was_stopped(pod, ended):
            return "Init:Failed"
    if pod.is_terminating:
        return "Stopped" if pod.has_ended else "Terminating"
    if pod.status.reason:
        return pod.status.reason
    if trainer and trainer.state.running:
        return "Running"
    if unplaced := pod.condition("PodScheduled", "False"):
        return unplaced.reason or "Pending"
    for step in pod.init_steps:
        if step.state.running:
            return "Waiting" if step.name == keys.GATE_CONTAINER else f"Init:{step.name}"
        if step.state.waiting and step.state.waiting.reason not in ("", "PodInitializing"):
            return f"Init:{step.state.waiting.reason}"
    return (trainer and trainer.state.waiting and trainer.state.waiting.reason) or pod.status.phase
