"""What a runtime sets besides the roles: start order, retries and the success policy."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.trainjob import terms
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.policy import RetryBudget

_BACKOFF_LIMIT = 6  # a Kubernetes Job's

Order = Mapping[str, Mapping[str, str]]  # each role's `starts_after`, in the runtime's order


class Setup(Struct, frozen=True, kw_only=True):
    trainer: str  # the role that leads the training
    steps: Mapping[str, str]  # by role: the part of the job's `spec` that applies to it
    policy: str  # one of `terms.POLICIES`, or empty
    settings: Manifest  # of that policy
    runtime_nodes: int  # the runtime's `numNodes`
    job_set: Manifest  # the runtime's `template`, patched
    after: Order
    non_training: frozenset[str]  # the roles that run before or after training
    deciding: Sequence[str]  # the roles whose success is the job's
    any_decides: bool  # or any one of them
    budgets: Mapping[str, RetryBudget]
    failure_reasons: Mapping[str, str]  # by role: the reason of `Failed` once its budget is spent
    ignored: tuple[Diagnostic, ...] = ()

    @property
    def roles(self) -> list[Manifest]:
        """The runtime's `replicatedJobs`, including those that have no pods."""
        return roles_of(self.job_set)

    @property
    def role_names(self) -> list[str]:
        return [role["name"] for role in self.roles]

    @property
    def job_counts(self) -> dict[str, int]:
        return {role["name"]: job_count(role) for role in self.roles}

    def part(self, field: str) -> Manifest:
        return self.job_set.get("spec", {}).get(field) or {}


def setup_of(job: Job) -> Setup:
    """The setup of a job, which must have roles."""
    setup: Setup = job.options["setup"]
    return setup


def ancestor(role: Manifest) -> str:
    labels = role["template"].get("metadata", {}).get("labels", {})
    return str(labels.get(terms.ANCESTOR, ""))


def job_count(role: Manifest) -> int:
    """How many Jobs JobSet would make of a role."""
    return int(role.get("replicas", 1))


def steps(roles: Sequence[Manifest], policy: str) -> dict[str, str]:
    """By role: the part of the job that goes to it. If no role has that label, the name decides."""
    found = {role["name"]: step for role in roles if (step := ancestor(role)) in terms.STEPS}
    usual = {step: step for step in terms.INITIALIZERS.values()}
    usual[terms.LAUNCHER if policy == "mpi" else terms.NODE] = terms.TRAINER
    names = (role["name"] for role in roles if job_count(role) <= 1)  # others run as written
    return {n: usual[n] for n in names if n in usual and usual[n] not in found.values()} | found


def leading_role(roles: Sequence[Manifest], policy: str) -> str | None:
    """The trainer, or in a runtime that has none its last role. Under MPI it is the launcher."""
    by_role, names = steps(roles, policy), [role["name"] for role in roles]
    trainers = [name for name in names if by_role.get(name) == terms.TRAINER]
    if policy == "mpi":
        launchers = (name for name in (*trainers, terms.LAUNCHER) if name != terms.NODE)
        trainers = [*(name for name in launchers if name in names), *trainers]
    others = [name for name in names if name not in by_role] or names
    return next(iter(trainers or others[-1:]), None)


def policy_of(spec: Manifest) -> str:
    return next((name for name in terms.POLICIES if name in spec.get("mlPolicy", {})), "")


def order(job_set: Manifest, present: Collection[str]) -> Order:
    """What each role waits for. Only earlier roles count, so there can be no cycle."""
    in_order = job_set.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    after, earlier = {}, list[str]()
    for role in job_set.get("replicatedJobs", ()):
        if role["name"] in earlier:
            continue
        waits = dict.fromkeys(earlier[-1:] if in_order else (), "Ready")
        waits |= {d["name"]: d["status"] for d in role.get("dependsOn", ()) if d["name"] in earlier}
        if waits:
            after[role["name"]] = waits
        earlier.append(role["name"])
    return among(after, present)


def among(after: Order, present: Collection[str]) -> Order:
    """The order without the roles that have no pods. Their dependents inherit what they await."""
    bridged: dict[str, dict[str, str]] = {}
    for role, waits in after.items():
        kept = bridged[role] = {}
        for other, state in waits.items():
            steps = {other: state} if other in present else bridged.get(other, {})
            kept |= {name: each for name, each in steps.items() if kept.get(name) != "Complete"}
    return {role: waits for role, waits in bridged.items() if waits and role in present}


def ended_before(after: Order) -> dict[str, set[str]]:
    """By role: those that are Complete by the time it starts."""
    ended: dict[str, set[str]] = {}
    for role, waits in after.items():
        ended[role] = {other for other, state in waits.items() if state == "Complete"}
        ended[role].update(*(ended.get(other, ()) for other in waits))
    return ended


def non_training_roles(trainer: str, after: Order, initializers: Sequence[str]) -> frozenset[str]:
    """The roles that have ended when the trainer starts, or start when it has ended."""
    ended = ended_before(after)
    later = (role for role in ended if trainer in ended[role])
    return frozenset({*initializers, *ended.get(trainer, ()), *later} - {trainer})


def retries(role: Manifest, policy: Manifest | None) -> tuple[RetryBudget, str]:
    """Upstream retries at two levels: a role up to `backoffLimit`, then all by `failurePolicy`."""
    tries = role["template"].get("spec", {}).get("backoffLimit", _BACKOFF_LIMIT) + 1
    if policy is None:
        return RetryBudget(tries, 0), "FailedJobs"
    actions = (
        rule["action"]
        for rule in policy.get("rules", ())
        if role["name"] in (rule.get("targetReplicatedJobs") or [role["name"]])
        # The only way for a role to fail, since a Job's other limits are not supported.
        and "BackoffLimitExceeded" in (rule.get("onJobFailureReasons") or ["BackoffLimitExceeded"])
    )
    match next(actions, ""):
        case "FailJobSet":
            return RetryBudget(tries, 0), "FailJobSetFailurePolicyAction"
        case "RestartJobSetAndIgnoreMaxRestarts":
            return RetryBudget(tries, None), "FailedJobs"
    return RetryBudget(tries, policy.get("maxRestarts", 0)), "ReachedMaxRestarts"


def most_retries(budgets: Collection[RetryBudget]) -> int | None:
    """The most retries that all roles can make together."""
    if any(budget.restarts is None for budget in budgets):
        return None
    restarting = max(budget.tries * (budget.restarts or 0) for budget in budgets)
    return restarting + sum(budget.tries - 1 for budget in budgets)


def pod_of(role: Manifest) -> Manifest:
    pod: Manifest = role.get("template", {}).get("spec", {}).get("template", {}).get("spec", {})
    return pod


def trainer_spec(job: Job) -> Manifest:
    """The job's own `spec.trainer`."""
    return job.options.get("spec", {}).get("trainer") or {}


def roles_of(job_set: Manifest) -> list[Manifest]:
    return list(job_set.get("spec", {}).get("replicatedJobs", ()))
