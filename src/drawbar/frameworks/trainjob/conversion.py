"""A PyTorchJob as a TrainJob with a runtime of its own, and what that cannot carry over."""

import re
from collections.abc import Iterator

from drawbar.frameworks.pytorch import PyTorch
from drawbar.frameworks.trainjob import api, shipped
from drawbar.jobs.kind import Manifest
from drawbar.jobs.model import MANAGED_BY_KUEUE, Job, Problem, Role

_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)")
_PLAIN = {
    "RANK": "PET_NODE_RANK",
    "WORLD_SIZE": "PET_NNODES",
    "MASTER_ADDR": "PET_MASTER_ADDR",
    "MASTER_PORT": "PET_MASTER_PORT",
}
_NOT_CARRIED = {
    "ttlSecondsAfterFinished": "a TrainJob stays until it is deleted",
    "schedulingPolicy": "give the runtime a podGroupPolicy, or the job a Kueue queue",
}


def to_trainjob(manifest: Manifest, job: Job) -> tuple[list[Manifest], list[Problem]]:
    """The job is valid, and its manifest is `v1`. One of another kind comes back as it is."""
    if job.kind.name != PyTorch.kind.name:
        is_done = job.kind.name == api.KIND.name
        note = Problem("kind", f"only a PyTorchJob becomes a TrainJob; this {job.kind.name} stays")
        return [manifest], [] if is_done else [note]
    role, policy, metadata = job.roles[-1], job.policy, manifest["metadata"]
    name = metadata.get("name") or metadata["generateName"].rstrip("-")
    limit = 0 if role.restart_policy == "Never" else policy.backoff_limit
    runtime = shipped.runtime(
        name,
        "torch",
        _template(role),
        metadata.get("namespace", ""),
        **({} if limit is None else {"backoffLimit": limit}),
    )
    trainer: Manifest = {"numNodes": job.size}
    if (processes := _processes(job)).isdecimal():
        trainer["numProcPerNode"] = int(processes)
    spec = {
        "runtimeRef": {"kind": api.OWN_RUNTIME, "name": name},
        "trainer": trainer,
        "suspend": policy.suspend,
        "activeDeadlineSeconds": policy.deadline_seconds,
        "managedBy": policy.managed_elsewhere and MANAGED_BY_KUEUE,
    }
    head = {"apiVersion": api.KIND.api_version, "kind": api.KIND.name, "metadata": metadata}
    converted = {**head, "spec": {key: value for key, value in spec.items() if value}}
    return [runtime, converted], list(_losses(manifest, job, role))


def _processes(job: Job) -> str:
    elastic = job.options.get("elasticPolicy", {})
    return str(job.options.get("nprocPerNode") or elastic.get("nProcPerNode") or "auto")


def _needs_plain_variables(role: Role) -> bool:
    """torchrun sets them for its processes, unless its own flags are made from them."""
    line = role.command_line
    return not _LAUNCHER.search(line) or any(name in line for name in _PLAIN)


def _template(role: Role) -> Manifest:
    trainer = {**role.trainer, "name": api.NODE}
    if _needs_plain_variables(role):
        own = [entry for entry in trainer.get("env", ()) if entry["name"] not in _PLAIN]
        trainer["env"] = [*({"name": k, "value": f"$({v})"} for k, v in _PLAIN.items()), *own]
    containers = [trainer if each is role.trainer else each for each in role.pod_spec["containers"]]
    return {**role.template, "spec": {**role.pod_spec, "containers": containers}}


def _losses(manifest: Manifest, job: Job, role: Role) -> Iterator[Problem]:
    def lost(path: str, why: str) -> Problem:
        return Problem(path, f"does not carry over; {why}")

    for other in job.roles[:-1]:
        if other.template != role.template:
            yield lost(f"{other.path}.template", f"every node gets the template of {role.name}")
        if other.restart_policy != role.restart_policy:
            yield lost(f"{other.path}.restartPolicy", f"every node retries as {role.name} does")
    if role.restart_policy in ("ExitCode", "Always"):
        yield lost(f"{role.path}.restartPolicy", "every failure is retried, and no success")
    if role.restart_policy != "Never" and job.policy.backoff_limit is None:
        yield Problem(
            "spec.runPolicy.backoffLimit", "is not set, and a TrainJob then retries 6 times"
        )
    if role.port != job.kind.port:
        yield lost(f"{role.path}.template", f"the port is {api.PORT}, and not {role.port}")
    if "elasticPolicy" in job.options:
        yield lost("spec.elasticPolicy", f"a TrainJob has a fixed size, here {job.size}")
    if not (processes := _processes(job)).isdecimal() and processes != "auto":
        yield lost("spec.nprocPerNode", "a TrainJob runs a process for each GPU, or else each CPU")
    written = manifest["spec"].get("runPolicy", {})
    for field, why in _NOT_CARRIED.items():
        if field in written:
            yield lost(f"spec.runPolicy.{field}", why)
    if written.get("cleanPodPolicy", "Running") != "Running":
        yield lost("spec.runPolicy.cleanPodPolicy", "pods that have ended stay, and the rest go")
    if _needs_plain_variables(role):
        yield Problem(
            f"{role.path}.template",
            f"may read {', '.join(_PLAIN)}, which a TrainJob does not set; they are added to "
            "env, from the PET_ variables that Drawbar puts before it",
        )
