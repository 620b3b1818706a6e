"""MPIJob `v2beta1`: the Launcher reaches its Workers' sshd, under MPI Operator's names.

On one machine there is no sshd, and the job runs as a `v1` one does.
"""

from collections.abc import Iterator, Mapping

from msgspec import structs

from drawbar.common.diagnostics import Diagnostic
from drawbar.common.spelling import shown
from drawbar.frameworks.base import ChildSpec, Lifetime, Peers, Variable
from drawbar.frameworks.mpi import files, ssh, waits
from drawbar.frameworks.mpi import pods as mpi_pods
from drawbar.frameworks.mpi.framework import LAUNCHER, MPI, head, hidden_gpus, too_many_hosts
from drawbar.frameworks.mpi.launcher import launcher_computes, slots
from drawbar.frameworks.mpi.lint import differences_over_ssh, lint_over_ssh
from drawbar.frameworks.mpi.waits import USUAL_DOMAIN
from drawbar.model import labels as keys
from drawbar.model.job import Job, Replica, Role
from drawbar.model.kind import Manifest
from drawbar.model.pod import Pod
from drawbar.model.policy import JobPolicy, RolePolicy
from drawbar.model.site import Site

DEFAULTS = {
    "slotsPerWorker": 1,
    "runLauncherAsWorker": False,
    "sshAuthMountPath": ssh.ROOT_FOLDER,
    "mpiImplementation": "OpenMPI",
    "launcherCreationPolicy": "AtStartup",
}
_SSHD = ["/usr/sbin/sshd", "-De"]
_KEY_VOLUME = "ssh-auth"
_HOSTFILE = f"{files.FOLDER}/{files.HOSTFILE}"
_JOB_NAMES = ("batch.kubernetes.io/job-name", "job-name")  # as on the pod of a Job
_READY_HINT = "check that it starts an SSH server, and any readiness probe"
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_MPICH_ON_ONE_MACHINE = {
    "HYDRA_HOST_FILE": f"{files.FOLDER}/{files.HYDRA_HOSTFILE}",
    "HYDRA_LAUNCHER": "rsh",
    "HYDRA_LAUNCHER_EXEC": f"{files.FOLDER}/{files.AGENT}",
    "HYDRA_IFACE": "lo",
}


class MPIOverSSH(MPI):
    watched_kinds = ("ConfigMap",)
    create_only_kinds = ("Secret",)
    lint = staticmethod(lint_over_ssh)
    differences = staticmethod(differences_over_ssh)

    def training_container(self, job: Job, role: Role) -> str:
        return role.container

    def on_one_machine(self, job: Job) -> Job:
        """Make the Workers only wait, whatever would have started their sshd."""
        roles = tuple(_without_command(role) if role.is_idle else role for role in job.roles)
        return structs.replace(job, roles=roles)

    def policy(self, job: Job) -> JobPolicy:
        policy = super().policy(job)
        # MPI Operator makes a deleted Worker again, whatever its restart policy.
        worker = structs.replace(
            policy.of("Worker"), survives_disruption=True, ready_hint=_READY_HINT
        )
        is_late = job.options["launcherCreationPolicy"] != "AtStartup" and job.count("Worker")
        launcher = RolePolicy(starts_after={"Worker": "Ready"} if is_late else {})
        roles = {"Launcher": launcher, "Worker": worker}
        return structs.replace(policy, roles=roles, masters=(), namespace_in_conditions=True)

    def variables(self, job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
        yield Variable("K_MPI_JOB_ROLE", replica.role.lower())
        if replica != LAUNCHER:
            return
        library = job.options["mpiImplementation"]
        if peers.is_local:
            yield from super().variables(job, replica, peers)
            if library == "MPICH":
                yield from (Variable(*each) for each in _MPICH_ON_ONE_MACHINE.items())
            return
        if library == "Intel":
            yield Variable("I_MPI_HYDRA_HOST_FILE", _HOSTFILE)
            yield Variable("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", ssh.OPTIONS, forced=False)
            yield Variable("I_MPI_PERHOST", slots(job))
        elif library == "MPICH":
            yield Variable("HYDRA_HOST_FILE", _HOSTFILE)
            yield Variable("HYDRA_LAUNCH_EXTRA_ARGS", ssh.OPTIONS, forced=False)
        else:
            yield from ssh.open_mpi_variables(slots(job), launcher_is_host=launcher_computes(job))
        yield from (Variable(name, "", forced=False) for name in hidden_gpus(job))

    def problems(self, job: Job) -> Iterator[Diagnostic]:
        if not (folder := job.options["sshAuthMountPath"]).startswith("/"):
            message = f"got {shown(folder)}; write the user's .ssh folder, beginning with /"
            yield Diagnostic("spec.sshAuthMountPath", message)
        if job.count("Worker"):
            last = _host(job, job.members("Worker")[-1], Site(cluster_domain=USUAL_DOMAIN))
            yield from too_many_hosts(job, last)

    def ignored_fields(self, job: Job) -> Iterator[Diagnostic]:
        if "mainContainer" in job.options:
            message = "has no effect in v2beta1; put that container first"
            yield Diagnostic("spec.mainContainer", message)

    def template(self, job: Job, role: Role, site: Site) -> Manifest:
        if site.loopback:
            return super().template(job, role, site)
        first, *others = role.pod_spec["containers"]
        folder = job.options["sshAuthMountPath"]
        volumes = [ssh.key_volume(_KEY_VOLUME, f"{job.name}-ssh", role, folder)]
        first = mpi_pods.mounted(first, {"name": _KEY_VOLUME, "mountPath": folder})
        spec = {**role.pod_spec, "subdomain": job.name}
        if role.name == "Launcher":
            volumes.append(_config_volume(job))
            first = mpi_pods.mounted(first, mpi_pods.CONFIG_MOUNT)
        else:
            if not (first.get("command") or first.get("args")):
                first = {**first, "command": _SSHD}
            if waits.are_wanted(job, site):
                first = {"startupProbe": waits.sshd_probe(), **first}
            spec["dnsConfig"] = _searching_own_domain(job, spec.get("dnsConfig") or {}, site)
        if spec.get("hostNetwork"):
            spec["dnsPolicy"] = "ClusterFirstWithHostNet"
        spec |= {"containers": [first, *others], "volumes": [*spec.get("volumes", ()), *volumes]}
        return {**role.template, "spec": spec}

    def finish_pod(self, pod: Manifest, replica: Replica, peers: Peers) -> Manifest:
        job, name = peers.job, peers.job.usual_pod_name(replica)
        labels = {**pod["metadata"]["labels"], keys.JOB_ROLE: replica.role.lower()}
        if launcher_computes(job):  # Kueue expects the Launcher to take the first place
            labels[keys.REPLICA_INDEX] = str(replica.number + (replica != LAUNCHER))
        spec = {**pod["spec"], "hostname": name}
        if replica == LAUNCHER:
            labels |= dict.fromkeys(_JOB_NAMES, name)
            spec = self._awaiting_dns(spec, job, peers.site)
        return {**pod, "metadata": {**pod["metadata"], "labels": labels}, "spec": spec}

    def _awaiting_dns(self, spec: Manifest, job: Job, site: Site) -> Manifest:
        workers = self.policy(job).gate_quorum or job.count("Worker")
        # Intel MPI and MPICH dial the Launcher by name, and Open MPI looks up every host.
        is_dialled = workers and job.options["mpiImplementation"] != "OpenMPI"
        own = _host(job, LAUNCHER, site) if is_dialled or launcher_computes(job) else ""
        if not (waits.are_wanted(job, site) and (workers or own)):
            return spec
        launcher, domain = job.role("Launcher"), "" if site.cluster_domain else f".{USUAL_DOMAIN}"
        return waits.awaiting_dns(spec, job, launcher, own=own, domain=domain, workers=workers)

    def children(self, job: Job, pods: Mapping[Replica, Pod], site: Site) -> Iterator[ChildSpec]:
        if site.loopback:
            yield from super().children(job, pods, site)
            return
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": job.pod_labels}
        yield ChildSpec({**head(job, "v1", "Service", job.name), "spec": spec})
        config = head(job, "v1", "ConfigMap", f"{job.name}-config")
        yield ChildSpec({**config, "data": _files(job, pods, site)}, Lifetime.JOB)
        # Not immutable, or a kubelet could go on giving out an earlier job's Secret of this name.
        name = f"{job.name}-ssh"
        yield ChildSpec(ssh.secret(name) | head(job, "v1", "Secret", name), Lifetime.CREATE_ONLY)


def _host(job: Job, replica: Replica, site: Site) -> str:
    parts = (job.usual_pod_name(replica), job.name, job.namespace, "svc", site.cluster_domain)
    return ".".join(filter(None, parts))


def _files(job: Job, pods: Mapping[Replica, Pod], site: Site) -> dict[str, str]:
    own = [_host(job, LAUNCHER, site)] if launcher_computes(job) else []
    workers = {_host(job, each, site): pods.get(each) for each in job.members("Worker")}
    running = {
        host: pod.status.pod_ip
        for host, pod in workers.items()
        if pod and pod.status.phase == "Running" and not pod.is_terminating
    }
    # Horovod gives up on a host that refuses SSH, so a Worker is listed only once it is Ready.
    ready = [host for host, pod in workers.items() if host in running and _is_ready(pod)]
    is_hydra = job.options["mpiImplementation"] != "OpenMPI"
    hostfile = files.hydra_hostfile if is_hydra else files.hostfile
    return {
        files.HOSTFILE: hostfile([*own, *workers], slots(job)),
        files.DISCOVERY: files.discovery(own + sorted(ready)),
        waits.ADDRESSES: waits.addresses({host: running[host] for host in ready}),
    }


def _is_ready(pod: Pod | None) -> bool:
    return bool(pod and pod.condition("Ready"))


def _config_volume(job: Job) -> Manifest:
    modes = {files.HOSTFILE: 0o444, files.DISCOVERY: 0o555, waits.ADDRESSES: 0o444}
    items = [{"key": name, "path": name, "mode": mode} for name, mode in modes.items()]
    source = {"name": f"{job.name}-config", "items": items}
    return {"name": mpi_pods.CONFIG_MOUNT["name"], "configMap": source}


def _searching_own_domain(job: Job, config: Manifest, site: Site) -> Manifest:
    """Intel MPI and MPICH dial the Launcher by its short name."""
    own = f"{job.name}.{job.namespace}.svc.{site.cluster_domain or USUAL_DOMAIN}"
    given = config.get("searches") or []
    return config if own in given else {**config, "searches": [*given, own]}


def _without_command(role: Role) -> Role:
    first, *others = role.pod_spec["containers"]
    idle = {key: each for key, each in first.items() if key not in ("command", "args", *_PROBES)}
    spec = {**role.pod_spec, "containers": [idle, *others]}
    return structs.replace(role, template={**role.template, "spec": spec})
