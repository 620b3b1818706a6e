"""Finds the sidecars, ordinary or native, that died while the training container needed them.

Only times of one pod are compared, so the node's clock does not matter.
"""

import math
from collections.abc import Iterator

from msgspec import structs

from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.builder import PlanBuilder
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.clocks import server_time
from drawbar.lifecycle.state.exits import Exit, new_failure
from drawbar.lifecycle.state.probes import killed_by, probe_kill
from drawbar.lifecycle.state.replica_state import trainer_of
from drawbar.model.job import Role
from drawbar.model.pod import NEVER_SEEN, ContainerStatus, Pod, Terminated
from drawbar.model.status import Failure, seconds_of

_STOP_CODES = (130, 137, 143)
_STOP_SECONDS = 5  # a program may stop its sidecar just before it exits, so that the pod ends
_RESTARTS = 2  # from then on a sidecar keeps restarting, whatever its exit code


def sidecar_exits(pod: Pod, role: Role) -> Iterator[tuple[ContainerStatus, Terminated]]:
    """The last fault of each sidecar that has had one."""
    status = pod.status
    native = {c.name for c in pod.spec.init_containers if c.restart_policy == "Always"}
    if not native and len(status.container_statuses) < 2:
        return
    trainer = trainer_of(pod, role.container)
    inits = (c for c in status.init_container_statuses if c.name in native)
    is_stopped = pod.is_terminating or status.reason or pod.spec.active_deadline_seconds == 1
    for sidecar in (*inits, *status.container_statuses):
        if sidecar is trainer or not sidecar.last_exit:
            continue
        for ended in filter(None, (sidecar.state.terminated, sidecar.last_state.terminated)):
            if (
                is_stopped
                and ended is sidecar.state.terminated
                and not _ended_first(ended, trainer)
            ):
                continue
            if _is_fault(sidecar, ended, trainer, is_native=sidecar.name in native):
                yield sidecar, ended
                break


def _ended_first(ended: Terminated, trainer: ContainerStatus) -> bool:
    """Whether it died by itself, though the pod was later stopped."""
    own = trainer.state.terminated
    is_earlier = own and seconds_of(ended.finished_at) < seconds_of(own.finished_at)
    return ended.reason == "OOMKilled" or bool(is_earlier and ended.exit_code not in _STOP_CODES)


def _is_fault(
    sidecar: ContainerStatus, ended: Terminated, trainer: ContainerStatus, *, is_native: bool
) -> bool:
    if ended.reason in (NEVER_SEEN, "Unknown"):  # lost with its node
        return False
    time, run = seconds_of(ended.finished_at), trainer.state.running or trainer.last_exit
    came_back = ended is not sidecar.state.terminated and not sidecar.state.waiting
    if came_back and run and time <= seconds_of(run.started_at):
        return False  # training has not missed it
    if ended.reason == "OOMKilled":
        return True
    done = trainer.state.terminated
    left = (seconds_of(done.finished_at) if done else math.inf) - time
    if (is_native and left <= 0) or (ended.exit_code in _STOP_CODES and left <= _STOP_SECONDS):
        return False
    return ended.exit_code != 0 or sidecar.restart_count >= _RESTARTS


def sidecar_failure(
    snapshot: Snapshot,
    plan: PlanBuilder,
    role: Role,
    pod: Pod,
    exit_: tuple[ContainerStatus, Terminated],
) -> Failure:
    sidecar, ended = exit_
    reason, notes = Reason.SidecarFailed, []
    if ended.reason == "OOMKilled":
        reason, resources = (
            Reason.SidecarOOMKilled,
            role.container_spec(sidecar.name).get("resources"),
        )
        if limit := ((resources or {}).get("limits") or {}).get("memory"):
            notes.append(f"Its memory limit is {limit}.")
    if sidecar.restart_count >= _RESTARTS:
        notes.append("It keeps restarting.")
    time = server_time(pod, ended.finished_at, snapshot.now)
    failure = new_failure(pod, Exit(sidecar, ended), reason, time, " ".join(notes))
    failure = structs.replace(failure, sidecar=True)
    kill = probe_kill(snapshot, plan, role, pod, sidecar.name, ended)
    return killed_by(failure, kill) if kill else failure
