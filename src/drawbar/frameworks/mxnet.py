"""MXJob: ps-lite's `DMLC_*` variables for training and BytePS, and `MX_CONFIG` for TVM tuning."""

from collections.abc import Iterator

import msgspec

from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.base import Framework, Peers, RoleKind, Variable
from drawbar.frameworks.lint import empty_roles
from drawbar.model.job import Job, Replica
from drawbar.model.policy import JobPolicy


class MXNet(Framework):
    roles = (
        RoleKind("Scheduler", single=True),
        RoleKind("Server"),
        RoleKind("Worker"),
        RoleKind("TunerTracker", single=True),
        RoleKind("TunerServer"),
        RoleKind("Tuner", single=True),
    )

    def policy(self, job: Job) -> JobPolicy:
        # The scheduler and the servers exit 0 even when a worker crashed, so they decide nothing.
        deciders = job.members("Tuner") or job.members("Worker")
        return JobPolicy(
            lead=job.first("Scheduler", "TunerTracker", "Worker"),
            masters=deciders[:1],
            deciders=deciders,
            gate_awaits=job.members("Scheduler", "TunerTracker"),
        )

    def variables(self, job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
        scheduler = Replica("Scheduler", 0) if job.count("Scheduler") else None
        yield Variable("MX_CONFIG", _config(job, replica, peers))
        yield Variable("DMLC_PS_ROOT_PORT", peers.port(scheduler) if scheduler else 0)
        if replica == scheduler and replica in peers.aliases:
            # It tells the others to connect again to this address, and DNS may hold its old one.
            yield Variable("DMLC_PS_ROOT_URI", "status.podIP", from_field=True)
        else:
            yield Variable("DMLC_PS_ROOT_URI", peers.host(scheduler) if scheduler else "")
        yield Variable("DMLC_NUM_SERVER", job.count("Server"))
        yield Variable("DMLC_NUM_WORKER", job.count("Worker"))
        yield Variable("DMLC_ROLE", replica.role.lower())
        # On Kubernetes this makes the scheduler listen on every interface.
        yield Variable("DMLC_USE_KUBERNETES", int(not peers.is_local), forced=False)
        if replica.role == "Worker":
            yield Variable("DMLC_WORKER_ID", replica.number)
        if peers.is_local:
            yield Variable("DMLC_NODE_HOST", "127.0.0.1")

    def problems(self, job: Job) -> Iterator[Diagnostic]:
        path = job.roles_path
        if not job.count("Worker") and not job.count("Tuner"):
            yield Diagnostic(path, "has nothing that could finish the job; add a Worker or a Tuner")
        if job.count("Server") and not job.count("Scheduler"):
            yield Diagnostic(path, "has Servers, which register with a Scheduler; add one")

    def lint(self, job: Job) -> Iterator[Diagnostic]:
        if job.count("Worker") > 1 and not job.count("Scheduler"):
            yield Diagnostic(
                job.role("Worker").path,
                "has no Scheduler to introduce its replicas, so each trains on its own; "
                "add a Scheduler and a Server",
            )

    def differences(self, job: Job) -> Iterator[Diagnostic]:
        return empty_roles(job, "MX_CONFIG")


def _config(job: Job, replica: Replica, peers: Peers) -> str:
    roles = sorted(job.roles, key=lambda role: role.name.lower())
    cluster, labels = {}, {}
    for role in roles:
        annotations = (role.template.get("metadata") or {}).get("annotations") or {}
        labels[role.name.lower()] = annotations.get("tuner-server-key", "")
        cluster[role.name.lower()] = [
            {"url": peers.host(member), "port": peers.port(member)} for member in role.members
        ]
    task = {"type": replica.role.lower(), "index": replica.number}
    return msgspec.json.encode({"cluster": cluster, "labels": labels, "task": task}).decode()
