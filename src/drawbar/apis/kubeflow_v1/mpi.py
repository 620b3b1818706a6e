"""MPIJob's two versions, which share one CRD and need different pods.

With no webhook, the API server serves every job at both and converts only `apiVersion`. So each
version gives `spec.writtenAs` its own name as the default, and a rule forbids changing it.
"""

from collections.abc import Iterator

from msgspec import structs

from drawbar.apis import fields
from drawbar.apis.base import MPI_OPERATOR, Api, Ownership
from drawbar.apis.crd_types import RULES
from drawbar.apis.kubeflow_v1 import crd_rules, crds
from drawbar.apis.kubeflow_v1.api import V1Api
from drawbar.apis.kubeflow_v1.kinds import MPI_JOB, V1Kind
from drawbar.apis.schema import BOOLEAN, STRING, one_of
from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.mpi.framework import MPI
from drawbar.frameworks.mpi.over_ssh import DEFAULTS, MPIOverSSH
from drawbar.model.job import Job, SchedulingPolicy
from drawbar.model.kind import Manifest

V1, V2 = "v1", "v2beta1"
WRITTEN_AS = "writtenAs"
_BACKOFF_LIMIT = 6  # that of the Job in which MPI Operator runs the Launcher
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_OPTIONS = {
    **MPI_JOB.options,
    "runLauncherAsWorker": BOOLEAN,
    "sshAuthMountPath": STRING,
    "mpiImplementation": one_of(["OpenMPI", "Intel", "MPICH"]),
    "launcherCreationPolicy": STRING,
    WRITTEN_AS: one_of([V1, V2]),
}
_DESCRIPTIONS = {
    "slotsPerWorker": "The number of ranks on each host.",
    "mainContainer": "v1 only: the Worker's container in which ranks run.",
    "runLauncherAsWorker": "v2beta1 only: whether the Launcher runs ranks too.",
    "sshAuthMountPath": "v2beta1 only: the folder in which the SSH keys are mounted.",
    "mpiImplementation": "v2beta1 only: the library that the host file and variables are for.",
    "launcherCreationPolicy": "v2beta1 only: AtStartup, or WaitForWorkersReady.",
    WRITTEN_AS: "The version at which the job was created, which decides how it runs: v1 through "
    "kubectl exec, and v2beta1 over SSH. The API server sets it.",
}


class _V2Kind(V1Kind, frozen=True, eq=False):
    @property
    def controller(self) -> str:
        return "mpi-operator"


_V1_KIND = structs.replace(MPI_JOB, options=_OPTIONS)
_V2_KIND = structs.replace(
    _V2Kind(**structs.asdict(MPI_JOB)),
    version=V2,
    options={**_OPTIONS, "slotsPerWorker": fields.COUNT},
    managers=("kubeflow.org/mpi-operator", *MPI_JOB.managers),
    has_job_service=True,
)
# Both versions store every field, or a write through one would drop the other's.
_STORED = structs.replace(_V1_KIND, options=_V2_KIND.options, managers=_V2_KIND.managers)
_OWNERSHIP = Ownership(lease="mpi-operator", lease_namespaces=("mpi-operator", "kubeflow"))


class _V2Api(V1Api):
    upstream = MPI_OPERATOR
    ownership = _OWNERSHIP
    upstream_uses_job = True

    def read(self, manifest: Manifest) -> Job:
        job = self.parse(manifest)
        given = {key: value for key, value in job.options.items() if value != ""}
        # A Job retries the Launcher under `Never` too, in a new pod.
        roles = tuple(
            structs.replace(role, restart_policy="OnFailure")
            if role.name == "Launcher" and role.restart_policy == "Never"
            else role
            for role in job.roles
        )
        limit, status = job.policy.backoff_limit, job.status
        policy = structs.replace(
            job.policy,
            backoff_limit=_BACKOFF_LIMIT if limit is None else limit,
            # MPI Operator never deletes a job, so one that it finished is kept.
            ttl_seconds=job.policy.ttl_seconds if status.memory or not status.is_finished else None,
            scheduling=_scheduling(job),
        )
        problems = (*job.problems, *_uncounted_workers(job, manifest))
        naming = structs.replace(job.naming, subdomain=job.name)
        job = structs.replace(job, roles=roles, naming=naming, policy=policy, problems=problems)
        return self.validated(structs.replace(job, options=DEFAULTS | given))


class MPIJobApi(V1Api):
    """The `v1` API, which hands a job that was written as `v2beta1` to the other."""

    ownership = _OWNERSHIP

    def __init__(self) -> None:
        super().__init__(_V1_KIND, MPI())
        self._v2 = _V2Api(_V2_KIND, MPIOverSSH())
        self.variants = (self._v2,)

    def for_manifest(self, manifest: Manifest) -> Api:
        spec = manifest.get("spec")
        marked = spec.get(WRITTEN_AS) if isinstance(spec, dict) else None
        is_v2 = marked == V2 if marked else manifest.get("apiVersion") == _V2_KIND.api_version
        return self._v2 if is_v2 else self

    def read(self, manifest: Manifest) -> Job:
        if isinstance(manifest, dict) and self.for_manifest(manifest) is not self:
            return self._v2.read(manifest)
        job = self.parse(manifest)
        # A patch through v2beta1 adds that version's defaults.
        own = {k: v for k, v in job.options.items() if k in MPI_JOB.options}
        others = [k for k, v in job.options.items() if k not in own and DEFAULTS.get(k, v) != v]
        options = {**own, "ignored": others} if others else own
        return self.validated(structs.replace(job, options=options))

    def upgrade(self, manifest: Manifest) -> tuple[Manifest, list[Diagnostic]]:
        spec, notes = super().upgrade(manifest)
        if manifest["apiVersion"] == _V2_KIND.api_version:
            message = f"is {V1}, so the job runs without SSH; remove it to run as {V2}"
            notes.append(Diagnostic(f"spec.{WRITTEN_AS}", message))
        return spec, notes

    def definitions(self) -> list[Manifest]:
        return [crds.definition(self.kind, [_version(V1), _version(V2)])]


def _version(name: str) -> Manifest:
    """The versions differ only in their defaults, since any job can be written through either."""
    version = crds.version(_STORED, V1)
    root = version["schema"]["openAPIV3Schema"]
    spec = root["properties"]["spec"]
    for field, text in _DESCRIPTIONS.items():
        spec["properties"][field]["description"] = text
    for field, value in {**(DEFAULTS if name == V2 else {}), WRITTEN_AS: name}.items():
        spec["properties"][field]["default"] = value
    root[RULES] = crd_rules.name_rules(_V2_KIND, unless=f"@.spec.{WRITTEN_AS} == '{V1}'")
    spec[RULES] += [
        {
            "rule": f"self.{WRITTEN_AS} == oldSelf.{WRITTEN_AS}",
            "message": "cannot be changed; replace the job through the apiVersion at which it was "
            "created, or patch it, or delete it and create it again",
            "fieldPath": f".{WRITTEN_AS}",
        },
        crd_rules.rule(
            f"@.{WRITTEN_AS} != '{V1}' || !has(@.slotsPerWorker) || @.slotsPerWorker > 0",
            "is 0; write 1 or more",
            ".slotsPerWorker",
        ),
    ]
    return {**version, "name": name, "storage": name == V1}


def _scheduling(job: Job) -> SchedulingPolicy:
    given = job.policy.scheduling
    classes = (role.pod_spec.get("priorityClassName") for role in job.roles)
    return structs.replace(
        given,
        queue=given.queue or job.annotations.get(_VOLCANO_QUEUE),
        priority_class=given.priority_class or next(filter(None, classes), None),
    )


def _uncounted_workers(job: Job, manifest: Manifest) -> Iterator[Diagnostic]:
    """MPI Operator refuses these, and Kueue would charge for one."""
    worker = None if job.problems else manifest["spec"][MPI_JOB.replica_field].get("Worker")
    if worker is not None and worker.get("replicas") is None:
        message = "is missing; write 1 or more, or remove the role"
        yield Diagnostic(f"{job.roles_path}.Worker.replicas", message)
