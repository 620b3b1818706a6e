"""PyTorchJob: `env://` variables for plain scripts, `PET_*` for torchrun, and elastic jobs."""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import structs

from drawbar.frameworks.base import Framework, Peers, Rules, Variable
from drawbar.jobs.kind import Kind, Manifest, RoleKind
from drawbar.jobs.model import Job, Problem, Replica
from drawbar.jobs.pods import Pod
from drawbar.jobs.site import Site

_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate launch|deepspeed ")
_STRING = {"type": "string"}
_COUNT = {"type": "integer", "format": "int32", "minimum": 1}
_ELASTIC_POLICY = {
    "type": "object",
    "properties": {
        "minReplicas": _COUNT,
        "maxReplicas": _COUNT,
        "maxRestarts": {**_COUNT, "minimum": 0},
        "nProcPerNode": _COUNT,
        "rdzvBackend": _STRING,
        "rdzvHost": _STRING,
        "rdzvId": _STRING,
        "rdzvPort": {**_COUNT, "maximum": 65535},
        "rdzvConf": {
            "type": "array",
            "items": {"type": "object", "properties": {"key": _STRING, "value": _STRING}},
        },
        "standalone": {"type": "boolean"},
        "metrics": {
            "type": "array",
            "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        },
    },
}


class PyTorch(Framework):
    kind = Kind(
        name="PyTorchJob",
        framework="pytorch",
        replica_field="pytorchReplicaSpecs",
        roles=(RoleKind("Master", single=True), RoleKind("Worker")),
        container="pytorch",
        port_name="pytorchjob-port",
        port=23456,
        restart_policy="OnFailure",
        options={"nprocPerNode": _STRING, "elasticPolicy": _ELASTIC_POLICY},
        scalable=True,
        readable_versions=("v1beta1", "v1beta2"),
    )
    companion_kinds = ("HorizontalPodAutoscaler",)

    def rules(self, job: Job) -> Rules:
        master = job.first("Master", "Worker")
        deciders = job.members("Master") or job.members("Worker")
        fixed = Rules(
            lead=master,
            masters=[master],
            deciders=deciders,
            first=[master],
            long_messages=not job.count("Master"),
        )
        if "elasticPolicy" not in job.options:
            return fixed
        host = _rendezvous_host(job)
        return structs.replace(
            fixed,
            lead=host or master,
            any_decides=True,
            first=[host] if host else [],
            restart="replica",
            keystone=host,
            minimum={"Worker": max(1, _node_range(job)[0] - job.count("Master"))},
        )

    def variables(self, job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
        yield Variable("PYTHONUNBUFFERED", 1, firm=False)
        elastic = job.options.get("elasticPolicy")
        chosen = job.options.get("nprocPerNode") or (elastic or {}).get("nProcPerNode")
        processes = str(chosen or "auto")
        firm = bool(job.count("Master"))
        if firm or elastic is None:
            lead = job.first("Master", "Worker")
            rank = replica.number + (job.count("Master") if replica.role == "Worker" else 0)
            # RANK counts pods, so WORLD_SIZE may count processes only where a launcher starts them.
            launched = processes.isdecimal() and _LAUNCHER.search(
                job.role(replica.role).command_line
            )
            yield Variable("MASTER_PORT", peers.port(lead), firm or peers.is_local)
            yield Variable("PET_MASTER_PORT", peers.port(lead), firm or peers.is_local)
            yield Variable("MASTER_ADDR", peers.host(lead), firm or peers.is_local)
            yield Variable("PET_MASTER_ADDR", peers.host(lead), firm or peers.is_local)
            yield Variable("WORLD_SIZE", job.size * (int(processes) if launched else 1), firm)
            yield Variable("RANK", rank, firm)
            yield Variable("PET_NODE_RANK", rank, firm)
        if peers.site.loopback and not processes.isdecimal():
            processes = str(peers.site.loopback.processes)
        yield Variable("PET_NPROC_PER_NODE", processes, firm=bool(chosen))
        if elastic is None:
            yield Variable("PET_NNODES", job.size)
        else:
            yield from _elastic_variables(job, elastic, replica, peers)

    def problems(self, job: Job) -> Iterator[Problem]:
        processes = job.options.get("nprocPerNode")
        if processes and not re.fullmatch(r"auto|cpu|gpu|xpu|0*[1-9][0-9]{0,5}", processes):
            yield Problem(
                "spec.nprocPerNode", f'got {processes!r}; write auto, cpu, gpu or a count like "4"'
            )
        elastic = job.options.get("elasticPolicy")
        if elastic is None:
            return
        if not job.count("Worker"):
            yield Problem("spec.elasticPolicy", "needs a Worker; add one, or remove the policy")
        if processes and "nProcPerNode" in elastic:
            yield Problem(
                "spec.elasticPolicy.nProcPerNode", "is set beside spec.nprocPerNode; remove it"
            )
        fewest, most = _node_range(job)
        if fewest > most:
            yield Problem(
                "spec.elasticPolicy.minReplicas",
                f"got {fewest}, which is above maxReplicas ({most}); lower it",
            )

    def companions(self, job: Job, pods: Mapping[Replica, Pod], site: Site) -> Iterable[Manifest]:
        metrics = job.options.get("elasticPolicy", {}).get("metrics")
        if metrics:
            fewest, most = _node_range(job)
            target = {"apiVersion": self.kind.api_version, "kind": self.kind.name, "name": job.name}
            yield {
                "apiVersion": "autoscaling/v2",
                "kind": "HorizontalPodAutoscaler",
                "metadata": {"name": job.name},
                "spec": {
                    "scaleTargetRef": target,
                    "minReplicas": fewest,
                    "maxReplicas": most,
                    "metrics": metrics,
                },
            }


def _node_range(job: Job) -> tuple[int, int]:
    elastic = job.options["elasticPolicy"]
    fewest, most = elastic.get("minReplicas"), elastic.get("maxReplicas")
    return fewest or most or job.size, most or fewest or job.size


def _rendezvous_host(job: Job) -> Replica | None:
    """The replica that keeps the rendezvous store, unless that lives outside the job."""
    elastic = job.options["elasticPolicy"]
    if elastic.get("rdzvBackend", "c10d") != "c10d" or elastic.get("standalone"):
        return None
    named = elastic.get("rdzvHost", "").split(".")[0]
    if not named:
        return job.first("Worker")
    firsts = (Replica(role.name, 0) for role in job.roles)
    return next((r for r in firsts if PyTorch().pod_name(job, r) == named), None)


def _elastic_variables(
    job: Job, elastic: Manifest, replica: Replica, peers: Peers
) -> Iterator[Variable]:
    host = _rendezvous_host(job)
    default = host or job.first("Worker")
    address = peers.host(host) if host else elastic.get("rdzvHost") or peers.host(default)
    port = None if host and peers.is_local else elastic.get("rdzvPort")
    yield Variable("PET_RDZV_ENDPOINT", f"{address}:{port or peers.port(default)}")
    yield Variable("PET_RDZV_BACKEND", elastic.get("rdzvBackend", "c10d"), firm=False)
    yield Variable("PET_NNODES", "{}:{}".format(*_node_range(job)))
    for name, field in (("PET_MAX_RESTARTS", "maxRestarts"), ("PET_RDZV_ID", "rdzvId")):
        if field in elastic:
            yield Variable(name, elastic[field], firm=False)
    conf = {entry.get("key", ""): entry.get("value", "") for entry in elastic.get("rdzvConf", ())}
    if host:
        # torchrun would guess from its host name, which fails on loopback and with hostNetwork.
        conf.setdefault("is_host", str(int(replica == host)))
    if conf:
        yield Variable("PET_RDZV_CONF", ",".join(map("=".join, conf.items())), firm=False)
    if elastic.get("standalone"):
        yield Variable("PET_STANDALONE", 1, firm=False)
    # A replaced agent rejoins only with a store of its own, and its name resolves to the old pod.
    yield Variable("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", 1, firm=False)
    yield Variable("PET_LOCAL_ADDR", "status.podIP", firm=False, from_field=True)
