"""`Framework`: how the replicas of a job train together, whichever API the job is written in."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import ClassVar

from msgspec import Struct

from drawbar.common.diagnostics import Diagnostic
from drawbar.model.job import Job, Replica, Role
from drawbar.model.kind import Manifest
from drawbar.model.pod import Pod
from drawbar.model.policy import JobPolicy
from drawbar.model.site import Site


class RoleKind(Struct, frozen=True):
    """A role that a job may have."""

    name: str
    single: bool = False  # at most one replica
    required: bool = False
    default_replicas: int = 1
    idle: bool = False  # as `Role.is_idle`


class Variable(Struct, frozen=True):
    """An environment variable that a framework sets."""

    name: str
    value: str | int
    forced: bool = True  # it overrides the user's value, as ranks, sizes and addresses do
    from_field: bool = False  # the value is a field path, such as `status.podIP`
    drawbar_only: bool = False  # Kubeflow does not set it, so unless forced, `envFrom` overrides it


class Peers(Struct, frozen=True):
    """How one replica reaches the others."""

    job: Job
    site: Site
    aliases: Mapping[Replica, str] = {}
    addresses: Mapping[Replica, str] = {}  # IPs that stay valid for as long as this replica runs

    @property
    def is_local(self) -> bool:
        return self.site.loopback is not None

    def name(self, replica: Replica) -> str:
        """The replica's host name, which is the same in every pod."""
        return "127.0.0.1" if self.is_local else self.job.host_name(replica)

    def host(self, replica: Replica) -> str:
        """The best address to connect to, which after a restart may be the lead's IP."""
        return self.aliases.get(replica) or self.name(replica)

    def port(self, replica: Replica) -> int:
        if self.site.loopback:
            return self.site.loopback.ports[replica]
        return self.job.role(replica.role).port


class Lifetime(Enum):
    """How long a job keeps an object other than a pod."""

    ACTIVE = auto()  # kept up to date, and deleted when the job is suspended or ends
    JOB = auto()  # kept up to date until the job is deleted, as pods that are left may need it
    SHARED = auto()  # as JOB, but if someone else's object has the name, that one is used as it is
    # Created if missing, and never watched, changed or deleted. A back end gives an SSH Secret its
    # keys. With empty `ownerReferences`, the object outlives the job.
    CREATE_ONLY = auto()


class ChildSpec(Struct, frozen=True):
    manifest: Manifest
    lifetime: Lifetime = Lifetime.ACTIVE

    @property
    def key(self) -> tuple[str, str]:
        return self.manifest["kind"], self.manifest["metadata"]["name"]


class Framework:
    roles: ClassVar[tuple[RoleKind, ...]] = ()  # empty if a runtime defines them
    worker_role: ClassVar[str] = "Worker"  # the one that `run --workers` resizes
    variables_for_all: ClassVar[bool] = True  # or only for the training container
    execs_into_pods: ClassVar[bool] = False  # one replica starts processes in the others
    # The kinds of `children`, for the operator's watches and rights.
    watched_kinds: ClassVar[tuple[str, ...]] = ()
    create_only_kinds: ClassVar[tuple[str, ...]] = ()

    def policy(self, job: Job) -> JobPolicy:
        """How the job starts, restarts and ends. It has a role, but may have problems."""
        raise NotImplementedError

    def variables(self, job: Job, replica: Replica, peers: Peers) -> Iterable[Variable]:
        """The environment variables by which a replica finds its rank and its peers."""
        raise NotImplementedError

    def training_container(self, job: Job, role: Role) -> str:
        """The name of the container that trains. The job may have problems."""
        return role.container

    def template(self, job: Job, role: Role, site: Site) -> Manifest:
        """The role's pod template, with whatever the framework adds to it."""
        return role.template

    def pod_options(self, job: Job) -> Manifest:
        """Those of the job's `options` that a pod is made from, and so keeps after an edit."""
        return {}

    def finish_pod(self, pod: Manifest, replica: Replica, peers: Peers) -> Manifest:
        """Make the last changes to a pod, in a copy, since it shares parts with other pods."""
        return pod

    def children(self, job: Job, pods: Mapping[Replica, Pod], site: Site) -> Iterable[ChildSpec]:
        """The other objects of a job that has roles. They are created before its pods."""
        return ()

    def ranked_replicas(self, job: Job) -> list[Replica]:
        """The replicas in order of rank. None under MPI, where the launcher prints for all."""
        if any(role.name.lower() == "launcher" for role in job.roles):
            return []
        return job.members("Chief", "Master", self.worker_role)

    def on_one_machine(self, job: Job) -> Job:
        """The job without whatever only makes sense between machines."""
        return job

    def problems(self, job: Job) -> Iterable[Diagnostic]:
        """Errors in a job that is otherwise well formed."""
        return ()

    def ignored_fields(self, job: Job) -> Iterable[Diagnostic]:
        """Fields that are accepted, as Kubeflow accepts them, and do nothing in this job."""
        return ()

    def lint(self, job: Job) -> Iterable[Diagnostic]:
        """Warnings about a valid job that would hang or mislead."""
        return ()

    def differences(self, job: Job) -> Iterable[Diagnostic]:
        """Where a valid job runs differently than under Kubeflow, as docs/migration.md lists."""
        return ()


def shared_children(framework: Framework, job: Job) -> set[tuple[str, str]]:
    """The kinds and names of the job's children that someone else may provide."""
    children = framework.children(job, {}, Site()) if job.roles else ()
    return {child.key for child in children if child.lifetime is Lifetime.SHARED}


def mounted_volumes(pod: Manifest) -> set[str]:
    containers = (*pod.get("initContainers", ()), *pod["containers"])
    return {mount["name"] for each in containers for mount in each.get("volumeMounts", ())}
