"""Turns the exit of a container into a `Failure`, dated by the API server's clock."""

from typing import NamedTuple

from msgspec import structs

from drawbar.common.text import head
from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import exit_reason, with_cause
from drawbar.findings.logs import excerpt
from drawbar.lifecycle.state.clocks import report_time
from drawbar.model.pod import NEVER_SEEN, ContainerStatus, Pod, Terminated
from drawbar.model.pod_history import PodVersion
from drawbar.model.runs import latest_run
from drawbar.model.status import MAX_MESSAGE_BYTES, MAX_OUTPUT_BYTES, Failure, moment, seconds_of

_LOST_BY_NODE = (("Unknown", 255), (NEVER_SEEN, 137))  # after a reboot; after the disk was wiped


class Exit(NamedTuple):
    container: ContainerStatus
    state: Terminated | None


def latest_exit(pod: Pod, trainer: ContainerStatus, left_out: Terminated | None) -> Exit:
    """The last exit of the trainer or of an init container, which runs again after a reboot."""

    def last(container: ContainerStatus) -> Exit:
        states = (container.state.terminated, container.last_state.terminated)
        return Exit(container, next((s for s in states if s and s is not left_out), None))

    own = last(trainer)
    steps = [each for each in map(last, pod.init_steps) if each.state and each.state.exit_code]
    return max(
        [own, *steps] if own.state and own.state.reason != NEVER_SEEN else steps,
        key=lambda each: seconds_of(each.state.finished_at if each.state else None),
        default=own,
    )


def failure_of_exit(version: PodVersion, exit_: Exit, now: float) -> Failure:
    pod, (container, ended) = version.pod, exit_
    if ended is None:
        time = seconds_of(pod.metadata.status_write_time, now)
        return new_failure(pod, exit_, Reason.ReplicaFailed, time, pod.status.message)
    return failure_at(pod, container, ended, report_time(version, ended.finished_at, now))


def failure_at(pod: Pod, container: ContainerStatus, ended: Terminated, time: float) -> Failure:
    exit_ = Exit(container, ended)
    if (ended.reason, ended.exit_code) in _LOST_BY_NODE:
        message = "The node restarted, or lost the container."
        return structs.replace(
            new_failure(pod, exit_, Reason.NodeLost, time, message), disruption=True
        )
    is_init = container in pod.init_steps
    reason = exit_reason(
        ended.reason, ended.exit_code, ended.message, is_init=is_init, container=container.name
    )
    return with_cause(new_failure(pod, exit_, reason, time))


def new_failure(pod: Pod, exit_: Exit, reason: Reason, time: float, message: str = "") -> Failure:
    container, ended = exit_
    ended = ended if ended and ended.reason != NEVER_SEEN else None
    return Failure(
        time=moment(time),
        reason=reason.name,
        pod=pod.name,
        node=pod.spec.node_name,
        container=container.name,
        exit_code=ended.exit_code if ended else None,
        message=head(message, MAX_MESSAGE_BYTES),
        output=excerpt(latest_run(ended.message), MAX_OUTPUT_BYTES) if ended else "",
        init_container=any(step.name == container.name for step in pod.init_steps),
    )
