"""What the user asks of a local run, and the job as it then runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from drawbar.apis.registry import api_of, framework_of, with_runtime_from
from drawbar.common.text import listed
from drawbar.local.errors import Unrunnable
from drawbar.model.env_sources import with_keys_from
from drawbar.model.job import Job, Role
from drawbar.model.kind import Manifest
from drawbar.model.runtimes import no_runtime
from drawbar.model.settings import TTL

MAX_REPLICAS = 128


class Options(Struct, frozen=True, kw_only=True):
    folder: Path  # the working directory
    objects: Sequence[Manifest] = ()  # ConfigMaps and Secrets
    python: str | None = None
    requirements: Sequence[Path] = ()  # the file to install, then those that it includes
    maps: Mapping[str, Path] = {}
    variables: Mapping[str, str] = {}
    command: Sequence[str] = ()
    workers: int | None = None
    skipped: Sequence[str] = ()  # names of containers
    log_dir: Path | None = None
    is_script: bool = False  # the job was made from flags, so a remedy cannot name its manifest

    @property
    def size_flag(self) -> str:
        return "--nodes" if self.is_script else "--workers"


def adapt(job: Job, options: Options) -> Job:
    """Apply the flags, and drop what only a queue or a cluster's housekeeping would act on."""
    job = with_runtime_from(with_keys_from(job, options.objects), options.objects)
    if job.lacks_runtime:
        raise Unrunnable(f"{no_runtime(job)}, or supply it with --with FILE")
    for problem in job.problems:
        raise Unrunnable(str(problem))
    framework = framework_of(job)
    worker = framework.worker_role
    if options.workers is not None and not job.count(worker):
        raise Unrunnable(f"--workers: {job.name} has no {worker} role; leave the flag out")
    others = {
        container["name"]
        for role in job.roles
        for field in ("initContainers", "containers")
        for container in role.pod_spec.get(field) or ()
        if container["name"] != role.container
    }
    for name in options.skipped:
        if name not in others:
            choices = f"choose from {listed(sorted(others), 10)}" if others else "this job has none"
            raise Unrunnable(f"--skip: {name!r} is not an init container or a sidecar; {choices}")
    policy = framework.policy(job)
    roles = (
        _adapt(role, options, worker, is_idle=role.is_idle or not policy.of(role.name).trains)
        for role in job.roles
    )
    local = structs.replace(job.policy, suspend=False, managed_elsewhere=False, ttl_seconds=None)
    job = structs.replace(job, roles=tuple(role for role in roles if role.replicas), policy=local)
    job = structs.replace(job, annotations={k: v for k, v in job.annotations.items() if k != TTL})
    if not job.size or not job.count(framework.policy(job).lead.role):
        raise Unrunnable("--workers: 0 leaves nothing to run; give 1 or more")
    if job.size > MAX_REPLICAS:
        raise Unrunnable(
            f"{job.name} has {job.size} replicas, and a local run takes {MAX_REPLICAS} at most; "
            f"shrink it with {options.size_flag} N"
        )
    if options.workers is not None:
        _check_size(job, options.workers)
    return framework.on_one_machine(job)


def _check_size(job: Job, workers: int) -> None:
    framework = framework_of(job)
    for problem in api_of(job.kind).problems(job):
        raise Unrunnable(f"--workers: with {workers}, {problem}")
    if workers < (fewest := framework.policy(job).of(framework.worker_role).min_replicas or 0):
        raise Unrunnable(
            f"--workers: got {workers}, but this elastic job would wait for {fewest}; "
            "give that many, or lower minReplicas in the manifest"
        )


def _adapt(role: Role, options: Options, worker: str, *, is_idle: bool) -> Role:
    spec = dict(role.pod_spec)
    spec.pop("schedulingGates", None)
    for field in ("initContainers", "containers"):
        present = spec.get(field) or ()
        spec[field] = [c for c in present if c["name"] not in options.skipped or c is role.trainer]
    if options.command and not is_idle:
        # `$(RANK)` works as in a manifest, while a shell's `$$` reaches the shell as typed.
        command = [word.replace("$$", "$$$$") for word in options.command]
        spec["containers"] = [
            {**c, "command": command, "args": []} if c is role.trainer else c
            for c in spec["containers"]
        ]
    resized = role.name == worker and options.workers is not None
    replicas = options.workers or 0 if resized else role.replicas
    return structs.replace(role, template={**role.template, "spec": spec}, replicas=replicas)
