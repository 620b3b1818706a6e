"""The kinds that Drawbar serves, and the one way from a manifest to a `Job`."""

from collections.abc import Mapping

from msgspec import structs

from drawbar.frameworks.base import Framework
from drawbar.frameworks.jax import JAX
from drawbar.frameworks.mpi import MPI
from drawbar.frameworks.mxnet import MXNet
from drawbar.frameworks.paddle import Paddle
from drawbar.frameworks.pytorch import PyTorch
from drawbar.frameworks.tensorflow import TensorFlow
from drawbar.frameworks.xgboost import XGBoost
from drawbar.jobs.kind import Manifest
from drawbar.jobs.model import Job
from drawbar.jobs.parse import parse_job

FRAMEWORKS: Mapping[str, Framework] = {
    framework.kind.name: framework
    for framework in (PyTorch(), MXNet(), TensorFlow(), XGBoost(), MPI(), JAX(), Paddle())
}


def framework_of(job: Job) -> Framework:
    return FRAMEWORKS[job.kind.name]


def read_job(manifest: Manifest) -> Job:
    """Read a manifest of a known kind. It never raises: what is wrong is in `Job.problems`."""
    framework = FRAMEWORKS[manifest["kind"]]
    job = parse_job(framework.kind, manifest)
    roles = (structs.replace(r, container=framework.training_container(job, r)) for r in job.roles)
    job = structs.replace(job, roles=tuple(roles))
    if job.problems:
        return job
    problems = (*framework.name_problems(job), *framework.problems(job))
    return structs.replace(job, problems=problems or tuple(framework.size_problems(job)))
