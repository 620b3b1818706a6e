"""The `Api` of Training Operator's kinds, whose manifests hold a map of roles."""

from collections.abc import Callable, Iterator, Mapping

from msgspec import structs

from drawbar.apis.base import KUBEFLOW, Api
from drawbar.apis.fields import pod_template
from drawbar.apis.kubeflow_v1.crds import crd
from drawbar.apis.kubeflow_v1.kinds import V1Kind, spec_schema
from drawbar.apis.kubeflow_v1.reading import parse_job, parse_status
from drawbar.apis.kubeflow_v1.versions import upgrade
from drawbar.apis.misspellings import KEYS
from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.base import Framework, Variable
from drawbar.frameworks.lint import last_variables
from drawbar.model.job import Job, Role, RuntimeRef
from drawbar.model.kind import Manifest

_KEPT_BY_KUBEFLOW = ("I_MPI_HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP_EXEC")


class V1Api(Api):
    kind: V1Kind
    upstream = KUBEFLOW
    read_status = staticmethod(parse_status)

    def __init__(self, kind: V1Kind, framework: Framework) -> None:
        self.kind, self.framework = kind, framework
        self.versions = (kind.version, *kind.served_versions, *kind.readable_versions)
        self.foreign_versions = kind.foreign_versions
        self.is_scalable = kind.scalable
        self.kueue_integration = f"{kind.group}/{kind.singular}" if kind.is_queued_by_kueue else ""

    def read(self, manifest: Manifest) -> Job:
        return self.validated(self.parse(manifest))

    def parse(self, manifest: Manifest) -> Job:
        job, trainer = parse_job(self.kind, manifest), self.framework.training_container
        roles = (structs.replace(role, container=trainer(job, role)) for role in job.roles)
        return structs.replace(job, roles=tuple(roles))

    def upgrade(self, manifest: Manifest) -> tuple[Manifest, list[Diagnostic]]:
        upgraded, version = upgrade(self.kind, manifest), manifest["apiVersion"]
        if version.rpartition("/")[2] in self.kind.readable_versions:
            advice = f"{version} is not served by a cluster; `drawbar convert` rewrites it as v1"
            upgraded.notes.append(Diagnostic("apiVersion", advice))
        return upgraded.spec, upgraded.notes

    def differences(self, job: Job) -> Iterator[Diagnostic]:
        for role in job.roles:
            yield from _kept_user_values(role, last_variables(self.framework, job, role))
        yield from super().differences(job)

    def spec_schema(self) -> Manifest:
        spec = spec_schema(self.kind, pod_template(), pod_template())
        spec["properties"][self.kind.replica_field][KEYS] = [role.name for role in self.kind.roles]
        return spec

    def definitions(self) -> list[Manifest]:
        return [crd(self.kind)]

    def is_own_crd(self, crd: Manifest) -> bool:
        roots = (v.get("schema", {}).get("openAPIV3Schema", {}) for v in crd["spec"]["versions"])
        statuses = (root.get("properties", {}).get("status", {}) for root in roots)
        return any("findings" in status.get("properties", {}) for status in statuses)

    def smallest_spec(self, runtime: RuntimeRef | None = None, image: str = "") -> Manifest:
        container = {"name": self.kind.container or "main", "image": image or "trial"}
        role = {"replicas": 1, "template": {"spec": {"containers": [container]}}}
        worker = self.framework.worker_role
        names = (each.name for each in self.kind.roles if each.required or each.name == worker)
        return {self.kind.replica_field: dict.fromkeys(names, role)}

    def edit_pods(
        self, manifest: Manifest, job: Job, change: Callable[[Role, Manifest, Manifest], object]
    ) -> Manifest:
        field = self.kind.replica_field
        specs = dict(manifest["spec"].get(field) or {})
        for role in job.roles:
            pod = dict(specs[role.name]["template"]["spec"])
            pod["containers"] = containers = [dict(container) for container in pod["containers"]]
            named = (each for each in containers if each.get("name") == role.container)
            change(role, pod, next(named, containers[0]))
            template = {**specs[role.name]["template"], "spec": pod}
            specs[role.name] = {**specs[role.name], "template": template}
        return {**manifest, "spec": {**manifest["spec"], field: specs}}


def _kept_user_values(role: Role, ours: Mapping[str, Variable]) -> Iterator[Diagnostic]:
    for index, entry in enumerate(role.trainer.get("env", ())):
        name, value = entry["name"], None if "valueFrom" in entry else entry.get("value", "")
        default = ours.get(name)
        if default is None or default.forced or default.drawbar_only or name in _KEPT_BY_KUBEFLOW:
            continue
        is_alike = name == "PYTHONUNBUFFERED" and value not in ("", "0")
        if not is_alike and value != str(default.value):
            yield Diagnostic(
                f"{role.trainer_path}.env[{index}]",
                f"this value of {name} is used, where Kubeflow replaces it with its own; "
                "remove it if you do not want that",
            )
