"""The fields of a pod that the lifecycle reads. The rest is never decoded, so caches stay small."""

from datetime import datetime

from msgspec import Struct, field, structs

from drawbar.model import labels as keys

MESH_PROXIES = frozenset({"istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane"})
NEVER_SEEN = "ContainerStatusUnknown"  # the kubelet's made-up exit of a container it cannot find
_START_ERROR = "unable to start container process: "  # as runc words it, with exit code 128


class View(Struct, frozen=True, rename="camel", gc=False):
    """The fields of an API object that Drawbar reads."""


class Labels(View, frozen=True):
    role: str = field(default="", name=keys.REPLICA_TYPE)
    attempt: str | None = field(default=None, name=keys.ATTEMPT)
    replacement: str = field(default="0", name=keys.REPLACEMENT)


class Annotations(View, frozen=True):
    gate: str = field(default="", name=keys.GATE)
    digest: str = field(default="", name=keys.DIGEST)
    template: str = field(default="", name=keys.TEMPLATE)
    monitor_port: str = field(default="", name=keys.MONITOR_PORT)
    monitor_fault: str = field(default="", name=keys.MONITOR_FAULT)
    in_place: str = field(default="", name=keys.IN_PLACE)


class Owner(View, frozen=True):
    uid: str = ""
    controller: bool = False


class Metadata(View, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: Labels = Labels()
    annotations: Annotations = Annotations()
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0

    @property
    def controller_uid(self) -> str | None:
        return next((owner.uid for owner in self.owner_references if owner.controller), None)


class _StatusFields(View, frozen=True):
    container_statuses: View | None = field(default=None, name="f:containerStatuses")


class _Fields(View, frozen=True):
    status: _StatusFields | None = field(default=None, name="f:status")


class LastWrite(View, frozen=True):
    """An entry of `managedFields`: what one client wrote, and when by the API server's clock."""

    time: datetime | None = None
    fields: _Fields = field(default=_Fields(), name="fieldsV1")


class PodMetadata(Metadata, frozen=True):
    managed_fields: tuple[LastWrite, ...] = ()

    @property
    def status_write_time(self) -> datetime | None:
        times = (w.time for w in self.managed_fields if w.time and w.fields.status)
        return max(times, default=None)

    @property
    def kubelet_write_time(self) -> datetime | None:
        for write in self.managed_fields:
            if write.fields.status and write.fields.status.container_statuses:
                return write.time
        return None

    @property
    def deletion_request_time(self) -> float | None:
        deleted = self.deletion_timestamp
        return deleted.timestamp() - self.deletion_grace_period_seconds if deleted else None


class Named(View, frozen=True):
    name: str = ""


class InitContainer(View, frozen=True):
    name: str
    restart_policy: str = ""  # `Always` makes it a native sidecar


class PodSpec(View, frozen=True):
    node_name: str = ""
    restart_policy: str = "Always"
    containers: tuple[Named, ...] = ()
    init_containers: tuple[InitContainer, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    readiness_gates: tuple[Named, ...] = ()
    active_deadline_seconds: int | None = None


class Waiting(View, frozen=True):
    reason: str = ""
    message: str = ""


class Running(View, frozen=True):
    started_at: datetime | None = None


class Terminated(View, frozen=True):
    exit_code: int
    reason: str = ""
    message: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None

    def __post_init__(self) -> None:
        # Under the monitor the container does start, and reports a bad command as runc would.
        if self.exit_code == 128 and self.message.startswith(_START_ERROR):
            structs.force_setattr(self, "reason", "StartError")


class ContainerState(View, frozen=True):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(View, frozen=True):
    name: str
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()

    @property
    def last_exit(self) -> Terminated | None:
        return self.state.terminated or self.last_state.terminated

    @property
    def real_exit(self) -> Terminated | None:
        """The last exit, unless the kubelet made it up."""
        ended = self.last_exit
        return ended if ended and ended.reason != NEVER_SEEN else None

    @property
    def has_log(self) -> bool:
        exits = (self.state.terminated, self.last_state.terminated)
        return bool(self.state.running) or any(e and e.reason != NEVER_SEEN for e in exits)


class Condition(View, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class PodCondition(Condition, frozen=True):
    last_transition_time: datetime | None = None


class PodStatus(View, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    pod_ip: str = field(default="", name="podIP")
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(View, frozen=True):
    metadata: PodMetadata
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def is_terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def condition(self, type_: str, status: str = "True") -> PodCondition | None:
        for condition in self.status.conditions:
            if condition.type == type_ and condition.status == status:
                return condition
        return None

    def container(self, name: str) -> ContainerStatus | None:
        for container in (*self.status.container_statuses, *self.status.init_container_statuses):
            if container.name == name:
                return container
        return None

    @property
    def init_steps(self) -> list[ContainerStatus]:
        """The init containers that must finish first, which native sidecars need not."""
        sidecars = {c.name for c in self.spec.init_containers if c.restart_policy == "Always"}
        return [c for c in self.status.init_container_statuses if c.name not in sidecars]

    @property
    def is_gated(self) -> bool:
        """Whether the pod has a start gate that was not opened yet."""
        return not self.metadata.annotations.gate and any(
            container.name == keys.GATE_CONTAINER for container in self.spec.init_containers
        )

    @property
    def proxy(self) -> str | None:
        """The name of the mesh's sidecar, if the pod has one."""
        names = [c.name for c in self.spec.containers] + [c.name for c in self.spec.init_containers]
        return next((name for name in names if name in MESH_PROXIES), None)

    @property
    def has_stopped(self) -> bool:
        """Whether every container has exited for good. The phase follows a moment later."""
        if self.has_ended:
            return True
        policy, containers = self.spec.restart_policy, self.status.container_statuses
        return bool(containers) and all(
            (ended := container.state.terminated)
            and (policy == "Never" or (policy == "OnFailure" and ended.exit_code == 0))
            for container in containers
        )

    @property
    def node_lost_time(self) -> datetime | None:
        """Since when the pod's node has not reported, which needs no right to see Nodes.

        The node controller then clears `Ready` alone, where a kubelet would clear
        `ContainersReady` with it. A pod that was never ready gives no sign until it is evicted for
        the node's taint and passes its grace period, so that time may lie ahead.
        """
        if self.has_ended:
            return None
        unready = self.condition("Ready", "False")
        if unready and self.condition("ContainersReady") and not self.spec.readiness_gates:
            return unready.last_transition_time
        target = self.condition("DisruptionTarget")
        if target and target.reason == "DeletionByTaintManager":
            return self.metadata.deletion_timestamp
        return None
