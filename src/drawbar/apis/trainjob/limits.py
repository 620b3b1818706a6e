"""Validates a runtime. Each JobSet or Job field that Drawbar lacks is an error or a warning."""

from collections.abc import Collection, Iterator, Mapping

from drawbar.apis.fields import ONE_OR_MORE
from drawbar.apis.names import SERVICE_NAME, SERVICE_NAME_RULE
from drawbar.apis.schema import child_path, fault, walk
from drawbar.apis.trainjob import schemas
from drawbar.common.diagnostics import Diagnostic
from drawbar.common.spelling import closest, shown, suggest
from drawbar.common.text import counted
from drawbar.frameworks.trainjob import terms
from drawbar.frameworks.trainjob.setup import (
    Setup,
    ancestor,
    ended_before,
    job_count,
    pod_of,
    policy_of,
    roles_of,
)
from drawbar.frameworks.trainjob.terms import JOB_SET, ROOT
from drawbar.model.kind import Manifest

_IGNORED = {  # a job trains the same without these
    f"{JOB_SET}.suspend": "the TrainJob's spec.suspend decides",
    f"{JOB_SET}.managedBy": "the TrainJob's spec.managedBy decides",
    f"{ROOT}.mlPolicy.torch.elasticPolicy": "as in Kubeflow Trainer, the job has numNodes nodes",
    "ttlSecondsAfterFinished": "to delete the TrainJob after its end, annotate it with drawbar/ttl",
    "groupName": "roles are not grouped",
    "podReplacementPolicy": "a pod is always replaced only once it is gone",
}
_ACTIONS = ("FailJobSet", "RestartJobSet", "RestartJobSetAndIgnoreMaxRestarts")
_REASONS = (  # for which a Kubernetes Job fails
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
    "PodFailurePolicy",
)
_PLACEMENT = "alpha.jobset.sigs.k8s.io/"


def ignored(spec: Manifest, setup: Setup, job_sizes: Mapping[str, int]) -> Iterator[Diagnostic]:
    """Fields that do nothing here, and without which the job still does its work."""
    # Upstream's CRD gives this to every role.
    usual = {f"{at}.groupName" for role, at in _roles(spec) if role.get("groupName") == "default"}
    for path, _ in _unknown(spec):
        if (why := _why_ignored(path)) and path not in usual:
            yield Diagnostic(path, f"has no effect; {why}")
    ended = ended_before(setup.after)
    for role, path in _roles(spec):
        name = role["name"]
        if name in job_sizes:
            yield from _overridden(role, job_sizes[name], f"{path}.template.spec")
        if (any if setup.any_decides else all)(r in ended.get(name, ()) for r in setup.deciding):
            yield Diagnostic(
                path,
                f"has no effect, as successPolicy ends the job before {name} starts; "
                f"make {name} the only one of its targetReplicatedJobs",
            )
        if (step := ancestor(role)) and step not in terms.STEPS:
            here = child_path(f"{path}.template.metadata.labels", terms.ANCESTOR)
            message = f"got {shown(step)}, which has no effect; {suggest(step, terms.STEPS)}"
            yield Diagnostic(here, message)
        for field in ("labels", "annotations"):
            for key in role["template"].get("metadata", {}).get(field, ()):
                if key != terms.ANCESTOR and not key.startswith(_PLACEMENT):
                    message = "has no effect, as no Job is made; put it on the pod's template"
                    yield Diagnostic(child_path(f"{path}.template.metadata.{field}", key), message)


def _overridden(role: Manifest, pods: int, path: str) -> Iterator[Diagnostic]:
    if role["template"].get("spec", {}).get("parallelism", 1) not in (1, pods):
        message = f"has no effect; numNodes and mlPolicy give this role {counted(pods, 'pod')}"
        yield Diagnostic(f"{path}.parallelism", message)
    for field in ("hostname", "subdomain"):
        if field in pod_of(role):
            message = "has no effect; a pod is reached as JOB-ROLE-REPLICA-INDEX.JOB"
            yield Diagnostic(f"{path}.template.spec.{field}", message)


def faults(spec: Manifest) -> Iterator[Diagnostic]:
    for path, known in _unknown(spec):
        if not _why_ignored(path):
            close = closest(path.rpartition(".")[2], known)
            remedy = f"did you mean {close}?" if close else "use a runtime without it"
            yield Diagnostic(path, f"is not supported by Drawbar; {remedy}")
    yield from _policy_faults(spec)
    yield from _placement(spec.get("template", {}), f"{ROOT}.template")
    names: list[str] = []
    for role, path in _roles(spec):
        is_launcher = (policy_of(spec), role["name"]) == ("mpi", terms.LAUNCHER)
        yield from _role_faults(role, path, names, is_launcher=is_launcher)
        yield from _placement(role["template"], f"{path}.template")
        names.append(role["name"])
    yield from _job_set_faults(spec.get("template", {}).get("spec", {}), names)
    if not names:
        yield Diagnostic(f"{JOB_SET}.replicatedJobs", "has no role; add one named node")


def process_faults(value: object, path: str) -> Iterator[Diagnostic]:
    if isinstance(value, str) and value not in schemas.PROCESS_WORDS:
        words = ", ".join(schemas.PROCESS_WORDS)
        message = f"got {shown(value)}; write a number without quotes, or one of {words}"
        yield Diagnostic(path, message)
    elif isinstance(value, int) and (wrong := fault(value, ONE_OR_MORE)):
        yield Diagnostic(path, wrong)


def _roles(spec: Manifest) -> Iterator[tuple[Manifest, str]]:
    for index, role in enumerate(roles_of(spec.get("template", {}))):
        yield role, f"{JOB_SET}.replicatedJobs[{index}]"


def _why_ignored(path: str) -> str | None:
    return _IGNORED.get(path) or _IGNORED.get(path.rpartition(".")[2])


def _unknown(spec: Manifest) -> Iterator[tuple[str, Collection[str]]]:
    """Each field outside the pod templates that the schema does not name, and those it names."""
    for field in walk(spec, schemas.runtime_spec({}), ROOT):
        if field.schema is None:
            yield field.path, field.parents[-1]["properties"]


def _unsupported(path: str, value: object, remedy: str) -> Diagnostic:
    return Diagnostic(path, f"got {shown(value)}, which Drawbar does not support; {remedy}")


def _placement(template: Manifest, path: str) -> Iterator[Diagnostic]:
    for key in template.get("metadata", {}).get("annotations", {}):
        if key.startswith(_PLACEMENT):
            here = child_path(f"{path}.metadata.annotations", key)
            yield Diagnostic(here, "is not supported by Drawbar; place the pods by affinity")


def _policy_faults(spec: Manifest) -> Iterator[Diagnostic]:
    policy, path = spec.get("mlPolicy", {}), f"{ROOT}.mlPolicy"
    if len(chosen := [name for name in terms.POLICIES if name in policy]) > 1:
        yield Diagnostic(path, f"has {' and '.join(chosen)}; keep one")
    if len(spec.get("podGroupPolicy", {})) > 1:
        yield Diagnostic(f"{ROOT}.podGroupPolicy", "has coscheduling and volcano; keep one")
    roles = {role["name"]: role for role, _ in _roles(spec)}
    if (library := policy.get("mpi", {}).get("mpiImplementation", "OpenMPI")) != "OpenMPI":
        yield _unsupported(f"{path}.mpi.mpiImplementation", library, "write OpenMPI")
    processes = policy.get("torch", {}).get("numProcPerNode")
    yield from process_faults(processes, f"{path}.torch.numProcPerNode")
    targets = policy.get("torch", {}).get("envInjection", {}).get("targets", ())
    for index, target in enumerate(targets):
        here, name = f"{path}.torch.envInjection.targets[{index}]", target["jobName"]
        if name not in roles:
            yield Diagnostic(f"{here}.jobName", f"got {shown(name)}; {suggest(name, roles)}")
            continue
        pod = pod_of(roles[name])
        containers = (*pod.get("containers", ()), *pod.get("initContainers", ()))
        names = [each.get("name", "") for each in containers]
        yield from _unknown_names(target.get("containerNames", ()), names, f"{here}.containerNames")


def _unknown_names(
    given: Collection[str], names: Collection[str], path: str
) -> Iterator[Diagnostic]:
    for index, name in enumerate(given):
        if name not in names:
            yield Diagnostic(f"{path}[{index}]", f"got {shown(name)}; {suggest(name, names)}")


def _role_faults(
    role: Manifest, path: str, earlier: list[str], *, is_launcher: bool
) -> Iterator[Diagnostic]:
    name, job = role["name"], role["template"].get("spec", {})
    if name in earlier:
        yield Diagnostic(f"{path}.name", f"got {shown(name)}, which another role has; rename one")
    elif not SERVICE_NAME.fits(name):
        yield Diagnostic(f"{path}.name", f"got {shown(name)}; {SERVICE_NAME_RULE}")
    if (jobs := job_count(role)) < 1:
        yield _unsupported(f"{path}.replicas", jobs, "write 1 or more, or remove the role")
    elif jobs > 1 and (is_launcher or ancestor(role) in terms.STEPS):
        yield Diagnostic(
            f"{path}.replicas",
            f"got {jobs}, and a trainer, launcher or initializer has 1, as in Kubeflow Trainer; "
            "set the number of pods with numNodes or parallelism",
        )
    if (mode := job.get("completionMode", "Indexed")) != "Indexed":
        yield _unsupported(f"{path}.template.spec.completionMode", mode, "remove it")
    if job.get("completions", size := job.get("parallelism", 1)) != size:
        remedy = "make it equal to parallelism"
        yield _unsupported(f"{path}.template.spec.completions", job["completions"], remedy)
    for index, dependency in enumerate(role.get("dependsOn", ())):
        if dependency["name"] not in earlier:
            message = f"got {shown(dependency['name'])}; name a role that stands above this one"
            yield Diagnostic(f"{path}.dependsOn[{index}].name", message)
    if (step := ancestor(role)) in terms.STEPS:
        wanted = terms.NODE if step == terms.TRAINER else step
        if all(each.get("name") != wanted for each in pod_of(role).get("containers", ())):
            message = f"has none named {wanted}; give that name to the one that does the work"
            yield Diagnostic(f"{path}.template.spec.template.spec.containers", message)


def _job_set_faults(job_set: Manifest, names: list[str]) -> Iterator[Diagnostic]:
    network, failure = job_set.get("network", {}), job_set.get("failurePolicy", {})
    if network.get("enableDNSHostnames") is False:
        yield _unsupported(f"{JOB_SET}.network.enableDNSHostnames", False, "remove it")
    yield from SERVICE_NAME.faults(network.get("subdomain"), f"{JOB_SET}.network.subdomain")
    deciders = job_set.get("successPolicy", {}).get("targetReplicatedJobs", ())
    yield from _unknown_names(deciders, names, f"{JOB_SET}.successPolicy.targetReplicatedJobs")
    if (how := failure.get("restartStrategy", "Recreate")) not in ("Recreate", "BlockingRecreate"):
        yield _unsupported(f"{JOB_SET}.failurePolicy.restartStrategy", how, "write Recreate")
    for index, rule in enumerate(failure.get("rules", ())):
        here = f"{JOB_SET}.failurePolicy.rules[{index}]"
        if rule["action"] not in _ACTIONS:
            yield _unsupported(f"{here}.action", rule["action"], f"use {', '.join(_ACTIONS)}")
        reasons = rule.get("onJobFailureReasons", ())
        yield from _unknown_names(reasons, _REASONS, f"{here}.onJobFailureReasons")
        targets = rule.get("targetReplicatedJobs", ())
        yield from _unknown_names(targets, names, f"{here}.targetReplicatedJobs")
