"""The MPI policy: a launcher runs `mpirun`, which reaches the nodes' sshd with the job's key."""

from collections.abc import Iterator

from drawbar.common.merge import merged
from drawbar.frameworks.base import Peers, Variable
from drawbar.frameworks.mpi import ssh
from drawbar.frameworks.mpi.files import FOLDER, HOSTFILE, hostfile
from drawbar.frameworks.mpi.waits import USUAL_DOMAIN, are_wanted, awaiting_dns
from drawbar.frameworks.trainjob import processes, terms
from drawbar.frameworks.trainjob.setup import setup_of, trainer_spec
from drawbar.model.job import Job, Replica, Role
from drawbar.model.kind import Manifest
from drawbar.model.resources import pod_amounts

_KEY_VOLUME = "mpi-ssh-auth"
_HOSTS_VOLUME = "mpi-hostfile"


def slots(job: Job) -> int:
    setup = setup_of(job)
    if isinstance(chosen := trainer_spec(job).get("numProcPerNode"), int):
        return chosen
    usual = int(setup.settings.get("numProcPerNode", 1))
    computing = job.role(job.first(terms.NODE, setup.trainer).role)
    return usual if usual > 1 else max(1, processes.gpus(pod_amounts(computing.pod_spec)))


def variables(job: Job) -> Iterator[Variable]:
    is_host = bool(setup_of(job).settings.get("runLauncherAsNode"))
    return ssh.open_mpi_variables(slots(job), launcher_is_host=is_host)


def hosts_file(peers: Peers) -> Manifest:
    job, setup = peers.job, setup_of(peers.job)
    computing = (terms.NODE, setup.trainer if setup.settings.get("runLauncherAsNode") else "")
    hosts = [peers.name(r) for role in job.roles if role.name in computing for r in role.members]
    if peers.is_local:
        text = hostfile(["localhost"], slots(job) * job.options.get("hosts", len(hosts)))
    else:
        text = hostfile(hosts, slots(job))
    metadata = {"name": f"{job.name}-{_HOSTS_VOLUME}"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {HOSTFILE: text}}


def secret(job: Job) -> Manifest:
    return {**ssh.secret(_secret_name(job)), "immutable": True}


def _secret_name(job: Job) -> str:
    # The operator cannot read Secrets, so only the name can show whose this one is.
    return f"{job.name}-{_KEY_VOLUME}-{job.uid[:8]}".removesuffix("-")


def template(job: Job, role: Role, *, is_local: bool) -> Manifest:
    setup, volumes, mounts = setup_of(job), [], []
    if role.name in (terms.NODE, setup.trainer) and not is_local:
        folder = setup.settings.get("sshAuthMountPath", ssh.ROOT_FOLDER)
        volumes.append(ssh.key_volume(_KEY_VOLUME, _secret_name(job), role, folder))
        mounts.append({"name": _KEY_VOLUME, "mountPath": folder})
    if role.name == setup.trainer:
        config = f"{job.name}-{_HOSTS_VOLUME}"
        volumes.append({"name": _HOSTS_VOLUME, "configMap": {"name": config}})
        mounts.append({"name": _HOSTS_VOLUME, "mountPath": FOLDER})
    if not volumes:
        return role.template
    container = {"name": role.container, "volumeMounts": mounts}
    return merged(role.template, {"spec": {"volumes": volumes, "containers": [container]}})


def resolving_hosts(spec: Manifest, replica: Replica, peers: Peers) -> Manifest:
    """A pod's spec, so that the launcher's `mpirun` can look up every host as it starts."""
    job, setup, site = peers.job, setup_of(peers.job), peers.site
    if replica.role != setup.trainer or peers.is_local:
        return spec
    # DNS would give it the last attempt's nodes for 30 s.
    if known := [{"ip": ip, "hostnames": [peers.name(n)]} for n, ip in peers.addresses.items()]:
        spec = {**spec, "hostAliases": [*spec.get("hostAliases", ()), *known]}
    # Open MPI 4 dials a host whose name it cannot resolve to its own address, and fails.
    is_published = setup.part("network").get("publishNotReadyAddresses", True)
    if not (setup.settings.get("runLauncherAsNode") and is_published and are_wanted(job, site)):
        return spec
    domain = f".{job.namespace}.svc.{site.cluster_domain or USUAL_DOMAIN}"
    return awaiting_dns(spec, job, job.role(replica.role), own=peers.name(replica), domain=domain)
