"""PyTorchJob: `env://` variables for plain scripts, and `PET_*` for torchrun."""

import re
from collections.abc import Iterator, Mapping

from msgspec import structs

from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.base import ChildSpec, Framework, Peers, RoleKind, Variable
from drawbar.frameworks.lint import last_variables
from drawbar.frameworks.pytorch import elastic, launchers, torchrun
from drawbar.frameworks.pytorch.lint import differences, lint
from drawbar.model.job import Job, Replica
from drawbar.model.kind import Manifest
from drawbar.model.pod import Pod
from drawbar.model.policy import WORKER, JobPolicy
from drawbar.model.site import Site


class PyTorch(Framework):
    roles = (RoleKind("Master", single=True), RoleKind("Worker"))
    watched_kinds = ("HorizontalPodAutoscaler",)
    differences = staticmethod(differences)

    def policy(self, job: Job) -> JobPolicy:
        master = job.first("Master", "Worker")
        fixed = JobPolicy(
            lead=master,
            masters=[master],
            deciders=job.members("Master") or job.members("Worker"),
            gate_awaits=[master],
            lead_ignores_strangers=True,
            namespace_in_conditions=not job.count("Master"),
        )
        if "elasticPolicy" not in job.options:
            return fixed
        host = elastic.rendezvous_host(job)
        # With no range, each agent was told the size that the job had when its pod was made.
        fewest = elastic.worker_range(job)[0] if elastic.has_range(job) else None
        return structs.replace(
            fixed,
            lead=host or master,
            success_needs="one_replica",
            gate_awaits=[host] if host else [],
            restart="replica",
            lead_restarts_group=host is not None,
            failures_spread=True,
            roles={"Worker": structs.replace(WORKER, min_replicas=fewest)},
        )

    def pod_options(self, job: Job) -> Manifest:
        fields = {**job.options.get("elasticPolicy", {}), **job.options}
        return {k: v for k, v in fields.items() if k not in ("elasticPolicy", "metrics")}

    def variables(self, job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
        yield Variable("PYTHONUNBUFFERED", 1, forced=False)
        policy = job.options.get("elasticPolicy")
        chosen = torchrun.asked_processes(job)
        processes = chosen or "auto"
        forced = bool(job.count("Master"))
        if forced or policy is None:
            lead = job.first("Master", "Worker")
            rank = replica.number + (job.count("Master") if replica.role == "Worker" else 0)
            is_placed, added = forced or peers.is_local, not forced
            yield Variable("MASTER_PORT", peers.port(lead), is_placed, drawbar_only=added)
            yield Variable("PET_MASTER_PORT", peers.port(lead), is_placed, drawbar_only=added)
            yield Variable("MASTER_ADDR", peers.host(lead), is_placed, drawbar_only=added)
            yield Variable("PET_MASTER_ADDR", peers.host(lead), is_placed, drawbar_only=added)
            yield Variable("WORLD_SIZE", torchrun.world_size(job), forced, drawbar_only=added)
            yield Variable("RANK", rank, forced, drawbar_only=added)
            yield Variable("PET_NODE_RANK", rank, forced, drawbar_only=added)
            # For Lightning. In an elastic job, torchrun numbers the nodes anew at each change.
            if policy is None or torchrun.runs_plain_python(job.role(replica.role)):
                yield Variable("NODE_RANK", rank, forced=False, drawbar_only=True)
        if peers.site.loopback and not processes.isdecimal():
            processes = str(peers.site.loopback.processes)
        elif torchrun.counts_cpus(role := job.role(replica.role), processes):
            processes = str(torchrun.cpu_limit(role) or processes)
        yield Variable("PET_NPROC_PER_NODE", processes, forced=bool(chosen))
        if policy is None:
            yield Variable("PET_NNODES", job.size)
        else:
            yield from elastic.variables(job, replica, peers)

    def lint(self, job: Job) -> Iterator[Diagnostic]:
        yield from lint(job)
        for role in job.roles:
            yield from launchers.variable_mistakes(job, role, last_variables(self, job, role))

    def problems(self, job: Job) -> Iterator[Diagnostic]:
        processes = job.options.get("nprocPerNode")
        if processes and not re.fullmatch(r"auto|cpu|gpu|xpu|0*[1-9][0-9]{0,5}", processes):
            message = f'got {processes!r}; write auto, cpu, gpu or a count like "4"'
            yield Diagnostic("spec.nprocPerNode", message)
        if "elasticPolicy" in job.options:
            yield from elastic.problems(job)

    def children(self, job: Job, pods: Mapping[Replica, Pod], site: Site) -> Iterator[ChildSpec]:
        if metrics := job.options.get("elasticPolicy", {}).get("metrics"):
            yield ChildSpec(elastic.autoscaler(job, metrics))
