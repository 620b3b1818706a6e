"""`Job`: Drawbar's own model of a training job, whichever API it was written in."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from drawbar.common.diagnostics import Diagnostic
from drawbar.model import labels as keys
from drawbar.model.kind import Kind, Manifest, RestartPolicy
from drawbar.model.resources import neutral_resources
from drawbar.model.status import Status

CleanPodPolicy = Literal["None", "Running", "All"]

MANAGED_HERE = "kubeflow.org/training-operator"
MANAGED_BY_KUEUE = "kueue.x-k8s.io/multikueue"
MAX_REPLICAS = 16_384


class Replica(NamedTuple):
    role: str
    number: int  # the index within the role


class RuntimeRef(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Naming(Struct, frozen=True):
    """How a job's API names its pods."""

    pod: str = "{job}-{role}-{index}"
    unindexed: Replica | None = None  # this replica has no index in its name or labels
    subdomain: str = ""  # of the one Service that names all pods, if they share one
    # By role, where its pods are numbered in several groups: the size of each.
    group_sizes: Mapping[str, int] = {}

    def place(self, replica: Replica) -> tuple[int, int]:
        """A replica's group, and its index in that group."""
        size = self.group_sizes.get(replica.role)
        return divmod(replica.number, size) if size else (0, replica.number)


class Role(Struct, frozen=True, kw_only=True):
    name: str
    replicas: int
    template: Manifest  # a PodTemplateSpec, shared and never changed in place
    restart_policy: RestartPolicy
    container: str  # the name of the training container
    port: int
    path: str  # of the role in the manifest
    port_name: str = ""  # if set, each replica has a Service, whose port has this name
    is_idle: bool = False  # it only waits for another role to start processes in it

    @property
    def members(self) -> list[Replica]:
        return [Replica(self.name, number) for number in range(self.replicas)]

    @property
    def pod_spec(self) -> Manifest:
        return self.template.get("spec") or {}

    @property
    def trainer(self) -> Manifest:
        """The training container; empty only in a job that has problems."""
        containers = self.pod_spec.get("containers") or ()
        return next((c for c in containers if c.get("name") == self.container), {})

    @property
    def grace_seconds(self) -> int:
        given = self.pod_spec.get("terminationGracePeriodSeconds")
        return given if isinstance(given, int) else 30

    def container_spec(self, name: str) -> Manifest:
        """Any container of the template; empty for one that Drawbar or a webhook adds."""
        spec = self.pod_spec
        containers = (*(spec.get("containers") or ()), *(spec.get("initContainers") or ()))
        return next((c for c in containers if c.get("name") == name), {})

    @property
    def trainer_path(self) -> str:
        index = self.pod_spec["containers"].index(self.trainer)
        return f"{self.path}.template.spec.containers[{index}]"

    @property
    def like_trainer(self) -> Manifest:
        """Fields for an added init container, so that the pod's admission and size are the same."""
        trainer, shared = self.trainer, ("image", "imagePullPolicy", "securityContext")
        resources = neutral_resources(self.pod_spec)
        return {**{key: trainer[key] for key in shared if key in trainer}, "resources": resources}

    @property
    def command_line(self) -> str:
        """The training container's command and arguments, to be searched and never to be run."""
        trainer = self.trainer
        return " ".join(map(str, [*(trainer.get("command") or ()), *(trainer.get("args") or ())]))


class SchedulingPolicy(Struct, frozen=True, kw_only=True):
    min_available: int | None = None
    queue: str | None = None
    min_resources: Mapping[str, str | int] | None = None
    priority_class: str | None = None
    schedule_timeout_seconds: int | None = None
    gang: Literal["", "volcano", "coscheduling"] = ""  # the scheduler that the job requires
    network_topology: Manifest | None = None


class RunPolicy(Struct, frozen=True, kw_only=True):
    clean_pod_policy: CleanPodPolicy = "None"
    ttl_seconds: int | None = None
    deadline_seconds: int | None = None
    backoff_limit: int | None = None
    suspend: bool = False
    managed_elsewhere: bool = False
    scheduling: SchedulingPolicy = SchedulingPolicy()


class Job(Struct, frozen=True, kw_only=True):
    """A job as read. With `problems`, the faulty fields hold their defaults."""

    kind: Kind
    name: str
    namespace: str = "default"
    uid: str = ""
    created: float = 0.0
    edited: float = 0.0  # when anything but its status last changed, if the API server says
    deleting: bool = False
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    roles: tuple[Role, ...] = ()  # those with replicas, in the kind's order
    roles_path: str = "spec"  # of the field that holds them
    naming: Naming = Naming()
    policy: RunPolicy = RunPolicy()
    options: Mapping[str, Any] = {}  # the kind's other `spec` fields, checked against their schemas
    problems: tuple[Diagnostic, ...] = ()
    status: Status = Status()
    runtime_ref: RuntimeRef | None = None
    runtime: str = ""  # the `spec` of the runtime that gave it its roles, as JSON
    origins: Mapping[str, str] = {}  # where the manifest sets fields of those roles
    empty_roles: tuple[str, ...] = ()  # the paths of those with `replicas: 0`
    # Of the ConfigMaps and Secrets that are known, by kind and name.
    source_keys: Mapping[tuple[str, str], frozenset[str]] = {}

    @property
    def lacks_runtime(self) -> bool:
        return self.runtime_ref is not None and not self.runtime

    def role(self, name: str) -> Role:
        return next(role for role in self.roles if role.name == name)

    def count(self, name: str) -> int:
        """How many replicas a role has; 0 if it is absent."""
        return sum(role.replicas for role in self.roles if role.name == name)

    def members(self, *names: str) -> list[Replica]:
        """The replicas of these roles."""
        return [Replica(name, number) for name in names for number in range(self.count(name))]

    def first(self, *names: str) -> Replica:
        """Replica 0 of the first of these roles that the job has, or else of its first role."""
        return Replica(next((name for name in names if self.count(name)), self.roles[0].name), 0)

    def replicas(self) -> Iterator[Replica]:
        for role in self.roles:
            yield from role.members

    @property
    def size(self) -> int:
        return sum(role.replicas for role in self.roles)

    @property
    def has_replica_services(self) -> bool:
        return any(role.port_name for role in self.roles)

    def pod_name(self, replica: Replica) -> str:
        status = self.status
        if status.adopted_pod and not status.past_attempts and replica == self.naming.unindexed:
            return status.adopted_pod
        return self.usual_pod_name(replica)

    def usual_pod_name(self, replica: Replica) -> str:
        """The name that Drawbar gives the pod. One that it took over from a Job has another."""
        role = replica.role.lower()
        if replica == self.naming.unindexed:
            return f"{self.name}-{role}"
        group, index = self.naming.place(replica)
        return self.naming.pod.format(job=self.name, role=role, group=group, index=index)

    def host_name(self, replica: Replica) -> str:
        name, subdomain = self.pod_name(replica), self.naming.subdomain
        return f"{name}.{subdomain}" if subdomain else name

    @property
    def pod_labels(self) -> dict[str, str]:
        """The labels that select all of the job's pods."""
        return {keys.JOB_NAME: self.name, keys.OPERATOR_NAME: self.kind.controller}

    def replica_labels(self, replica: Replica) -> dict[str, str]:
        labels = {**self.pod_labels, keys.REPLICA_TYPE: replica.role.lower()}
        if replica != self.naming.unindexed:
            labels[keys.REPLICA_INDEX] = str(replica.number)
        return labels
