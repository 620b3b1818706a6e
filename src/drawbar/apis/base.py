"""`Api`: how one kind of job is written in Kubernetes. Its `Framework` says how it trains."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import Struct, structs

from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.base import Framework
from drawbar.frameworks.lint import hidden_env_sources, last_variables
from drawbar.model.code import Code
from drawbar.model.job import Job, Replica, Role, RuntimeRef
from drawbar.model.kind import Kind, Manifest
from drawbar.model.status import Status

# The projects that defined the APIs.
KUBEFLOW, TRAINER = "Kubeflow's Training Operator", "Kubeflow Trainer"
MPI_OPERATOR = "MPI Operator"
OWN_VERSION_SUFFIX = "+drawbar"

_MAX_NAME = 63  # of a Service, a host name and a label's value
_MAX_VARIABLE = 131_000  # just under MAX_ARG_STRLEN


class Uneditable(ValueError):
    """The change cannot be made to this manifest. The text gives the remedy."""


class Ownership(Struct, frozen=True):
    """How to tell at run time that another project's controller serves a kind."""

    crd_category: str = ""  # only Drawbar's CRD has it
    marker_config_maps: tuple[str, ...] = ()  # `namespace/name`: each shows that it is installed
    lease: str = ""  # the name of the Lease that it renews while it runs
    lease_namespaces: tuple[str, ...] = ()  # not any, or any team could stop the kind being served
    version_data: Mapping[str, str] = {}  # what Drawbar puts in the first marker, for the SDK

    @property
    def version_config_map(self) -> tuple[str, str]:
        namespace, _, name = self.marker_config_maps[0].partition("/")
        return namespace, name

    def is_own_marker(self, config_map: Manifest) -> bool:
        """Labels prove nothing: they stay if the other project's is applied over Drawbar's."""
        values = (config_map.get("data") or {}).values()
        return any(value.endswith(OWN_VERSION_SUFFIX) for value in values)


class Api:
    kind: Kind
    framework: Framework
    upstream: str  # the project that defined it, such as KUBEFLOW
    versions: tuple[str, ...]  # all that Drawbar reads
    foreign_versions: Mapping[str, str] = {}  # other projects whose CRD has this name, by version
    ownership: Ownership | None = None
    runtime_kinds: tuple[Kind, ...] = ()  # the kinds of object that its jobs take their roles from
    is_scalable: bool = False  # has `/scale`, over its Workers
    kueue_integration: str = ""  # its name in Kueue's `integrations.frameworks`, if it has one
    # Upstream runs it as a JobSet, so Kueue and KAI Scheduler look for one.
    stands_in_for_jobset: bool = False

    # Upstream runs the unindexed replica through a Job that has that replica's name.
    upstream_uses_job: bool = False
    variants: tuple["Api", ...] = ()  # versions in the same CRD whose jobs run differently

    # Reading.

    def for_manifest(self, manifest: Manifest) -> "Api":
        """This API, or the variant that the job was written in. `read` accepts either."""
        return self

    def read(self, manifest: Manifest) -> Job:
        """Read a job. It never raises: what is wrong is in `Job.problems`."""
        raise NotImplementedError

    def validated(self, job: Job) -> Job:
        """Add the problems that can only be looked for in a job that is well formed."""
        if job.problems:
            return job
        problems = self.problems(job) or tuple(_long_variables(self.framework, job))
        return structs.replace(job, problems=problems)

    def problems(self, job: Job) -> tuple[Diagnostic, ...]:
        return (*_long_names(job), *self.framework.problems(job))

    def upgrade(self, manifest: Manifest) -> tuple[Manifest, list[Diagnostic]]:
        """The `spec` in the current version's layout, and warnings about older fields."""
        return manifest.get("spec", {}), []

    def differences(self, job: Job) -> Iterator[Diagnostic]:
        """Where a valid job runs differently than under the upstream project."""
        for role in job.roles:
            yield from hidden_env_sources(job, role, last_variables(self.framework, job, role))
        yield from self.framework.differences(job)

    # Runtimes, if it has any.

    def with_runtime(self, job: Job, runtime: str) -> Job:
        """The job with the roles that a runtime's `spec`, as JSON, gives it."""
        return job

    def shipped_runtimes(self, namespace: str | None = None) -> list[Manifest]:
        """The runtimes that come with Drawbar, for the whole cluster or for one namespace."""
        return []

    def runtime_schema(self) -> Manifest:
        return {}

    # The status.

    def read_status(self, written: Any) -> Status:
        raise NotImplementedError

    def written_status(self, job: Job, status: Status) -> Status | Manifest:
        """What the API server stores, from which `read_status` gives this status back whole."""
        return status

    # Schemas.

    def spec_schema(self) -> Manifest:
        raise NotImplementedError

    def definitions(self) -> list[Manifest]:
        """The CRDs of the kind and of its runtimes."""
        raise NotImplementedError

    def is_own_crd(self, crd: Manifest) -> bool:
        """Whether the CRD is Drawbar's. Labels prove nothing: they stay if another is applied."""
        raise NotImplementedError

    # Writing manifests.

    def smallest_spec(self, runtime: RuntimeRef | None = None, image: str = "") -> Manifest:
        """The smallest `spec` that the CRD accepts."""
        raise NotImplementedError

    def edit_pods(
        self, manifest: Manifest, job: Job, change: Callable[[Role, Manifest, Manifest], object]
    ) -> Manifest:
        """Call `change(role, pod spec, training container)` on copies, for each role."""
        raise NotImplementedError

    def with_code(self, manifest: Manifest, job: Job, code: Code) -> Manifest:
        """The manifest of a job whose training containers run in this code's folder."""

        def change(role: Role, pod: Manifest, trainer: Manifest) -> None:
            if obstacle := code.obstacle(trainer, is_idle=role.is_idle):
                raise Uneditable(f"{role.name} {obstacle}")
            code.mount(pod, trainer)

        return self.edit_pods(manifest, job, change)

    def edit_trainers(
        self, manifest: Manifest, job: Job, change: Callable[[Manifest, bool], object]
    ) -> Manifest:
        """Call `change(container, is_idle)` on a copy of each training container's settings."""
        return self.edit_pods(manifest, job, lambda role, _, each: change(each, role.is_idle))


def _long_names(job: Job) -> Iterator[Diagnostic]:
    last = (Replica(role.name, role.replicas - 1) for role in job.roles)
    longest = max(map(job.pod_name, last), key=len, default="")
    if len(longest) > _MAX_NAME:
        yield Diagnostic(
            "metadata.name",
            f"gives the pod name {longest!r}, which has {len(longest)} characters where "
            f"{_MAX_NAME} are allowed; shorten the job's name by {len(longest) - _MAX_NAME}",
        )


def _long_variables(framework: Framework, job: Job) -> Iterator[Diagnostic]:
    """A variable that lists every replica can outgrow what Linux lets a process start with."""
    for variable in last_variables(framework, job, job.roles[-1]).values():
        if (size := len(str(variable.value))) > _MAX_VARIABLE:
            yield Diagnostic(
                job.roles_path,
                f"has {job.size} replicas, which makes {variable.name} {size} bytes long "
                f"where {_MAX_VARIABLE} are allowed; use fewer, or a shorter job name",
            )
