"""Checks that a Drawbar operator serves the jobs, and that no other operator does."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import combinations

from msgspec import Struct

from drawbar.apis.base import KUBEFLOW, MPI_OPERATOR, TRAINER
from drawbar.apis.registry import APIS, read_job
from drawbar.checks.results import Unknown, unchecked, verdict
from drawbar.common.diagnostics import Diagnostic, Severity
from drawbar.common.durations import format_duration
from drawbar.common.text import counted, listed
from drawbar.install.choices import LABELS, NAME
from drawbar.install.defaults import DEFAULT_LEASE
from drawbar.model.kind import Manifest

DRAWBAR = "Drawbar"
_STATUS_SECONDS = 60  # an operator gives a new job a status at once, but clocks differ
_SKEW_SECONDS = 15
_START = "install it with `drawbar manifests --image IMAGE`, or run `drawbar operator` here"


class Operator(Struct, frozen=True, kw_only=True):
    """A Deployment that serves kinds of job that Drawbar does."""

    project: str
    namespace: str
    name: str
    account: str = "default"
    wanted: int = 1
    running: int = 1
    ready: int = 1
    kinds: frozenset[str] = frozenset()
    scope: str = ""  # the one namespace that it serves, or empty for all
    lease: str = ""
    gang_scheduler: str = ""

    @property
    def title(self) -> str:
        return f"Deployment {self.namespace}/{self.name}"

    @property
    def is_active(self) -> bool:
        return bool(self.wanted or self.running)

    def serves(self, namespace: str) -> bool:
        return self.scope in ("", namespace)

    def overlaps(self, other: "Operator") -> bool:
        return bool(self.kinds & other.kinds) and (not other.scope or self.serves(other.scope))

    def scale(self, replicas: int) -> str:
        return f"`kubectl -n {self.namespace} scale deployment/{self.name} --replicas={replicas}`"


class JobEvidence(Struct, frozen=True):
    """What one job shows about whether an operator is running."""

    title: str
    kind: str
    no_status_since: float | None = None
    status_time: float | None = None  # when Drawbar last wrote its status


def read_operator(deployment: Manifest) -> Operator | None:
    metadata, template = deployment["metadata"], deployment["spec"]["template"]
    labels, status = template.get("metadata", {}).get("labels", {}), deployment.get("status", {})
    for container in template["spec"]["containers"]:
        if project := _project(metadata["name"], labels, container):
            break
    else:
        return None
    variables = {
        each["name"]: metadata["namespace"]
        if each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath") == "metadata.namespace"
        else each.get("value", "")
        for each in container.get("env", ())
    }
    line = " ".join([*container.get("command", ()), *container.get("args", ())])
    line = re.sub(r"\$\((\w+)\)", lambda match: variables.get(match[1], match[0]), line)

    def flag(name: str) -> list[str]:
        return re.findall(rf"\s--?(?:{name})[= ](\S+)", f" {line}")

    named = {word.lower() for each in flag("enable-scheme") for word in each.split(",")}
    apis = (each for api in APIS.values() for each in (api, *api.variants))
    kinds = (api.kind for api in apis if project in (DRAWBAR, api.upstream))
    elects = re.search(r"-leader-elect(=(true|t|1))?(\s|$)", line, re.IGNORECASE)
    return Operator(
        project=project,
        namespace=metadata["namespace"],
        name=metadata["name"],
        account=template["spec"].get("serviceAccountName") or "default",
        wanted=deployment["spec"].get("replicas", 1),
        running=status.get("replicas", 0),
        ready=status.get("readyReplicas", 0),
        kinds=frozenset(kind.name for kind in kinds if not named or kind.singular in named),
        scope=[variables.get("KUBEFLOW_NAMESPACE", ""), *flag("namespace|n")][-1],
        lease=[DEFAULT_LEASE, *flag("leader-election-id")][-1] if elects else "",
        gang_scheduler=["", *flag("gang-scheduler-name")][-1],
    )


def _project(name: str, labels: Manifest, container: Manifest) -> str | None:
    words = [*container.get("command", ()), *container.get("args", ())]
    image = container.get("image", "").rpartition("/")[2]
    is_named = LABELS.items() <= labels.items() or any(NAME in w for w in (image, *words[:3]))
    if is_named and "operator" in words:
        return DRAWBAR
    if "trainer-controller-manager" in f"{name} {image}":
        return TRAINER
    if re.match(r"mpi-operator([:@]|$)", image):
        return MPI_OPERATOR
    is_kubeflow = labels.get("control-plane") == "kubeflow-training-operator"
    return KUBEFLOW if is_kubeflow or re.match(r"training-operator([:@]|$)", image) else None


def read_job_evidence(manifest: Manifest) -> JobEvidence:
    job = read_job({**manifest, "status": None})
    title = f"{job.kind.name} {job.name}"
    if not (manifest.get("status") or job.policy.managed_elsewhere or job.deleting):
        return JobEvidence(title, job.kind.name, no_status_since=job.created)
    writes = [
        _seconds(entry["time"])
        for entry in manifest["metadata"].get("managedFields", ())
        if (entry.get("manager"), entry.get("subresource")) == (NAME, "status") and "time" in entry
    ]
    return JobEvidence(title, job.kind.name, status_time=max(writes, default=None))


def held_lease(lease: Manifest, now: float) -> tuple[str, str] | None:
    """The namespace and holder of a Lease that Drawbar renews. Kubeflow's has the same name."""
    spec, metadata = lease.get("spec", {}), lease["metadata"]
    is_ours = any(
        entry.get("manager") == NAME and "f:renewTime" in entry["fieldsV1"].get("f:spec", {})
        for entry in metadata.get("managedFields", ())
    )
    if not (is_ours and spec.get("holderIdentity")):
        return None
    ends = _seconds(spec["renewTime"]) + spec.get("leaseDurationSeconds", 0) + _SKEW_SECONDS
    host = spec["holderIdentity"].rpartition("_")[0]
    return (metadata["namespace"], host) if ends > now else None


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


class OperatorFacts(Struct, frozen=True, kw_only=True):
    namespace: str
    now: float
    operators: Sequence[Operator] = ()
    unknown: Unknown | None = None  # why there may be more of them
    leaders: Sequence[tuple[str, str]] = ()  # from `held_lease`
    jobs: Sequence[JobEvidence] = ()
    markers: Sequence[tuple[str, str]] = ()  # a kind, and another controller's ConfigMap

    @property
    def ours(self) -> list[Operator]:
        return [each for each in self.operators if each.project == DRAWBAR]

    @property
    def serving(self) -> list[Operator]:
        return [each for each in self.ours if each.serves(self.namespace)]

    @property
    def served_kinds(self) -> frozenset[str]:
        return frozenset(kind for each in self.serving for kind in each.kinds)

    @property
    def expected_kinds(self) -> frozenset[str]:
        """The served kinds, or all kinds if no Deployment says which."""
        return self.served_kinds or frozenset(APIS)

    @property
    def outside_leaders(self) -> list[tuple[str, str]]:
        """The Lease holders that belong to no known Deployment, such as one on a laptop."""
        electing = {each.namespace for each in self.ours if each.lease and each.is_active}
        return [leader for leader in self.leaders if leader[0] not in electing]


def judge_operator(facts: OperatorFacts) -> Iterator[Diagnostic]:
    kinds, overdue = facts.expected_kinds, facts.now - _STATUS_SECONDS
    unserved = [
        each.title
        for each in facts.jobs
        if each.kind in kinds and (each.no_status_since or facts.now) < overdue
    ]
    for each in facts.serving:
        yield _deployment(each, has_other_leader=bool(facts.outside_leaders))
    for place, host in facts.outside_leaders:
        message = f"an operator on {host} renews its Lease in {place}"
        yield verdict("operator", "ok", f"{message}, which does not show what it serves")
    is_running = facts.serving or facts.outside_leaders
    if unserved:
        message = (
            f"no operator has answered {listed(unserved)} in namespace {facts.namespace} for over "
            "a minute"
        )
        remedy = "read the operator's log, and check its --namespace and --enable-scheme"
        yield verdict("operator", "error", message, remedy if is_running else _START)
    elif not is_running:
        yield _judge_by_status_writes(facts)


def _deployment(operator: Operator, *, has_other_leader: bool) -> Diagnostic:
    if operator.ready:
        where = f"namespace {operator.scope}" if operator.scope else "all namespaces"
        return verdict("operator", "ok", f"{operator.title} is ready, and serves {where}")
    if not operator.wanted:
        level: Severity = "warning" if has_other_leader else "error"
        message = f"{operator.title} is scaled to 0"
        return verdict("operator", level, message, f"start it with {operator.scale(1)}")
    verb = "logs" if operator.running else "describe"
    remedy = f"see why with `kubectl -n {operator.namespace} {verb} deployment/{operator.name}`"
    return verdict("operator", "error", f"{operator.title} has no ready pod", remedy)


def _judge_by_status_writes(facts: OperatorFacts) -> Diagnostic:
    """Judge by status writes, the only trace of an operator on a laptop with no Lease."""
    times = [each.status_time for each in facts.jobs if each.status_time]
    last = ""
    if times:
        ago = max(0, int(facts.now - max(times)))
        last = f"Drawbar wrote a job's status in {facts.namespace} {format_duration(ago)} ago"
        if ago < _STATUS_SECONDS:
            return verdict("operator", "ok", last)
    if facts.unknown:
        result = unchecked("operator", "whether an operator runs", facts.unknown)
        return verdict(result.check, result.severity, result.message, last)
    others = [f"{each.title} serves only {each.scope}" for each in facts.ours]
    message = f"no Deployment or Lease shows an operator for namespace {facts.namespace}"
    message += f" ({listed(others)})" if others else ""
    if last:
        remedy = f"{last}, so if it runs on a laptop, see that it still does; else {_START}"
        return verdict("operator", "warning", message, remedy)
    return verdict("operator", "error", message, f"{_START} with --leader-elect so that it shows")


def judge_other_operators(facts: OperatorFacts) -> Iterator[Diagnostic]:
    results = list(_conflicts(facts))
    yield from results
    if facts.unknown:
        yield unchecked("rivals", "whether another operator serves the same jobs", facts.unknown)
    elif not results:
        yield verdict("rivals", "ok", "no other Deployment serves the same jobs")


def _conflicts(facts: OperatorFacts) -> Iterator[Diagnostic]:
    ours = [each for each in facts.ours if each.is_active]
    for other in (each for each in facts.operators if each.project != DRAWBAR and each.is_active):
        if ours:
            shared = {kind for each in ours if each.overlaps(other) for kind in each.kinds}
        else:
            shared = set(other.kinds if other.serves(facts.namespace) else ())
        kinds = sorted(shared & other.kinds)
        if kinds and other.project == MPI_OPERATOR:  # under its own CRD, the two do not meet
            message = f"{other.project} ({other.title}) serves {listed(kinds)}"
            remedy = (
                "leave that kind out of Drawbar's install with --kind, or hand it over: run "
                f"{other.scale(0)}, delete its Lease, and apply Drawbar's CRD"
            )
            yield verdict("rivals", "warning", message, remedy)
        elif kinds:
            message = (
                f"{other.project} ({other.title}) also serves {listed(kinds)}, and two operators "
                "undo each other's work"
            )
            yield verdict("rivals", "error", message, f"stop it with {other.scale(0)}")
    for kind, marker in facts.markers:
        if not facts.serving or any(kind in each.kinds for each in facts.serving):
            message = f"the ConfigMap {marker} shows {TRAINER}, so Drawbar leaves {kind} to it"
            remedy = "to hand that kind to Drawbar, stop that controller and delete the ConfigMap"
            yield verdict("rivals", "warning", message, remedy)
    for one, other in combinations(ours, 2):
        share_lease = one.lease and (one.namespace, one.lease) == (other.namespace, other.lease)
        if one.overlaps(other) and not share_lease:
            message = f"{one.title} and {other.title} serve the same jobs"
            yield verdict("rivals", "error", message, f"stop one, as with {other.scale(0)}")
    for each in ours:
        if each.wanted > 1 and not each.lease:
            message = f"{each.title} has {counted(each.wanted, 'replica')} and no --leader-elect"
            yield verdict("rivals", "error", message, f"add that flag, or run {each.scale(1)}")
    for _, host in facts.outside_leaders:
        if beside := [each.title for each in facts.serving if each.is_active]:
            message = f"an operator on {host} runs beside {listed(beside)}"
            yield verdict("rivals", "warning", message, "stop one, unless they serve other jobs")
