"""The APIs that Drawbar serves, and the one way from a manifest to a `Job`."""

from collections.abc import Iterator, Mapping, Sequence

from drawbar.apis.base import Api
from drawbar.apis.kubeflow_v1 import kinds
from drawbar.apis.kubeflow_v1.api import V1Api
from drawbar.apis.kubeflow_v1.mpi import MPIJobApi
from drawbar.apis.trainjob.api import TrainJobApi
from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.base import Framework
from drawbar.frameworks.jax import JAX
from drawbar.frameworks.lint import last_variables, overridden_variables, unset_in_init_containers
from drawbar.frameworks.mxnet import MXNet
from drawbar.frameworks.paddle import Paddle
from drawbar.frameworks.pytorch.framework import PyTorch
from drawbar.frameworks.tensorflow import TensorFlow
from drawbar.frameworks.xgboost import XGBoost
from drawbar.model.env_sources import with_keys_from
from drawbar.model.job import Job
from drawbar.model.kind import Kind, Manifest
from drawbar.model.runtimes import find_runtime

# By the name of the kind, which is how flags and commands choose one.
APIS: Mapping[str, Api] = {
    api.kind.name: api
    for api in (
        V1Api(kinds.PYTORCH_JOB, PyTorch()),
        V1Api(kinds.MX_JOB, MXNet()),
        V1Api(kinds.TF_JOB, TensorFlow()),
        V1Api(kinds.XGBOOST_JOB, XGBoost()),
        MPIJobApi(),
        V1Api(kinds.JAX_JOB, JAX()),
        V1Api(kinds.PADDLE_JOB, Paddle()),
        TrainJobApi(),
    )
}
KINDS = tuple(api.kind for api in APIS.values())
_BY_GROUP_VERSION_KIND = {
    (f"{api.kind.group}/{version}", api.kind.name): api
    for main in APIS.values()
    for api in (main, *main.variants)
    for version in api.versions
}


def find_api(api_version: str, kind: str) -> Api | None:
    return _BY_GROUP_VERSION_KIND.get((api_version, kind))


def api_of(kind: Kind) -> Api:
    return _BY_GROUP_VERSION_KIND[kind.api_version, kind.name]


def framework_of(job: Job) -> Framework:
    return api_of(job.kind).framework


def read_job(manifest: Manifest, beside: Sequence[Manifest] | None = None) -> Job:
    """Read a manifest of a known kind. It never raises: what is wrong is in `Job.problems`.

    `beside` is for a job from a file, and holds the file's other objects.
    """
    job = APIS[manifest["kind"]].read(manifest)
    return job if beside is None else with_runtime_from(with_keys_from(job, beside), beside)


def with_runtime_from(job: Job, objects: Sequence[Manifest]) -> Job:
    """Give a job its runtime without a cluster: one of these objects, or a shipped one."""
    if job.runtime_ref is None:
        return job
    api = api_of(job.kind)
    shipped = [*api.shipped_runtimes(), *api.shipped_runtimes(job.namespace)]
    runtime = find_runtime(job.runtime_ref, [*objects, *shipped])
    return api.with_runtime(job, runtime) if runtime else job


def resolve_runtime(job: Job, current: str) -> Job:
    """Give a stored job its runtime: the copy in its status, or else the current one."""
    if not job.lacks_runtime:
        return job
    stored = job.status.memory.runtime if job.status.memory else ""
    runtime = stored or ("" if job.status.is_finished else current)
    return api_of(job.kind).with_runtime(job, runtime) if runtime else job


def lint_job(job: Job) -> Iterator[Diagnostic]:
    """Everything that `check` warns of in a valid job, apart from its pod templates."""
    api = api_of(job.kind)
    for role in job.roles:
        ours = last_variables(api.framework, job, role)
        yield from overridden_variables(role, ours)
        yield from unset_in_init_containers(role, ours)
    yield from api.framework.ignored_fields(job)
    yield from api.framework.lint(job)
    yield from api.differences(job)
