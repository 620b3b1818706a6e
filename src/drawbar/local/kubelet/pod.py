"""One pod, run as a kubelet would run it, and reported as an API server would show it.

Nothing here judges the job: it follows the pod's own `restartPolicy`, and no other rule.
"""

import selectors
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Literal

import msgspec
from msgspec import structs

from drawbar.common.backoff import backoff
from drawbar.local.errors import Unrunnable
from drawbar.local.kubelet.launch import Launcher
from drawbar.local.kubelet.log import Log
from drawbar.local.kubelet.variables import ADDRESS, NODE
from drawbar.local.process.processes import START_ERROR, Exit, Launch, Process
from drawbar.model import labels as keys
from drawbar.model.kind import Manifest
from drawbar.model.logs import MAX_LOG_BYTES
from drawbar.model.pod import (
    ContainerState,
    ContainerStatus,
    Metadata,
    Pod,
    PodCondition,
    PodMetadata,
    PodSpec,
    PodStatus,
    Running,
    Terminated,
    Waiting,
)

_DEFAULT_GRACE_SECONDS = 30
# A kubelet's back-off, in the quicker form of its ReduceDefaultCrashLoopBackOffDecay gate.
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS, _HEALTHY_SECONDS = 1.0, 60.0, 600.0

Part = Literal["init", "sidecar", "main"]


class Container:
    def __init__(self, spec: Manifest, part: Part, policy: str, log: Log | None) -> None:
        self.spec = spec
        self.name: str = spec["name"]
        self.part = part
        self.log = log  # None for the start gate, which needs no process
        self.process: Process | None = None
        self.status = ContainerStatus(self.name, state=_waiting("PodInitializing"))
        self.restart_at: float | None = None
        self.started_at: float | None = None
        self._previous_output = ""
        self._policy = "Always" if part == "sidecar" else policy
        self._crashes = 0  # since it last ran long enough to count as healthy

    @property
    def is_running(self) -> bool:
        return self.status.state.running is not None

    @property
    def has_succeeded(self) -> bool:
        ended = self.status.state.terminated
        return ended is not None and ended.exit_code == 0

    @property
    def is_done(self) -> bool:
        """Whether it has ended and will not start again."""
        return self.status.state.terminated is not None and self.restart_at is None

    def output(self, restart: int) -> str:
        """The end of one run's output. As on a node, only the last two runs have any."""
        if self.log and self.started_at is not None and restart == self.status.restart_count:
            return self.log.last(MAX_LOG_BYTES)
        return self._previous_output if restart == self.status.restart_count - 1 else ""

    def mark_started(self, now: float) -> None:
        self._previous_output = self.output(self.status.restart_count)
        self.status = ContainerStatus(
            self.name,
            restart_count=self.status.restart_count + (self.started_at is not None),
            state=ContainerState(running=Running(_at(now))),
            last_state=ContainerState(terminated=self.status.last_exit),
        )
        self.started_at, self.restart_at = now, None

    def mark_ended(self, exit_: Exit, written: str = "") -> None:
        started = self.started_at or exit_.time
        reason, message = "Completed", ""
        if exit_.start_error:
            reason, message = "StartError", exit_.start_error
        elif exit_.code:
            reason, message = "Error", written or (self.log.tail if self.log else "")
        ended = Terminated(exit_.code, reason, message, _at(started), _at(exit_.time))
        self.status = structs.replace(self.status, state=ContainerState(terminated=ended))
        always = self._policy == "Always" and self.part != "init"
        if always or (exit_.code and self._policy != "Never"):
            crashes = 0 if exit_.time - started > _HEALTHY_SECONDS else self._crashes
            delay = backoff(crashes, _FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)
            self.restart_at, self._crashes = exit_.time + (delay if crashes else 0), crashes + 1

    def mark_backing_off(self) -> None:
        if self.status.state.terminated:
            state = _waiting("CrashLoopBackOff", f"back-off restarting container {self.name}")
            self.status = structs.replace(self.status, state=state, last_state=self.status.state)

    def cancel_restart(self) -> None:
        if self.restart_at is not None:
            ended = ContainerState(terminated=self.status.last_exit)
            self.status = structs.replace(self.status, state=ended)
            self.restart_at = None


def _at(seconds: float) -> datetime:
    """Convert without rounding: ranks exit within a millisecond, and the first is the cause."""
    return datetime.fromtimestamp(seconds, UTC)


def _waiting(reason: str, message: str = "") -> ContainerState:
    return ContainerState(waiting=Waiting(reason, message))


class LocalPod:
    """A pod. `collect` records exits and `advance` acts on them, so a plan can come between."""

    def __init__(
        self,
        manifest: Manifest,
        trainer: str,
        launcher: Launcher,
        selector: selectors.BaseSelector,
        log_of: Callable[[str], Log],
        now: float,
    ) -> None:
        self.manifest = manifest
        self.trainer = trainer
        self.launcher = launcher
        self._selector = selector
        spec = manifest["spec"]
        self._metadata = msgspec.convert(manifest["metadata"], PodMetadata)
        read = {key: value for key, value in spec.items() if value is not None}
        self._spec = structs.replace(msgspec.convert(read, PodSpec), node_name=NODE)
        self.name, self.uid = self._metadata.name, self._metadata.uid
        parts: list[tuple[Manifest, Part]] = [
            (c, "sidecar" if c.get("restartPolicy") == "Always" else "init")
            for c in spec.get("initContainers") or ()
        ]
        parts += [(c, "main") for c in spec["containers"]]
        policy = self._spec.restart_policy
        self.containers = [
            Container(c, part, policy, None if _is_gate(c) else log_of(c["name"]))
            for c, part in parts
        ]
        self._grace = int(read.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS))
        limit = self._spec.active_deadline_seconds
        self._deadline = None if limit is None else now + limit
        self._kill_at: float | None = None  # set once the pod is on its way down
        self._reason = ""
        self._conditions: dict[str, PodCondition] = {}

    def verify(self) -> None:
        """Raise `Unrunnable` now, before anything starts, for all that can be known now."""
        is_first = True
        for container in self.containers:
            if container.log:
                self._prepare(container, verify=is_first)
                is_first &= container.part == "main"

    def annotate(self, annotations: dict[str, str]) -> None:
        metadata = self.manifest["metadata"]
        metadata["annotations"] = {**(metadata.get("annotations") or {}), **annotations}
        seen = msgspec.convert(metadata, Metadata).annotations
        self._metadata = structs.replace(self._metadata, annotations=seen)
        self.launcher.volumes.refresh()

    def expire(self, now: float) -> None:
        self._spec = structs.replace(self._spec, active_deadline_seconds=1)
        self._deadline = now

    def delete(self, now: float, *, force: bool = False) -> None:
        if not self._metadata.deletion_timestamp:
            self._metadata = structs.replace(
                self._metadata,
                deletion_timestamp=_at(now + self._grace),
                deletion_grace_period_seconds=self._grace,
            )
        self._stop(now if force else now + self._grace)

    @property
    def is_gone(self) -> bool:
        return self._metadata.deletion_timestamp is not None and self._is_idle

    @property
    def processes(self) -> list[Process]:
        return [container.process for container in self.containers if container.process]

    def wake_times(self) -> Iterator[float | None]:
        if self._kill_at is None and not self._is_over:
            yield self._deadline
            # A restart also waits for the old processes to go, and their going wakes us.
            yield from (c.restart_at for c in self.containers if not c.process)
        elif not self._is_idle:
            yield self._kill_at

    def collect(self) -> None:
        for container in self.containers:
            process = container.process
            if process and process.exit and container.is_running:
                if container.log:
                    container.log.flush()
                is_trainer = container.name == self.trainer
                written = self.launcher.termination_message() if is_trainer else ""
                container.mark_ended(process.exit, written)
                if self.launcher.execs:
                    self.launcher.execs.close(self.name, container.name)
                if self._kill_at is not None:
                    container.cancel_restart()
            if process and process.is_gone:
                container.process = None

    def advance(self, now: float) -> None:
        if self._kill_at is None and self._is_over:
            self._stop(now + self._grace)
        elif self._kill_at is None and self._deadline is not None and now >= self._deadline:
            self._reason = "DeadlineExceeded"
            self._stop(now + self._grace)
        if self._kill_at is not None:
            self._signal_containers(now, is_overdue=now >= self._kill_at)
            return
        for container in self.containers:
            self._start_if_due(container, now)
            if container.part == "init" and not container.has_succeeded:
                break

    def view(self, now: float) -> Pod:
        mains = [c for c in self.containers if c.part == "main"]
        inits = [c for c in self.containers if c.part != "main"]
        is_initialised = all(c.has_succeeded for c in inits if c.part == "init")
        is_ready = all(c.is_running for c in self.containers if c.part != "init")
        if self._reason and not any(c.is_running for c in self.containers):
            phase = "Failed"  # at once, or the exit would be judged without its reason
        elif (self._is_over or self._kill_at is not None) and self._is_idle:
            phase = "Succeeded" if all(c.has_succeeded for c in mains) else "Failed"
        else:
            phase = "Running" if all(c.started_at for c in mains) else "Pending"
        fixed = {"PodScheduled": True, "Initialized": is_initialised}
        for type_, holds in {**fixed, "ContainersReady": is_ready, "Ready": is_ready}.items():
            if type_ not in self._conditions or self._conditions[type_].status != str(holds):
                self._conditions[type_] = PodCondition(type_, str(holds), "", "", _at(now))
        reason = self._reason if phase == "Failed" else ""
        status = PodStatus(
            phase=phase,
            reason=reason,
            message=reason and "The pod was active for longer than its activeDeadlineSeconds",
            pod_ip=ADDRESS,
            conditions=tuple(self._conditions.values()),
            container_statuses=tuple(c.status for c in mains),
            init_container_statuses=tuple(c.status for c in inits),
        )
        return Pod(self._metadata, self._spec, status)

    @property
    def _is_idle(self) -> bool:
        return not any(c.process or c.is_running for c in self.containers)

    @property
    def _is_over(self) -> bool:
        """Whether only sidecars could still be running."""
        return all(c.is_done for c in self.containers if c.part == "main") or any(
            c.is_done and not c.has_succeeded for c in self.containers if c.part == "init"
        )

    def _start_if_due(self, container: Container, now: float) -> None:
        if container.started_at is None:
            self._start(container, now)
        elif container.restart_at is not None and now < container.restart_at:
            container.mark_backing_off()
        elif container.restart_at is not None and not container.process:
            self._start(container, now)
        if not container.log and container.is_running and self._metadata.annotations.gate:
            container.mark_ended(Exit(0, now))

    def _start(self, container: Container, now: float) -> None:
        container.mark_started(now)
        if container.log:
            container.log.begin()
            try:
                launch = self._prepare(container)
                if self.launcher.execs:
                    self.launcher.execs.open(self.name, container.name, launch)
                container.process = Process(launch, self._selector, container.log.feed)
            except (Unrunnable, OSError) as error:
                container.mark_ended(Exit(START_ERROR, now, str(error)))

    def _prepare(self, container: Container, *, verify: bool = True) -> Launch:
        is_trainer = container.name == self.trainer
        try:
            return self.launcher.prepare(container.spec, is_trainer=is_trainer, verify=verify)
        except (Unrunnable, OSError) as error:
            raise Unrunnable(f"{self.name}, container {container.name}: {error}") from error

    def _stop(self, kill_at: float) -> None:
        self._kill_at = kill_at if self._kill_at is None else min(kill_at, self._kill_at)
        for container in self.containers:
            container.cancel_restart()

    def _signal_containers(self, now: float, *, is_overdue: bool) -> None:
        """Sidecars are asked to stop after the others have, the last one first."""
        others = [c for c in self.containers if c.part != "sidecar" and (c.process or c.is_running)]
        sidecars = [c for c in self.containers if c.part == "sidecar" and c.process]
        for container in others + sidecars if is_overdue else others or sidecars[-1:]:
            if not container.process:
                container.mark_ended(Exit(143, now))  # the gate, as its shell takes SIGTERM
                container.cancel_restart()
            elif is_overdue:
                container.process.kill()
            else:
                container.process.terminate()
        if is_overdue:
            self._kill_at = now + 1  # the keepers need a moment, and their going wakes us


def _is_gate(container: Manifest) -> bool:
    return bool(container["name"] == keys.GATE_CONTAINER)
