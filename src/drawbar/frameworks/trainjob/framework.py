"""TrainJob: the pods that JobSet and Job would have made, with their names, labels and order."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import takewhile

from msgspec import structs

from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.base import ChildSpec, Framework, Lifetime, Peers, Variable
from drawbar.frameworks.lint import last_variables
from drawbar.frameworks.pytorch.launchers import variable_mistakes
from drawbar.frameworks.trainjob import ssh, terms, torchtune, variables
from drawbar.frameworks.trainjob.lint import lint
from drawbar.frameworks.trainjob.setup import among, setup_of, trainer_spec
from drawbar.model import labels as keys
from drawbar.model.job import Job, Replica, Role
from drawbar.model.kind import Manifest
from drawbar.model.pod import Pod
from drawbar.model.policy import JobPolicy, RolePolicy
from drawbar.model.site import Site

_JOB_SET = "jobset.sigs.k8s.io"
_INDEX = "batch.kubernetes.io/job-completion-index"
_JOB_NAMES = ("batch.kubernetes.io/job-name", "job-name")
_MAX_HOSTS = 10_000  # their names must fit a ConfigMap


class TrainJob(Framework):
    worker_role = terms.NODE
    variables_for_all = False
    watched_kinds = ("ConfigMap",)
    create_only_kinds = ("Secret", "PersistentVolumeClaim")

    def on_one_machine(self, job: Job) -> Job:
        """Drop MPI's nodes: on one machine `mpirun` starts every rank itself, with no sshd."""
        setup = setup_of(job)
        if setup.policy != "mpi":
            return job
        hosts = job.count(terms.NODE) + bool(setup.settings.get("runLauncherAsNode"))
        roles = tuple(role for role in job.roles if role.name != terms.NODE)
        setup = structs.replace(setup, after=among(setup.after, [role.name for role in roles]))
        options = {**job.options, "hosts": hosts, "setup": setup}
        return structs.replace(job, roles=roles, options=options)

    def policy(self, job: Job) -> JobPolicy:
        setup = setup_of(job)
        lead = Replica(setup.trainer, 0)
        if setup.policy == "mpi":
            is_later = setup.trainer in setup.after.get(terms.NODE, ())
            first = [] if is_later else job.members(terms.NODE)
        else:
            first = [lead] if setup.policy else []
        waits = setup.after.values()
        finishing = {role for each in waits for role, state in each.items() if state == "Complete"}
        return JobPolicy(
            lead=lead,
            masters=[lead],
            deciders=job.members(*setup.deciding) or list(job.replicas()),
            success_needs="one_role" if setup.any_decides else "all",
            gate_awaits=first,
            roles={
                name: RolePolicy(
                    starts_after=setup.after.get(name, {}),
                    waits_at_gate=name == setup.trainer,
                    trains=name not in setup.non_training,
                    in_group=name not in setup.non_training,
                    retry_budget=budget,
                    keeps_success=name in setup.non_training | finishing,
                )
                for name, budget in setup.budgets.items()
            },
            kubelet_may_restart=False,  # a restarted container takes its log with it
            lead_ignores_strangers=setup.policy == "torch",
            lead_has_output=setup.policy == "mpi",
            has_remote_ranks=setup.policy == "mpi" and bool(job.count(terms.NODE)),
        )

    def variables(self, job: Job, replica: Replica, peers: Peers) -> Iterator[Variable]:
        setup = setup_of(job)
        if replica.role != setup.trainer:
            return
        yield Variable("PYTHONUNBUFFERED", 1, forced=False, drawbar_only=True)
        if setup.policy == "mpi":
            yield from ssh.variables(job)
        elif setup.policy:
            yield from variables.BY_POLICY[setup.policy](job.role(setup.trainer), replica, peers)

    def problems(self, job: Job) -> Iterator[Diagnostic]:
        if setup_of(job).policy == "mpi" and job.size > _MAX_HOSTS:
            message = f"gives a host file too large for a ConfigMap; use {_MAX_HOSTS} at most"
            yield Diagnostic("spec.trainer.numNodes", message)
        yield from torchtune.problems(job)

    def ignored_fields(self, job: Job) -> Iterator[Diagnostic]:
        if not job.roles:
            return
        setup = setup_of(job)
        yield from setup.ignored
        trainer = trainer_spec(job)
        if trainer and setup.policy != "mpi" and terms.TRAINER not in setup.steps.values():
            remedy = f"label the runtime's role that trains {terms.ANCESTOR}: trainer"
            yield Diagnostic("spec.trainer", f"has no effect; {remedy}")
        elif "numProcPerNode" in trainer and setup.policy not in ("torch", "mpi"):
            message = "has no effect; only a runtime with the torch or mpi policy reads it"
            yield Diagnostic("spec.trainer.numProcPerNode", message)

    def template(self, job: Job, role: Role, site: Site) -> Manifest:
        if setup_of(job).policy == "mpi":
            return ssh.template(job, role, is_local=bool(site.loopback))
        if role.name == setup_of(job).trainer and torchtune.is_asked_for(job):
            return torchtune.template(role, Peers(job, site))
        return role.template

    def children(self, job: Job, pods: Mapping[Replica, Pod], site: Site) -> Iterator[ChildSpec]:
        yield ChildSpec(_service(job))
        if setup_of(job).policy == "mpi":
            yield ChildSpec(ssh.hosts_file(Peers(job, site)))
            if not site.loopback:
                yield ChildSpec(ssh.secret(job), Lifetime.CREATE_ONLY)
        yield from (ChildSpec(claim, Lifetime.CREATE_ONLY) for claim in _claims(job))

    def lint(self, job: Job) -> Iterator[Diagnostic]:
        yield from lint(job)
        for role in job.roles:
            yield from variable_mistakes(job, role, last_variables(self, job, role))

    def finish_pod(self, pod: Manifest, replica: Replica, peers: Peers) -> Manifest:
        job, metadata, spec = peers.job, pod["metadata"], dict(pod["spec"])
        attempt = {f"{_JOB_SET}/restart-attempt": metadata["labels"][keys.ATTEMPT]}
        # Programs read these through the downward API, from either place.
        shared, batch_job = _jobset_labels(job, replica) | attempt, _batch_job(job, replica)
        metadata = {
            **metadata,
            "labels": {**metadata["labels"], **shared, **dict.fromkeys(_JOB_NAMES, batch_job)},
            "annotations": {**metadata.get("annotations", {}), **shared},
        }
        spec |= {"hostname": metadata["name"], "subdomain": job.naming.subdomain}
        for field in ("initContainers", "containers"):
            if field in spec:
                spec[field] = [_with_env(each, replica, peers) for each in spec[field]]
        if setup_of(job).policy == "mpi":
            spec = ssh.resolving_hosts(spec, replica, peers)
        return {**pod, "metadata": metadata, "spec": spec}


def _jobset_labels(job: Job, replica: Replica) -> dict[str, str]:
    counts, (own, pod_index) = setup_of(job).job_counts, job.naming.place(replica)
    earlier = sum(counts[name] for name in takewhile(replica.role.__ne__, counts))
    index, count = str(earlier + own), str(sum(counts.values()))
    key = f"{job.namespace}/{_batch_job(job, replica)}".encode()
    values = {
        "jobset-name": job.name,
        "jobset-uid": job.uid,
        "replicatedjob-name": replica.role,
        "replicatedjob-replicas": str(counts[replica.role]),
        "job-index": str(own),
        "job-key": hashlib.sha1(key, usedforsecurity=False).hexdigest(),
        "job-global-index": index,
        "global-replicas": count,
        "group-name": "default",
        "job-group-index": index,
        "group-replicas": count,
    }
    return {f"{_JOB_SET}/{k}": v for k, v in values.items()} | {_INDEX: str(pod_index)}


def _with_env(container: Manifest, replica: Replica, peers: Peers) -> Manifest:
    """Give a container its index, and torch's variables if `envInjection` names it."""
    if container["name"] == keys.GATE_CONTAINER:
        return container
    job, setup = peers.job, setup_of(peers.job)
    replica = Replica(replica.role, job.naming.place(replica)[1])  # as its own Job counts
    ours = [Variable("JOB_COMPLETION_INDEX", replica.number)]
    for target in setup.settings.get("envInjection", {}).get("targets", ()):
        is_named = container["name"] in target.get("containerNames", ())
        if is_named and target["jobName"] == replica.role:
            ours += variables.torch(job.role(setup.trainer), replica, Peers(job, peers.site))
    env = container.get("env", ())
    taken = {entry["name"] for entry in env}
    added = {each.name: str(each.value) for each in ours if each.name not in taken}
    return {**container, "env": [*({"name": k, "value": v} for k, v in added.items()), *env]}


def _batch_job(job: Job, replica: Replica) -> str:
    """The name of the Job that JobSet would have made for the replica."""
    return f"{job.name}-{replica.role}-{job.naming.place(replica)[0]}"


def _service(job: Job) -> Manifest:
    setup = setup_of(job)
    return {
        "apiVersion": "v1",
        "kind": "Service",
        # It stands for the JobSet, which would have had the template's metadata.
        "metadata": {**setup.job_set.get("metadata", {}), "name": job.naming.subdomain},
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": setup.part("network").get("publishNotReadyAddresses", True),
            "selector": job.pod_labels,
        },
    }


def _claims(job: Job) -> Iterator[Manifest]:
    for policy in setup_of(job).job_set["spec"].get("volumeClaimPolicies", ()):
        is_kept = policy.get("retentionPolicy", {}).get("whenDeleted") == "Retain"
        for claim in policy.get("templates", ()):
            metadata = {**claim["metadata"], "name": f"{claim['metadata']['name']}-{job.name}"}
            metadata.pop("namespace", None)  # a claim is always in its job's
            yield {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {**metadata, "ownerReferences": []} if is_kept else metadata,
                "spec": claim["spec"],
            }
