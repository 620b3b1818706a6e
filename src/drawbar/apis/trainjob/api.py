"""The `Api` of TrainJob, whose roles come from a runtime."""

from collections.abc import Callable

from drawbar.apis.base import OWN_VERSION_SUFFIX, TRAINER, Api, Ownership, Uneditable
from drawbar.apis.fields import pod_template
from drawbar.apis.trainjob import crds, reading, schemas, shipped
from drawbar.apis.trainjob import status as statuses
from drawbar.common.merge import merged
from drawbar.frameworks.trainjob.framework import TrainJob
from drawbar.model.code import Code
from drawbar.model.job import Job, RuntimeRef
from drawbar.model.kind import Manifest
from drawbar.model.status import Status


class TrainJobApi(Api):
    kind = schemas.TRAIN_JOB
    framework = TrainJob()
    upstream = TRAINER
    versions = (schemas.TRAIN_JOB.version,)
    ownership = Ownership(
        schemas.CRD_CATEGORY,
        ("kubeflow-system/kubeflow-trainer-public", "kubeflow/kubeflow-trainer-public"),
        version_data={"kubeflow_trainer_version": shipped.TRAINER_VERSION + OWN_VERSION_SUFFIX},
    )
    runtime_kinds = schemas.RUNTIMES
    kueue_integration = f"{schemas.TRAIN_JOB.group}/{schemas.TRAIN_JOB.singular}"
    stands_in_for_jobset = True
    read_status = staticmethod(statuses.read)
    spec_schema = staticmethod(schemas.job_spec)
    definitions = staticmethod(crds.definitions)

    def read(self, manifest: Manifest) -> Job:
        job = reading.read(manifest)
        return self._with_stored_runtime(job, job.status)

    def _with_stored_runtime(self, job: Job, status: Status) -> Job:
        stored = status.memory.runtime if status.memory else ""
        return self.with_runtime(job, stored) if stored and not job.runtime else job

    def with_runtime(self, job: Job, runtime: str) -> Job:
        return self.validated(reading.with_runtime(job, runtime))

    def shipped_runtimes(self, namespace: str | None = None) -> list[Manifest]:
        return shipped.runtimes(namespace)

    def runtime_schema(self) -> Manifest:
        return schemas.runtime_spec(pod_template())

    def written_status(self, job: Job, status: Status) -> Manifest:
        return statuses.write(self._with_stored_runtime(job, status), status)

    def is_own_crd(self, crd: Manifest) -> bool:
        return schemas.CRD_CATEGORY in crd["spec"]["names"].get("categories", ())

    def smallest_spec(self, runtime: RuntimeRef | None = None, image: str = "") -> Manifest:
        reference = runtime._asdict() if runtime else {"name": "trial"}
        return {"runtimeRef": reference, **({"trainer": {"image": image}} if image else {})}

    def with_code(self, manifest: Manifest, job: Job, code: Code) -> Manifest:
        """An annotation, since a patch cannot set `workingDir` and Kueue may drop a patch."""
        changed = merged(manifest, {"metadata": {"annotations": code.annotation}})
        if job.runtime:
            for problem in self.with_runtime(self.read(changed), job.runtime).problems:
                raise Uneditable(str(problem))
        return changed

    def edit_trainers(
        self, manifest: Manifest, job: Job, change: Callable[[Manifest, bool], object]
    ) -> Manifest:
        written = manifest["spec"].get("trainer") or {}
        trainer = dict(written)
        change(trainer, False)
        if trainer.get("command") is not written.get("command"):
            trainer.setdefault("args", [])  # or the runtime's would follow the new command
        return {**manifest, "spec": {**manifest["spec"], "trainer": trainer}}
