"""The variables of the torch, JAX and XGBoost policies."""

import math
from collections.abc import Iterator

from drawbar.frameworks.base import Peers, Variable
from drawbar.frameworks.trainjob.setup import setup_of
from drawbar.jobs.model import Job, Replica, Role
from drawbar.jobs.resources import Amounts, gpu_count, pod_amounts


def torch(job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
    role, lead = _trainer(job)
    chosen = job.options["spec"].get("trainer", {}).get("numProcPerNode")
    if peers.site.loopback:
        fitting: int | str = peers.site.loopback.processes
    else:
        amounts = _amounts(role)
        fitting = "auto" if gpu_count(amounts) else max(1, math.ceil(amounts.get("cpu", 1)))
    yield Variable("PET_NNODES", role.replicas)
    yield Variable("PET_NPROC_PER_NODE", chosen or fitting, firm=bool(chosen))
    yield Variable("PET_NODE_RANK", replica.number)
    yield Variable("PET_MASTER_ADDR", peers.host(lead))
    yield Variable("PET_MASTER_PORT", peers.port(lead))


def jax(job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
    """As upstream has it, the user's own values win."""
    role, lead = _trainer(job)
    yield Variable("JAX_NUM_PROCESSES", role.replicas, firm=False)
    yield Variable("JAX_PROCESS_ID", replica.number, firm=False)
    address = f"{peers.host(lead)}:{peers.port(lead)}"
    yield Variable("JAX_COORDINATOR_ADDRESS", address, firm=peers.is_local)


def xgboost(job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
    role, lead = _trainer(job)
    yield Variable("DMLC_TRACKER_URI", peers.host(lead))
    yield Variable("DMLC_TRACKER_PORT", peers.port(lead))
    yield Variable("DMLC_TASK_ID", replica.number)
    yield Variable("DMLC_NUM_WORKER", role.replicas * max(1, gpu_count(_amounts(role))))


BY_POLICY = {"torch": torch, "jax": jax, "xgboost": xgboost}


def _trainer(job: Job) -> tuple[Role, Replica]:
    name = setup_of(job).trainer
    return job.role(name), Replica(name, 0)


def _amounts(role: Role) -> Amounts:
    return pod_amounts({"containers": [role.trainer]})
