"""The kinds that Drawbar serves, and the one way from a manifest to a `Job`."""

from collections.abc import Mapping

from msgspec import structs

from drawbar.frameworks.base import Framework
from drawbar.frameworks.mxnet import MXNet
from drawbar.frameworks.pytorch import PyTorch
from drawbar.jobs.kind import Manifest
from drawbar.jobs.model import Job
from drawbar.jobs.parse import parse_job

FRAMEWORKS: Mapping[str, Framework] = {
    framework.kind.name: framework for framework in (PyTorch(), MXNet())
}


def framework_of(job: Job) -> Framework:
    return FRAMEWORKS[job.kind.name]


def read_job(manifest: Manifest) -> Job:
    """Read a manifest of a known kind. It never raises: what is wrong is in `Job.problems`."""
    framework = FRAMEWORKS[manifest["kind"]]
    job = parse_job(framework.kind, manifest)
    if job.problems:
        return job
    problems = (*framework.name_problems(job), *framework.problems(job))
    return structs.replace(job, problems=problems or tuple(framework.size_problems(job)))
