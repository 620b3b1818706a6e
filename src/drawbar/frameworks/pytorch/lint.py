"""What `check` warns of in a valid job that uses PyTorch."""

import re
from collections.abc import Iterator

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.text import counted
from drawbar.frameworks.lint import own_variables, word_path
from drawbar.frameworks.pytorch import launchers, torchrun
from drawbar.frameworks.pytorch.elastic import has_range
from drawbar.model.env_sources import CONFIG_MAP, supplied
from drawbar.model.job import Job, Role
from drawbar.model.resources import gpu_count, pod_amounts

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")
_NUMBER = re.compile(r"[0-9]{1,9}")


def lint(job: Job) -> Iterator[Diagnostic]:
    elastic = job.options.get("elasticPolicy")
    processes = torchrun.asked_processes(job)
    for role in job.roles:
        yield from launcher_mistakes(job, role, processes)
    plain = [role.name for role in job.roles if torchrun.runs_plain_python(role)]
    remedy = f"the {plain[0]} runs plain python; start it with torchrun" if plain else ""
    if plain and job.options.get("nprocPerNode") and processes not in ("1", "auto"):
        counts = ""
        if job.count("Master") and processes.isdecimal() and torchrun.world_size(job) == job.size:
            counts = (
                f". As it is, WORLD_SIZE counts pods as RANK does, and is {job.size} where "
                f"Kubeflow gives {job.size * int(processes)}"
            )
        yield Diagnostic("spec.nprocPerNode", f"is read only by torchrun, and {remedy}{counts}")
    if elastic is None:
        return
    if plain:
        yield Diagnostic("spec.elasticPolicy", f"is read only by torchrun, and {remedy}")
    role = job.role("Worker")
    is_set = "max-restarts" in torchrun.flags(role) or "PET_MAX_RESTARTS" in own_variables(role)
    can_shrink = elastic.get("minReplicas", 0) < elastic.get("maxReplicas", 0)
    is_bare = torchrun.is_named(role) and not is_set
    if can_shrink and is_bare and "maxRestarts" not in elastic:
        yield Diagnostic(
            "spec.elasticPolicy",
            "has no maxRestarts, so torchrun gives up when a peer leaves, and every pod starts "
            "again; add maxRestarts: 100",
        )
    if job.size < elastic.get("minReplicas", 0):
        yield Diagnostic(
            "spec.elasticPolicy.minReplicas",
            f"got {elastic['minReplicas']}, but the job has {counted(job.size, 'replica')}, so "
            "training would not begin; lower it, or add Workers",
        )


def launcher_mistakes(job: Job, role: Role, processes: str) -> Iterator[Diagnostic]:
    flags = torchrun.flags(role)
    is_fixed = "elasticPolicy" not in job.options
    replicas = counted(job.size, "replica")
    for name, (flag, value) in flags.items():
        is_number = bool(_NUMBER.fullmatch(value))
        effect = ""
        if name == "nnodes" and is_number and int(value) != job.size:
            effect = f"{flag}={value} contradicts the job's {replicas}"
        elif name == "standalone" and job.size > 1:
            effect = f"{flag} makes each of the {replicas} train on its own"
        elif name == "node-rank" and is_number and is_fixed and role.replicas > 1:
            effect = f"{flag}={value} gives all {role.replicas} {role.name}s the same rank"
        elif name in ("master-addr", "rdzv-endpoint") and _LOOPBACK.fullmatch(value):
            if job.size > 1 and role.name != "Master":
                effect = f"{flag}={value} makes each {role.name} dial itself"
        elif name == "nproc-per-node" and is_number and processes not in ("", "auto", value):
            effect = f"{flag}={value} overrides the job's nprocPerNode, {processes}"
        if effect:
            message = f"{effect}; remove it, as the job tells torchrun"
            yield Diagnostic(word_path(role, flag), message)
    yield from launchers.lone_deepspeed(job, role)
    yield from launchers.foreign_address(job, role)
    flag, count = flags.get("nproc-per-node", ("torchrun", processes))
    gpus = gpu_count(pod_amounts(role.pod_spec))
    if torchrun.is_named(role) and _NUMBER.fullmatch(count) and 0 < gpus != int(count):
        yield Diagnostic(
            word_path(role, flag),
            f"starts {counted(int(count), 'process', 'processes')} in a replica with "
            f"{counted(gpus, 'GPU')}; make the two equal",
        )
    is_limited = torchrun.cpu_limit(role) and "nproc-per-node" in flags
    if is_limited and torchrun.counts_cpus(role, count):
        yield Diagnostic(
            word_path(role, flag),
            f"{flag}={count} starts a process for each core of the node, whatever the CPU limit; "
            "remove it, as the job tells torchrun",
        )
    mounts = [mount["mountPath"].rstrip("/") for mount in role.trainer.get("volumeMounts", ())]
    if gpus > 1 and "/dev/shm" not in mounts and not role.pod_spec.get("hostIPC"):
        yield Diagnostic(
            role.trainer_path,
            f"has {gpus} GPUs and the default 64 MiB of /dev/shm, which NCCL and data loaders "
            "outgrow; mount an emptyDir with `medium: Memory` there",
        )


def _processes_by_cpus(job: Job, role: Role) -> Iterator[Diagnostic]:
    processes = torchrun.asked_processes(job) or "auto"
    is_set = "nproc-per-node" in torchrun.flags(role) or "PET_NPROC_PER_NODE" in own_variables(role)
    if is_set or not (torchrun.is_named(role) and torchrun.counts_cpus(role, processes)):
        return
    if limit := torchrun.cpu_limit(role):
        yield Diagnostic(
            f"{role.trainer_path}.resources",
            f"torchrun starts {counted(limit, 'process', 'processes')}, by the CPU limit, where "
            "under Kubeflow it starts one for each core of the node; write the count that you "
            "want in spec.nprocPerNode",
        )


def differences(job: Job) -> Iterator[Diagnostic]:
    for each in job.roles:
        yield from _processes_by_cpus(job, each)
    is_elastic, workers = "elasticPolicy" in job.options, job.count("Worker")
    is_launched = not any(map(torchrun.runs_plain_python, job.roles))
    if is_elastic and is_launched and job.count("Master") and not has_range(job):
        yield Diagnostic(
            "spec.elasticPolicy",
            f"has no minReplicas or maxReplicas, so torchrun waits for all {job.size} replicas, "
            f"where Kubeflow counts only the Workers ({workers}); write the range",
        )
    if is_elastic or job.count("Master") or workers < 2:
        return
    role = job.role("Worker")
    given = own_variables(role) | supplied(job, role.trainer, CONFIG_MAP)
    if torchrun.runs_plain_python(role) and "WORLD_SIZE" not in given:
        yield Diagnostic(
            role.path,
            f"has no Master, and its {workers} replicas get RANK, WORLD_SIZE and MASTER_ADDR as "
            "one group, where Kubeflow sets none; make one of them a Master, or for separate runs "
            "set WORLD_SIZE to 1 and RANK and NODE_RANK to 0",
        )
