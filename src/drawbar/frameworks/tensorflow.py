"""TFJob: `TF_CONFIG`, for collective training, parameter servers and dynamic workers."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import structs

from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.base import Framework, Peers, RoleKind, Variable
from drawbar.frameworks.lint import empty_roles
from drawbar.model.job import Job, Replica
from drawbar.model.kind import Manifest
from drawbar.model.policy import WORKER, JobPolicy, RolePolicy


class TensorFlow(Framework):
    roles = tuple(map(RoleKind, ("Chief", "Master", "Worker", "PS", "Evaluator")))
    variables_for_all = False

    def policy(self, job: Job) -> JobPolicy:
        lead, chiefs = job.first("Chief", "Master", "Worker"), job.members("Chief", "Master")
        servers, is_dynamic = job.members("PS"), _is_dynamic(job)
        workers, fewest = job.members("Worker"), 0 if chiefs else 1
        if job.options.get("successPolicy") != "AllWorkers":
            workers = workers[:1]
        return JobPolicy(
            lead=lead,
            masters=chiefs or [lead],
            deciders=chiefs or workers,
            gate_awaits=servers or ([] if is_dynamic else [lead]),
            restart="replica" if servers or is_dynamic else "group",
            roles={
                "Worker": structs.replace(WORKER, min_replicas=fewest if is_dynamic else None),
                "PS": RolePolicy(is_server=True),
                "Evaluator": RolePolicy(is_server=True, in_group=False),
            },
            namespace_in_conditions=True,
        )

    def pod_options(self, job: Job) -> Manifest:
        return {"enableDynamicWorker": True} if job.options.get("enableDynamicWorker") else {}

    def variables(self, job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
        if job.size == 1:
            return
        task = {"type": replica.role.lower(), "index": replica.number}
        config: Manifest
        if _is_dynamic(job):
            config = {"cluster": _sparse_cluster(job, replica, peers), "task": task}
        else:
            cluster = _cluster(job, sorted(role.name for role in job.roles), peers)
            config = {"cluster": cluster, "task": task, "environment": "cloud"}
        yield Variable("TF_CONFIG", msgspec.json.encode(config).decode())

    def problems(self, job: Job) -> Iterator[Diagnostic]:
        if job.count("Chief") and job.count("Master"):
            message = "is set beside Chief, its newer name; keep one"
            yield Diagnostic(job.role("Master").path, message)
        if not any(map(job.count, ("Chief", "Master", "Worker"))):
            yield Diagnostic(
                job.roles_path,
                "has nothing that could finish the job, as PS and Evaluator are never awaited; "
                "add a Worker or a Chief",
            )

    def ignored_fields(self, job: Job) -> Iterator[Diagnostic]:
        policy = job.options.get("successPolicy")
        if policy and (job.count("Chief") or job.count("Master")):
            chief = job.first("Chief", "Master").role
            message = f"has no effect, as the {chief} decides; remove it"
            yield Diagnostic("spec.successPolicy", message)
        elif policy and policy != "AllWorkers":
            yield Diagnostic(
                "spec.successPolicy",
                f"got {policy!r}, which has no effect: Worker 0 decides; "
                "write AllWorkers, or remove it",
            )

    def differences(self, job: Job) -> Iterator[Diagnostic]:
        if job.size == 1:
            return
        if not _is_dynamic(job):
            yield from empty_roles(job, "TF_CONFIG")
        elif job.count("PS") > 1 or job.size > job.count("PS") + job.count("Worker"):
            yield Diagnostic(
                "spec.enableDynamicWorker",
                "here every TF_CONFIG lists each PS and the replica's own role, where Kubeflow "
                "shows a PS only itself, and a Chief or an Evaluator nobody; "
                "check that the program copes",
            )


def _is_dynamic(job: Job) -> bool:
    return bool(job.options.get("enableDynamicWorker"))


def _address(job: Job, replica: Replica, peers: Peers) -> str:
    host = peers.name(replica)
    if not peers.is_local:
        host = ".".join(filter(None, (host, job.namespace, "svc", peers.site.cluster_domain)))
    return f"{host}:{peers.port(replica)}"


def _cluster(job: Job, roles: Iterable[str], peers: Peers) -> Manifest:
    members = {role.lower(): job.members(role) for role in roles if job.count(role)}
    return {role: [_address(job, r, peers) for r in each] for role, each in members.items()}


def _sparse_cluster(job: Job, replica: Replica, peers: Peers) -> Manifest:
    """Each replica sees its own role and the servers, and no Worker but itself."""
    is_worker = replica.role == "Worker"
    own = {str(replica.number): _address(job, replica, peers)} if is_worker else {}
    return {"worker": own} | _cluster(job, ["PS"] if is_worker else ["PS", replica.role], peers)
