"""MPIJob `v1`: a Launcher runs `mpirun`, which starts ranks in idle Workers by `kubectl exec`.

The Launcher may only exec into the Worker pods that the job has at that moment.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from msgspec import structs

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.spelling import shown, suggest
from drawbar.frameworks.base import ChildSpec, Framework, Lifetime, Peers, RoleKind, Variable
from drawbar.frameworks.mpi import files
from drawbar.frameworks.mpi import pods as mpi_pods
from drawbar.frameworks.mpi.launcher import fewest_workers, launcher_computes, named_account, slots
from drawbar.frameworks.mpi.lint import differences, lint
from drawbar.model.job import Job, Replica, Role
from drawbar.model.kind import Manifest
from drawbar.model.pod import Pod
from drawbar.model.policy import JobPolicy, RolePolicy
from drawbar.model.resources import gpu_count, pod_amounts
from drawbar.model.site import Site

LAUNCHER = Replica("Launcher", 0)
_RBAC = "rbac.authorization.k8s.io"
_MAX_CONFIG_BYTES = 1_000_000  # a ConfigMap holds 1 MiB

_AGENT = f"{files.FOLDER}/{files.AGENT}"

# Open MPI 4 reads OMPI_MCA_*. Open MPI 5 reads PRTE_MCA_*, and without them would run every rank
# on the Launcher and exit 0.
_FORCED = {
    "OMPI_MCA_plm_rsh_agent": _AGENT,  # Horovod also looks for exactly this value
    "OMPI_MCA_orte_default_hostfile": f"{files.FOLDER}/{files.HOSTFILE}",
    "PRTE_MCA_plm_ssh_agent": _AGENT,
    "PRTE_MCA_prte_default_hostfile": f"{files.FOLDER}/{files.HOSTFILE}",
}
_ONE_HOST = {
    "PRTE_MCA_prte_default_hostfile": f"{files.FOLDER}/{files.ONE_HOSTFILE}",
    "PRTE_MCA_odls_base_exec_agent": f"{files.FOLDER}/{files.RANK_AGENT}",
}
_DEFAULTS = {
    "I_MPI_HYDRA_BOOTSTRAP": "rsh",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC": _AGENT,
    "I_MPI_HYDRA_HOST_FILE": f"{files.FOLDER}/{files.HYDRA_HOSTFILE}",
    # In a large job, Workers would be asked to start other Workers, and they have no kubectl.
    "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
    "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
    "I_MPI_HYDRA_BRANCH_COUNT": "0",
    "OMPI_MCA_if_base_do_not_resolve": "1",  # hosts are pod names, which DNS does not know
}
_DOTTED_NAMES = {"OMPI_MCA_orte_keep_fqdn_hostnames": "1", "PRTE_MCA_prte_keep_fqdn_hostnames": "1"}
# Intel MPI's proxies would otherwise connect to the Launcher by a name that does not resolve.
_POD_NETWORK = {"I_MPI_HYDRA_IFACE": "eth0"}
_NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
_SET_BY_KUBEFLOW = {
    "OMPI_MCA_plm_rsh_agent",
    "OMPI_MCA_orte_default_hostfile",
    "I_MPI_HYDRA_BOOTSTRAP",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC",
    *_NO_GPUS,
}
_ONE_MACHINE = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": "127.0.0.0/8",
    "OMPI_MCA_oob_tcp_if_include": "127.0.0.0/8",
    # Each Worker would bind its first rank to the same core.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


class MPI(Framework):
    roles = (
        RoleKind("Launcher", single=True, required=True),
        RoleKind("Worker", default_replicas=0, idle=True),
    )
    execs_into_pods = True
    watched_kinds: ClassVar[tuple[str, ...]] = (
        "ConfigMap",
        "ServiceAccount",
        "Role",
        "RoleBinding",
    )
    lint = staticmethod(lint)
    differences = staticmethod(differences)

    def training_container(self, job: Job, role: Role) -> str:
        names = [container["name"] for container in role.pod_spec["containers"]]
        wanted = job.options.get("mainContainer") if role.name == "Worker" else "mpi"
        return wanted if wanted and wanted in names else role.container

    def policy(self, job: Job) -> JobPolicy:
        fixed = JobPolicy(
            lead=job.first("Launcher"),
            masters=job.members("Launcher"),
            deciders=job.members("Launcher"),
            gate_awaits=job.members("Worker"),
            roles={"Worker": RolePolicy(is_server=True)},
            lead_has_output=True,
            has_remote_ranks=bool(job.count("Worker")),
            announces_running=True,
        )
        if not (fewest := fewest_workers(job)):
            return fixed
        return structs.replace(
            fixed,
            gate_quorum=min(fewest, job.count("Worker")),
            restart="replica",
            lead_restarts_group=True,  # its ranks would outlive it in the Workers
            roles={"Worker": RolePolicy(is_server=True, min_replicas=fewest)},
        )

    def pod_options(self, job: Job) -> Manifest:
        return {"slotsPerWorker": slots(job)}

    def variables(self, job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
        if replica != LAUNCHER:
            return
        forced = {**_FORCED, **(_ONE_HOST if peers.is_local and _has_hosts(job) else {})}
        pod = job.role("Launcher").pod_spec
        defaults = {
            **_DEFAULTS,
            "I_MPI_PERHOST": str(slots(job)),  # it ignores the counts in its default host file
            **hidden_gpus(job),
            **(_DOTTED_NAMES if "." in job.name else {}),
            **(_ONE_MACHINE if peers.is_local else {}),
            **({} if peers.is_local or pod.get("hostNetwork") else _POD_NETWORK),
        }
        for name, value in (forced | defaults).items():
            yield Variable(name, value, name in forced, drawbar_only=name not in _SET_BY_KUBEFLOW)

    def problems(self, job: Job) -> Iterator[Diagnostic]:
        if not job.count("Worker"):
            return
        worker, wanted = job.role("Worker"), job.options.get("mainContainer")
        names = [container["name"] for container in worker.pod_spec["containers"]]
        if wanted and wanted not in names:
            yield Diagnostic(
                "spec.mainContainer",
                f"got {shown(wanted)}, which is not a Worker's container; {suggest(wanted, names)}",
            )
        yield from too_many_hosts(job, f"{job.name}-worker-{job.size}")

    def ignored_fields(self, job: Job) -> Iterator[Diagnostic]:
        for field in job.options.get("ignored", ()):
            message = "has no effect in v1; create the job with apiVersion: kubeflow.org/v2beta1"
            yield Diagnostic(f"spec.{field}", message)

    def template(self, job: Job, role: Role, site: Site) -> Manifest:
        config = f"{job.name}-config"
        if role.name == "Worker":
            return mpi_pods.worker(role, config)
        needs_none = site.loopback or not (job.count("Worker") or site.kubectl_image)
        image = None if needs_none else site.kubectl_image
        return mpi_pods.launcher(role, config, _account(job), image)

    def children(self, job: Job, pods: Mapping[Replica, Pod], site: Site) -> Iterator[ChildSpec]:
        workers = [
            pod
            for replica, pod in pods.items()
            if replica.role == "Worker" and not (pod.has_ended or pod.is_terminating)
        ]
        running = [pod.name for pod in workers if pod.status.phase == "Running"]
        yield ChildSpec(self._config_map(job, running, site), Lifetime.JOB)
        account = head(job, "v1", "ServiceAccount", _account(job))
        yield ChildSpec(account, Lifetime.SHARED if named_account(job) else Lifetime.JOB)
        if job.count("Worker"):
            yield from map(ChildSpec, _access(job, [pod.name for pod in workers]))

    def _config_map(self, job: Job, running: list[str], site: Site) -> Manifest:
        launcher = job.pod_name(LAUNCHER)
        own = [launcher] if launcher_computes(job) else []
        hosts = own + [job.pod_name(worker) for worker in job.members("Worker")]
        kubectl = site.loopback.kubectl if site.loopback else mpi_pods.KUBECTL
        container = job.role("Worker").container if job.count("Worker") else ""
        route = files.Route(kubectl, job.namespace, container, launcher)
        data = {
            files.AGENT: files.agent(route, is_local=bool(site.loopback)),
            files.HOSTFILE: files.hostfile(hosts, slots(job)),
            files.HYDRA_HOSTFILE: files.hydra_hostfile(hosts, slots(job)),
            files.DISCOVERY: files.discovery([f"{h}:{slots(job)}" for h in own + sorted(running)]),
        }
        if site.loopback and hosts:
            data |= files.one_machine(route, hosts, slots(job))
        return {**head(job, "v1", "ConfigMap", f"{job.name}-config"), "data": data}


def _has_hosts(job: Job) -> bool:
    return bool(job.count("Worker")) or launcher_computes(job)


def hidden_gpus(job: Job) -> dict[str, str]:
    """The variables that keep the node's GPUs from a Launcher that has none of its own."""
    has_gpus = launcher_computes(job) or gpu_count(pod_amounts(job.role("Launcher").pod_spec))
    return {} if has_gpus else _NO_GPUS


def too_many_hosts(job: Job, longest: str) -> Iterator[Diagnostic]:
    worker = job.role("Worker")
    most = _MAX_CONFIG_BYTES // (3 * len(f"{longest} slots={slots(job)}\n"))
    if worker.replicas > most:
        yield Diagnostic(
            f"{worker.path}.replicas",
            f"got {worker.replicas}, and their host files would not fit a ConfigMap; "
            f"use {most} at most, or a shorter job name",
        )


def _account(job: Job) -> str:
    return named_account(job) or f"{job.name}-launcher"


def head(job: Job, api_version: str, kind: str, name: str) -> Manifest:
    metadata = {"name": name, "labels": {"app": job.name}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _access(job: Job, pods: list[str]) -> Iterator[Manifest]:
    name = f"{job.name}-launcher"
    # kubectl reads the pod first, and over a WebSocket the exec itself counts as a `get`.
    verbs = {"pods": ["get"], "pods/exec": ["create", "get"]}
    rules = [
        {"apiGroups": [""], "resources": [resource], "resourceNames": pods, "verbs": allowed}
        for resource, allowed in verbs.items()
        if pods  # a rule that names no pod would cover every pod
    ]
    yield {**head(job, f"{_RBAC}/v1", "Role", name), "rules": rules}
    if not pods:
        return  # this also puts the Role first, without which the API server refuses its binding
    yield {
        **head(job, f"{_RBAC}/v1", "RoleBinding", name),
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": _account(job), "namespace": job.namespace}],
    }
