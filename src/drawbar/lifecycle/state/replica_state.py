"""Judges one pod by its training container. The pod's phase would let a sidecar decide.

The pod's versions are read oldest first, and the first that shows an ending decides.
Every time here is on the API server's clock.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from drawbar.lifecycle.state.clocks import report_time, server_time
from drawbar.lifecycle.state.exits import Exit, failure_of_exit, latest_exit
from drawbar.lifecycle.state.interruptions import (
    failure_of_interruption,
    interruption_of,
    may_have_caused,
    node_loss,
)
from drawbar.model.labels import GATE_CONTAINER
from drawbar.model.pod import MESH_PROXIES, NEVER_SEEN, ContainerStatus, Pod, Terminated
from drawbar.model.pod_history import PodVersion
from drawbar.model.status import Failure, seconds_of


class Order(NamedTuple):
    """When the API server heard of something. Within one second, the resource version tells."""

    time: float
    version: float = 0


NEVER = Order(math.inf)


class Crash(Struct, frozen=True, gc=False):
    """An exit after which the kubelet restarts the container."""

    number: int  # of such exits so far. It skips those that were not seen.
    failure: Failure
    order: Order


class Outage(Struct, frozen=True, gc=False):
    """A time in which the pod's node did not report."""

    failure: Failure
    start: Order
    end: Order = NEVER


class ReplicaState(Struct, frozen=True, gc=False):
    pod: Pod
    started_time: float | None = None  # when the training program last began, if it has
    first_started_time: float | None = None  # as far as is known
    is_running: bool = False
    is_down: bool = False  # between a crash and the restart
    crashes: tuple[Crash, ...] = ()
    outages: tuple[Outage, ...] = ()
    ended: Order | None = None
    failure: Failure | None = None  # with `ended`, unless it succeeded

    @property
    def success_time(self) -> float | None:
        return self.ended.time if self.ended and not self.failure else None


class _Ending(NamedTuple):
    time: float
    failure: Failure | None
    exit: Terminated | None  # that is part of the ending, and so no crash


def judge(
    pod: Pod, versions: Sequence[PodVersion], container: str, now: float, *, is_server: bool = False
) -> ReplicaState:
    """The state of one replica. `versions` lead up to `pod`, and are empty if it has no history."""
    trainer = trainer_of(pod, container)
    if not versions and _is_uneventful(pod, trainer):
        started = _last_start(pod, trainer, now)
        return ReplicaState(pod, started, started, is_running=bool(trainer.state.running))
    crashes: list[Crash] = []
    outages: list[Outage] = []
    ending, first_start = None, None
    for version in versions or (PodVersion(pod),):
        then = version.pod
        was = trainer if then is pod else trainer_of(then, container)
        first_start = first_start or _first_start(then, was, now)
        ending = _ending(version, was, now, is_server=is_server)
        if crash := _crash(version, was, ending, crashes[-1].number if crashes else 0, now):
            crashes.append(crash)
        _follow_node(then, outages, now)
        if ending:
            break
    seen = ReplicaState(pod, None, first_start, crashes=tuple(crashes), outages=tuple(outages))
    if ending:
        order, started = _order(then, ending.time), _last_start(then, was, now)
        return structs.replace(seen, started_time=started, ended=order, failure=ending.failure)
    return structs.replace(
        seen,
        started_time=_last_start(pod, trainer, now),
        first_started_time=first_start or _first_start(pod, trainer, now),
        is_running=bool(trainer.state.running),
        is_down=pod.spec.restart_policy != "Never"
        and any(map(_is_down, _restartable(pod, trainer))),
    )


def late_disruption(version: PodVersion, container: str, now: float) -> Failure | None:
    """A disruption that Kubernetes reports only some time after it has stopped the program."""
    pod = version.pod
    if lost := node_loss(pod):
        return lost
    trainer = trainer_of(pod, container)
    interruption = interruption_of(pod, trainer.state.terminated)
    if interruption and interruption.began is None:
        found = failure_of_interruption(pod, trainer, interruption, now)
    elif trainer.last_exit:
        found = failure_of_exit(version, Exit(trainer, trainer.last_exit), now)
    else:
        return None
    return found if found.disruption else None


def _order(pod: Pod, time: float) -> Order:
    return Order(time, int(pod.metadata.resource_version or 0))


def trainer_of(pod: Pod, name: str) -> ContainerStatus:
    """The training container, which the template may have renamed since the pod was made."""
    others = (c.name for c in pod.spec.containers if c.name not in MESH_PROXIES)
    return pod.container(name) or pod.container(next(others, name)) or ContainerStatus(name)


def _is_uneventful(pod: Pod, trainer: ContainerStatus) -> bool:
    """Whether nothing has ended in the pod, as in nearly every pod on nearly every pass."""
    if trainer.last_exit or trainer.restart_count or pod.is_terminating or pod.has_ended:
        return False
    inits = pod.status.init_container_statuses
    return not (pod.node_lost_time or any(c.restart_count or _is_down(c) for c in inits))


def _last_start(pod: Pod, trainer: ContainerStatus, now: float) -> float | None:
    if trainer.state.running:
        return server_time(pod, trainer.state.running.started_at, now)
    ended = trainer.real_exit
    return server_time(pod, ended.started_at, now) if _has_run(ended) and ended else None


def _first_start(pod: Pod, trainer: ContainerStatus, now: float) -> float | None:
    earlier = trainer.last_state.terminated
    if earlier and _has_run(earlier):
        return server_time(pod, earlier.started_at, now)
    return _last_start(pod, trainer, now)


def _has_run(ended: Terminated | None) -> bool:
    return ended is not None and ended.reason not in ("StartError", NEVER_SEEN)


def _ending(
    version: PodVersion, trainer: ContainerStatus, now: float, *, is_server: bool
) -> _Ending | None:
    pod, policy = version.pod, version.pod.spec.restart_policy
    ended = trainer.last_exit if policy == "Always" else trainer.state.terminated
    failed = trainer
    if policy == "Never" and pod.spec.init_containers and not trainer.real_exit:
        failed = next((step for step in pod.init_steps if _has_failed(step)), trainer)
        ended = failed.state.terminated
    interruption = interruption_of(pod, ended)
    on_its_own = ended and not (interruption and may_have_caused(interruption, version, ended))
    if ended and on_its_own and ended.exit_code == 0 and not (policy == "Always" and is_server):
        return _Ending(report_time(version, ended.finished_at, now), None, ended)
    if interruption and not (on_its_own and policy == "Never"):
        failure = failure_of_interruption(pod, trainer, interruption, now)
        stopped = None if on_its_own else trainer.state.terminated
        return _Ending(failure.time.timestamp(), failure, stopped)
    if pod.has_ended or (ended and policy == "Never"):
        last = Exit(failed, ended) if ended else latest_exit(pod, trainer, None)
        failure = failure_of_exit(version, last, now)
        return _Ending(failure.time.timestamp(), failure, last.state)
    return None


def _restartable(pod: Pod, trainer: ContainerStatus) -> list[ContainerStatus]:
    """The containers whose crashes count."""
    steps = pod.init_steps if pod.spec.init_containers else ()
    return [*(step for step in steps if step.name != GATE_CONTAINER), trainer]


def _has_failed(container: ContainerStatus) -> bool:
    return bool(container.state.terminated and container.state.terminated.exit_code)


def _is_down(container: ContainerStatus) -> bool:
    waiting = container.state.waiting
    return _has_failed(container) or bool(waiting and waiting.reason == "CrashLoopBackOff")


def _crash(
    version: PodVersion, trainer: ContainerStatus, ending: _Ending | None, known: int, now: float
) -> Crash | None:
    """The new restart by the kubelet, if any. An exit counts before it raises `restartCount`."""
    pod, final = version.pod, ending.exit if ending else None
    if pod.spec.restart_policy == "Never":
        return None
    number = 0
    for container in _restartable(pod, trainer):
        is_stopped = ending and ending.failure and container is not trainer
        number += container.restart_count + (_is_down(container) and not is_stopped)
    if final and (_has_failed(trainer) or final is trainer.last_state.terminated):
        number -= 1
    if number <= known:
        return None
    failure = failure_of_exit(version, latest_exit(pod, trainer, final), now)
    time = min(failure.time.timestamp(), ending.time if ending else math.inf)
    order = _order(pod, time)
    return Crash(number, failure, order._replace(version=order.version - 0.5 * bool(ending)))


def _follow_node(pod: Pod, outages: list[Outage], now: float) -> None:
    lost, is_open = node_loss(pod), bool(outages) and outages[-1].end is NEVER
    if lost and not is_open:
        outages.append(Outage(lost, _order(pod, lost.time.timestamp())))
    elif is_open and not lost:
        back = _order(pod, seconds_of(pod.metadata.status_write_time, now))
        outages[-1] = structs.replace(outages[-1], end=back)
