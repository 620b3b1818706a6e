"""Converts a PyTorchJob to a TrainJob and a runtime, and warns of what does not carry over."""

import json
import re
from collections.abc import Iterator
from typing import Any

from drawbar.apis.kubeflow_v1.kinds import PYTORCH_JOB
from drawbar.apis.trainjob import schemas, shipped
from drawbar.apis.trainjob.api import TrainJobApi
from drawbar.common.diagnostics import Diagnostic
from drawbar.common.merge import merged
from drawbar.frameworks.pytorch import torchrun
from drawbar.frameworks.trainjob import terms
from drawbar.model.job import MANAGED_BY_KUEUE, Job, Role
from drawbar.model.kind import Manifest
from drawbar.model.runtimes import runtime_json
from drawbar.model.settings import TTL

_PLAIN = {
    "RANK": "PET_NODE_RANK",
    "WORLD_SIZE": "PET_NNODES",
    "MASTER_ADDR": "PET_MASTER_ADDR",
    "MASTER_PORT": "PET_MASTER_PORT",
}
_MENTION = re.compile(rf"\b({'|'.join(_PLAIN)})\b")
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_APPARMOR = "container.apparmor.security.beta.kubernetes.io"
_NOT_CARRIED = {
    "schedulingPolicy": "give the runtime a podGroupPolicy, or the job a Kueue queue",
}


def to_trainjob(manifest: Manifest, job: Job) -> tuple[list[Manifest], list[Diagnostic]]:
    """Convert a valid job whose manifest is `v1`. One of another kind is returned unchanged."""
    if job.kind.name != PYTORCH_JOB.name:
        is_done = job.kind.name == schemas.TRAIN_JOB.name
        message = f"only a PyTorchJob becomes a TrainJob; this {job.kind.name} stays"
        return [manifest], [] if is_done else [Diagnostic("kind", message)]
    role, policy, metadata = job.roles[-1], job.policy, manifest["metadata"]
    name = metadata.get("name") or metadata["generateName"].rstrip("-")
    limit = 0 if role.restart_policy == "Never" else policy.backoff_limit
    retries = {} if limit is None else {"backoffLimit": limit}
    namespace = metadata.get("namespace", "")
    runtime = shipped.runtime(name, "torch", _template(job, role), namespace, **retries)
    if sidecars := [c["name"] for c in role.pod_spec["containers"] if c is not role.trainer]:
        targets = [{"jobName": terms.NODE, "containerNames": sidecars}]
        runtime["spec"]["mlPolicy"]["torch"] = {"envInjection": {"targets": targets}}
    trainer: Manifest = {"numNodes": job.size}
    if (processes := torchrun.asked_processes(job)).isdecimal():
        trainer["numProcPerNode"] = int(processes)
    spec = {
        "runtimeRef": {"kind": schemas.OWN_RUNTIME, "name": name},
        "trainer": trainer,
        "suspend": policy.suspend,
        "activeDeadlineSeconds": policy.deadline_seconds,
        "managedBy": policy.managed_elsewhere and MANAGED_BY_KUEUE,
    }
    if policy.ttl_seconds is not None:
        metadata = merged(metadata, {"annotations": {TTL: f"{policy.ttl_seconds}s"}})
    kind = schemas.TRAIN_JOB
    head = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
    converted = {**head, "spec": {key: value for key, value in spec.items() if value}}
    named = {**converted, "metadata": {"name": job.name}}
    notes = [*_not_carried_over(manifest, job, role), *_old_hosts(job, role)]
    return [runtime, converted], [*notes, *_faults(named, runtime, role)]


def _needs_plain_variables(role: Role, container: Manifest) -> bool:
    """Whether it may read RANK and the like, which torchrun sets only for its own processes."""
    if container is role.trainer and not torchrun.is_named(role):
        return True
    values = [entry.get("value") for entry in container.get("env", ())]
    text = json.dumps([container.get("command"), container.get("args"), values])
    return bool(_MENTION.search(text))


def _counted_processes(job: Job, role: Role) -> int | None:
    """The PyTorchJob's WORLD_SIZE, if that counts more than pods."""
    is_set = job.count("Master") or "elasticPolicy" not in job.options
    size = torchrun.world_size(job) if is_set else job.size
    return None if size == job.size else size


def _template(job: Job, role: Role) -> Manifest:
    plain = {name: f"$({source})" for name, source in _PLAIN.items()}
    if size := _counted_processes(job, role):
        plain["WORLD_SIZE"] = str(size)
    containers = []
    for given in role.pod_spec["containers"]:
        container = {**given, "name": terms.NODE} if given is role.trainer else dict(given)
        if _needs_plain_variables(role, given):
            own = [entry for entry in given.get("env", ()) if entry["name"] not in plain]
            container["env"] = [*({"name": k, "value": v} for k, v in plain.items()), *own]
        containers.append(container)
    template = {**role.template, "spec": {**role.pod_spec, "containers": containers}}
    renamed: Manifest = _renamed(template, role.container)
    return renamed


def _renamed(value: Any, old: str) -> Any:
    """A copy in which references to the training container use its new name."""
    if isinstance(value, list):
        return [_renamed(item, old) for item in value]
    if not isinstance(value, dict):
        return value
    changed = {}
    for key, item in value.items():
        refers = key in ("containerName", _DEFAULT_CONTAINER) and item == old
        new_key = f"{_APPARMOR}/{terms.NODE}" if key == f"{_APPARMOR}/{old}" else key
        changed[new_key] = terms.NODE if refers else _renamed(item, old)
    return changed


def _old_hosts(job: Job, role: Role) -> Iterator[Diagnostic]:
    words = set(re.findall(r"[a-z0-9]+(?:-+[a-z0-9]+)*", json.dumps(role.template, default=str)))
    for rank, replica in enumerate(job.replicas()):
        if (old := job.host_name(replica)) in words:
            new = f"{job.name}-{terms.NODE}-0-{rank}.{job.name}"
            message = f"names the host {old}, which becomes {new}; write that instead"
            yield Diagnostic(f"{role.path}.template", message)


def _faults(converted: Manifest, runtime: Manifest, role: Role) -> Iterator[Diagnostic]:
    """What `check` would say of the result, at the place where the PyTorchJob has it."""
    api = TrainJobApi()
    job = api.with_runtime(api.read(converted), runtime_json(runtime))
    for problem in job.problems or api.framework.ignored_fields(job):
        path = problem.path.replace(job.roles[0].path, role.path) if job.roles else problem.path
        yield Diagnostic(path, f"{problem.message} (in the TrainJob)")


def _not_carried_over(manifest: Manifest, job: Job, role: Role) -> Iterator[Diagnostic]:
    def lost(path: str, why: str) -> Diagnostic:
        return Diagnostic(path, f"does not carry over; {why}")

    for other in job.roles[:-1]:
        if other.template != role.template:
            yield lost(f"{other.path}.template", f"every node gets the template of {role.name}")
        if other.restart_policy != role.restart_policy:
            yield lost(f"{other.path}.restartPolicy", f"every node retries as {role.name} does")
    if role.restart_policy in ("ExitCode", "Always"):
        yield lost(f"{role.path}.restartPolicy", "every failure is retried, and no success")
    if role.restart_policy != "Never" and job.policy.backoff_limit is None:
        message = "is not set, and a TrainJob then retries 6 times"
        yield Diagnostic("spec.runPolicy.backoffLimit", message)
    if role.port != PYTORCH_JOB.port:
        yield lost(f"{role.path}.template", f"the port is {terms.PORT}, and not {role.port}")
    if "elasticPolicy" in job.options:
        yield lost("spec.elasticPolicy", f"a TrainJob has a fixed size, here {job.size}")
    processes = torchrun.asked_processes(job)
    if not processes.isdecimal() and processes not in ("", "auto"):
        yield lost("spec.nprocPerNode", "a TrainJob runs a process for each GPU, or else each CPU")
    written = manifest["spec"].get("runPolicy", {})
    for field, why in _NOT_CARRIED.items():
        if field in written:
            yield lost(f"spec.runPolicy.{field}", why)
    if written.get("cleanPodPolicy", "Running") != "Running":
        yield lost("spec.runPolicy.cleanPodPolicy", "pods that have ended stay, and the rest go")
    if any(_needs_plain_variables(role, each) for each in role.pod_spec["containers"]):
        size = _counted_processes(job, role)
        fixed = f". WORLD_SIZE is fixed at {size}; change it with numNodes" if size else ""
        yield Diagnostic(
            f"{role.path}.template",
            f"may read {', '.join(_PLAIN)}, which a TrainJob does not set; they are added to "
            f"env, from the PET_ variables that Drawbar puts before it{fixed}",
        )
