"""Parses a TrainJob, and later its runtime, into a `Job`. It never raises."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec
from msgspec import structs

from drawbar.apis.fields import TEMPLATE_OUTLINE
from drawbar.apis.kubeflow_v1.reading import container_problems, parse_head, service_name_problems
from drawbar.apis.schema import conform
from drawbar.apis.trainjob import limits, merging, schemas, status
from drawbar.common.diagnostics import Diagnostic
from drawbar.common.merge import merged
from drawbar.common.spelling import shown
from drawbar.frameworks.base import mounted_volumes
from drawbar.frameworks.trainjob import setup, terms
from drawbar.model.code import CODE, annotated_code
from drawbar.model.job import (
    MANAGED_BY_KUEUE,
    MAX_REPLICAS,
    Job,
    Naming,
    Role,
    RunPolicy,
    RuntimeRef,
    SchedulingPolicy,
)
from drawbar.model.kind import Manifest

_MAX_RUNTIME_BYTES = 256 * 1024  # a copy is part of every write of the job's status
_MAX_ROLES = 64  # each has its counts in the status
_POD_NAME = "{job}-{role}-{group}-{index}"  # a group is a Job that JobSet would make
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://.+")


def read(manifest: Manifest) -> Job:
    """Parse the TrainJob alone, which gives a job with no roles."""
    head = parse_head(schemas.TRAIN_JOB, manifest, names_services=False)
    problems = list(head.problems)
    written = manifest.get("spec")
    written = written if isinstance(written, dict) else {}
    spec = conform(written, schemas.job_spec(), "spec", problems) or {}
    if not head.problems:
        problems += service_name_problems(head.name)
    problems += _job_faults(spec)
    if CODE in head.annotations and not annotated_code(head):
        message = "is not as `drawbar submit --code` writes it; remove it, or submit the job again"
        problems.append(Diagnostic(f"metadata.annotations[{CODE}]", message))
    reference = spec.get("runtimeRef", {})
    kind = reference.get("kind", schemas.CLUSTER_RUNTIME)
    return structs.replace(
        head,
        naming=Naming(_POD_NAME, subdomain=head.name),
        runtime_ref=RuntimeRef(kind, reference["name"]) if reference else None,
        policy=RunPolicy(
            clean_pod_policy="Running",
            deadline_seconds=spec.get("activeDeadlineSeconds"),
            suspend=spec.get("suspend", False),
            managed_elsewhere=spec.get("managedBy") == MANAGED_BY_KUEUE,
        ),
        options={"spec": spec, "problems": tuple(problems)},
        problems=tuple(problems),
        status=status.read(manifest.get("status")),
    )


def _job_faults(spec: Manifest) -> Iterator[Diagnostic]:
    managers = [patch["manager"] for patch in spec.get("runtimePatches", ())]
    if len(managers) > schemas.MAX_PATCHES:
        most = schemas.MAX_PATCHES
        message = f"has {len(managers)} patches, where {most} are allowed; merge some"
        yield Diagnostic("spec.runtimePatches", message)
    for index, manager in enumerate(managers[: schemas.MAX_PATCHES]):
        if manager in managers[:index]:
            message = f"got {shown(manager)}, which another patch has; merge the two, or rename one"
            yield Diagnostic(f"spec.runtimePatches[{index}].manager", message)
    processes = spec.get("trainer", {}).get("numProcPerNode")
    yield from limits.process_faults(processes, "spec.trainer.numProcPerNode")
    for part in terms.INITIALIZERS:
        uri = spec.get("initializer", {}).get(part, {}).get("storageUri")
        if uri and not _URI.fullmatch(uri):
            message = f"got {shown(uri)}; write one with a scheme, such as hf://org/name"
            yield Diagnostic(f"spec.initializer.{part}.storageUri", message)


def with_runtime(job: Job, runtime: str) -> Job:
    """Add the runtime's roles. Even invalid ones are kept, as the job may already be running."""
    own: Manifest = job.options.get("spec", {})
    problems: list[Diagnostic] = [*job.options.get("problems", ())]
    if _stored_bytes(runtime) > _MAX_RUNTIME_BYTES:
        message = f"is over {_MAX_RUNTIME_BYTES // 1024} KiB; move its scripts to a ConfigMap"
        return structs.replace(job, problems=(*problems, Diagnostic(terms.ROOT, message)))
    schema = schemas.runtime_spec(TEMPLATE_OUTLINE)
    spec = conform(_decoded(runtime), schema, terms.ROOT, problems) or {}
    spec["template"] = merging.patched(spec.get("template", {}), own, problems)
    written = setup.roles_of(spec["template"])
    if len(written) > _MAX_ROLES:
        message = f"has {len(written)} roles, and may have {_MAX_ROLES}; give a role more pods"
        problem = Diagnostic(f"{terms.JOB_SET}.replicatedJobs", message)
        return structs.replace(job, problems=(*problems, problem))
    problems += limits.faults(spec)
    trainer = setup.leading_role(written, setup.policy_of(spec))
    if trainer is None:
        return structs.replace(job, runtime=runtime, roles=(), problems=tuple(problems))

    maker = _RoleMaker(job, spec, trainer, problems)
    made = (maker.make(each, index) for index, each in enumerate(written))
    roles = {role.name: role for role in made if role}
    problems += _merged_faults(own, maker.steps, list(roles.values()), maker.pods_per_job)
    if maker.policy == "mpi":
        problems += maker.mpi_faults([role["name"] for role in written])
    result = _setup(spec, trainer, maker, roles)
    subdomain = result.part("network").get("subdomain") or job.name
    return structs.replace(
        job,
        runtime=runtime,
        roles=tuple(roles.values()),
        naming=Naming(_POD_NAME, subdomain=subdomain, group_sizes=maker.pods_per_job),
        policy=structs.replace(
            job.policy,
            backoff_limit=setup.most_retries(result.budgets.values()),
            scheduling=_scheduling(spec, roles.values()),
        ),
        options={**job.options, "setup": result},
        origins=maker.origins,
        problems=tuple(problems),
    )


def _stored_bytes(text: str) -> int:
    """The size as a JSON string, where the API server uses six bytes for `<`, `>` and `&`."""
    return len(msgspec.json.encode(text)) + 5 * sum(map(text.count, "<>&"))


def _decoded(runtime: str) -> object:
    try:
        return msgspec.json.decode(runtime)
    except (msgspec.DecodeError, RecursionError):
        return runtime  # someone has edited the stored runtime, which `conform` then refuses


def _setup(
    spec: Manifest, trainer: str, maker: "_RoleMaker", present: Mapping[str, Role]
) -> setup.Setup:
    job_set, policy = spec["template"]["spec"], maker.policy
    roles = [role for role in job_set["replicatedJobs"] if role["name"] in present]
    retries = {role["name"]: setup.retries(role, job_set.get("failurePolicy")) for role in roles}
    initializers = [n for n in present if maker.steps.get(n) in terms.INITIALIZERS.values()]
    after = setup.order(job_set, present)
    non_training = setup.non_training_roles(trainer, after, initializers)
    success = job_set.get("successPolicy", {})
    # Under MPI sshd never ends.
    usual = [name for name in present if policy != "mpi" or name in (trainer, *non_training)]
    result = setup.Setup(
        trainer=trainer,
        steps=maker.steps,
        policy=policy,
        settings=spec.get("mlPolicy", {}).get(policy, {}),
        runtime_nodes=spec.get("mlPolicy", {}).get("numNodes", 1),
        job_set=spec["template"],
        after=after,
        non_training=non_training,
        deciding=[r for r in present if r in success.get("targetReplicatedJobs", ())] or usual,
        any_decides=success.get("operator") == "Any",
        budgets={name: budget for name, (budget, _) in retries.items()},
        failure_reasons={name: ending for name, (_, ending) in retries.items()},
    )
    sizes = {name: role.replicas for name, role in present.items()} | maker.pods_per_job
    return structs.replace(result, ignored=tuple(limits.ignored(spec, result, sizes)))


def _scheduling(spec: Manifest, roles: Iterable[Role]) -> SchedulingPolicy:
    policy = spec.get("podGroupPolicy", {})
    if "coscheduling" in policy:
        seconds = policy["coscheduling"].get("scheduleTimeoutSeconds", 60)
        return SchedulingPolicy(gang="coscheduling", schedule_timeout_seconds=seconds)
    classes = [name for role in roles if (name := role.pod_spec.get("priorityClassName"))]
    return SchedulingPolicy(
        gang="volcano" if "volcano" in policy else "",
        queue=spec["template"].get("metadata", {}).get("annotations", {}).get(_VOLCANO_QUEUE),
        priority_class=classes[-1] if classes else None,  # Kubeflow Trainer takes the last
        network_topology=policy.get("volcano", {}).get("networkTopology"),
    )


def _merged_faults(
    own: Manifest, steps: Mapping[str, str], roles: list[Role], repeated: Collection[str]
) -> Iterator[Diagnostic]:
    for part, step in terms.INITIALIZERS.items():
        if part in own.get("initializer", {}) and step not in steps.values():
            message = f"needs a role labelled {step}, and the runtime has none; use one that has"
            yield Diagnostic(f"spec.initializer.{part}", message)
    if (size := sum(role.replicas for role in roles)) > MAX_REPLICAS:
        largest = max(roles, key=lambda role: role.replicas)
        if largest.name in repeated:
            message = f"gives over {MAX_REPLICAS} pods, the most that a job may have; ask for fewer"
            yield Diagnostic(f"{largest.path.removesuffix('.template.spec')}.replicas", message)
        else:
            message = f"gives {size} pods, where a job may have {MAX_REPLICAS}; ask for fewer"
            yield Diagnostic("spec.trainer.numNodes", message)


class _RoleMaker:
    def __init__(self, job: Job, spec: Manifest, trainer: str, problems: list[Diagnostic]) -> None:
        own = self._own = job.options.get("spec", {})
        self._trainer, self._problems, self._job_set = trainer, problems, spec["template"]
        ml = spec.get("mlPolicy", {})
        self.steps = setup.steps(spec["template"]["spec"]["replicatedJobs"], setup.policy_of(spec))
        # The other policies tell the trainer role of its peers, and need one.
        has_trainer = terms.TRAINER in self.steps.values()
        self.policy = setup.policy_of(spec) if has_trainer or "mpi" in ml else ""
        self.origins: dict[str, str] = {}
        self._asked_nodes: int | None = own.get("trainer", {}).get("numNodes")
        self._runtime_nodes: int | None = ml.get("numNodes", 1) if "mlPolicy" in spec else None
        self._nodes = self._asked_nodes or self._runtime_nodes or 1
        self._started_roles = job.status.memory.roles if job.status.memory else {}
        self._launcher_is_node = bool(ml.get("mpi", {}).get("runLauncherAsNode"))
        policies = spec["template"]["spec"].get("volumeClaimPolicies", ())
        claims = (c["metadata"]["name"] for p in policies for c in p.get("templates", ()))
        self._code = annotated_code(job)
        self.pods_per_job: dict[str, int] = {}  # of the roles that have several Jobs
        self._claims = {name: f"{name}-{job.name}" for name in claims}

    def make(self, written: Manifest, index: int) -> Role | None:
        name, step = written["name"], self.steps.get(written["name"], "")
        job = written["template"].get("spec", {})
        path = f"{terms.JOB_SET}.replicatedJobs[{index}].template.spec"
        # Any retry is a new pod, so `Never` and `OnFailure` are equivalent.
        pod = {k: v for k, v in setup.pod_of(written).items() if k != "restartPolicy"}
        pod.setdefault("containers", [])
        for field in pod.keys() & {"initContainers", "containers"}:
            pod[field] = [dict(container) for container in pod[field]]
        names = [container.get("name", "") for container in pod["containers"]]
        main = next((n for n in (step, terms.NODE) if n and n in names), names[0] if names else "")
        if main in names:
            at = names.index(main)
            here = f"{path}.template.spec.containers[{at}]"
            pod["containers"][at] = self._main(pod["containers"][at], name, step, here)
            self._add_code(name, pod, pod["containers"][at], here)
        self._problems += container_problems(pod, f"{path}.template.spec")
        if volumes := self._claimed_volumes(pod):
            pod["volumes"] = [*pod.get("volumes", ()), *volumes]
        if not (size := self._size(name, job.get("parallelism", 1))):
            return None
        # The limit keeps an invalid job small enough to be read.
        jobs = min(max(setup.job_count(written), 1), MAX_REPLICAS // size + 1)
        if jobs > 1:
            self.pods_per_job[name] = size
        template = {**job.get("template", {}), "spec": pod}
        return Role(
            name=name,
            replicas=jobs * size,
            template=merging.with_job_metadata(template, self._own, self._job_set),
            restart_policy="OnFailure",
            container=main,
            port=terms.PORT if name == self._trainer and self.policy not in ("", "mpi") else 0,
            path=path,
        )

    def _add_code(self, name: str, pod: Manifest, container: Manifest, path: str) -> None:
        """Only roles that train get it. An initializer's image needs its own working directory."""
        trains = name == self._trainer or self.steps.get(name) == terms.TRAINER
        is_idle = (self.policy, name) == ("mpi", terms.NODE)
        if self._code and (trains or is_idle):
            if obstacle := self._code.obstacle(container, is_idle=is_idle):
                self._problems.append(Diagnostic(path, obstacle))
            self._code.mount(pod, container)

    def _claimed_volumes(self, pod: Manifest) -> list[Manifest]:
        """Volumes for the claims that a pod mounts, unless it has a volume of that name."""
        lacking = mounted_volumes(pod) - {volume["name"] for volume in pod.get("volumes", ())}
        return [
            {"name": name, "persistentVolumeClaim": {"claimName": claim}}
            for name, claim in self._claims.items()
            if name in lacking
        ]

    def _size(self, name: str, parallelism: int) -> int:
        if self.policy == "mpi":
            if name == self._trainer:
                return 1
            return self._nodes - self._launcher_is_node if name == terms.NODE else parallelism
        if self.steps.get(name) != terms.TRAINER:
            return max(parallelism, int(name == self._trainer))
        nodes = (self._asked_nodes if name == self._trainer else None) or self._runtime_nodes
        # Earlier releases gave such a role one pod, and a job that has started keeps its size.
        started = self._started_roles.get(name)
        return nodes or max(1, started.size if started else parallelism)

    def mpi_faults(self, names: Collection[str]) -> Iterator[Diagnostic]:
        has_launcher = self._trainer != terms.NODE and (
            self._trainer == terms.LAUNCHER or self.steps.get(self._trainer) == terms.TRAINER
        )
        if not has_launcher or (terms.NODE not in names and self._nodes > self._launcher_is_node):
            message = "needs a role named node that runs sshd, and one named launcher; add them"
            yield Diagnostic(f"{terms.ROOT}.mlPolicy.mpi", message)
        if isinstance(value := self._own.get("trainer", {}).get("numProcPerNode"), str):
            message = f"got {shown(value)}, and MPI needs a number; write one, or remove it"
            yield Diagnostic("spec.trainer.numProcPerNode", message)

    def _main(self, container: Manifest, name: str, step: str, path: str) -> Manifest:
        is_trainer = step == terms.TRAINER
        if is_trainer or (name == terms.NODE and self._launcher_is_node):
            fields = merging.trainer_fields(self._own.get("trainer", {}), runs_command=is_trainer)
            for field in fields:
                if field != "env" or not container.get("env"):
                    key = "resourcesPerNode" if field == "resources" else field
                    self.origins[f"{path}.{field}"] = f"spec.trainer.{key}"
            container = merged(container, fields)
        if is_trainer and self.policy not in ("", "mpi"):
            container = merging.with_port(container)
        for part, given in self._own.get("initializer", {}).items():
            if terms.INITIALIZERS.get(part) == step:
                container = merging.with_initializer(container, given)
        return container
