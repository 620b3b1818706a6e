"""What a runtime says of a job beyond its roles: the order, the retries and who decides."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from drawbar.frameworks.base import Budget
from drawbar.frameworks.trainjob import api
from drawbar.jobs.kind import Manifest
from drawbar.jobs.model import Job, Problem

ROOT = "runtime.spec"  # where the runtime's fields stand in messages
JOB_SET = f"{ROOT}.template.spec"
_BACKOFF_LIMIT = 6  # a Kubernetes Job's


class Setup(Struct, frozen=True, kw_only=True):
    trainer: str  # the role that `spec.trainer` goes to
    policy: str  # one of `api.POLICIES`, or empty
    settings: Manifest  # of that policy
    job_set: Manifest  # the runtime's `template`, patched
    after: Mapping[str, Mapping[str, str]]
    apart: frozenset[str]
    budgets: Mapping[str, Budget]
    endings: Mapping[str, str]  # by role: the reason of `Failed` once its budget is spent
    ignored: tuple[Problem, ...]

    def part(self, field: str) -> Manifest:
        return self.job_set.get("spec", {}).get(field) or {}


def setup_of(job: Job) -> Setup:
    """Of a job that has roles."""
    setup: Setup = job.options["setup"]
    return setup


def ancestor(role: Manifest) -> str:
    labels = role["template"].get("metadata", {}).get("labels", {})
    return str(labels.get(api.ANCESTOR, ""))


def order(job_set: Manifest, present: Sequence[str]) -> dict[str, dict[str, str]]:
    """Each role's wait is for earlier roles alone, so there can be no circle."""
    in_order = job_set.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    after, earlier = {}, list[str]()
    for role in job_set.get("replicatedJobs", ()):
        if role["name"] not in present or role["name"] in earlier:
            continue
        waits = dict.fromkeys(earlier[-1:] if in_order else (), "Ready")
        waits |= {d["name"]: d["status"] for d in role.get("dependsOn", ()) if d["name"] in earlier}
        if waits:
            after[role["name"]] = waits
        earlier.append(role["name"])
    return after


def apart_from(
    trainer: str, after: Mapping[str, Mapping[str, str]], initializers: Sequence[str]
) -> frozenset[str]:
    """The roles that have ended when the trainer starts, or start when it has ended."""
    ended: dict[str, set[str]] = {}
    for role, waits in after.items():
        ended[role] = {other for other, state in waits.items() if state == "Complete"}
        ended[role].update(*(ended.get(other, ()) for other in waits))
    later = (role for role in ended if trainer in ended[role])
    return frozenset({*initializers, *ended.get(trainer, ()), *later})


def retries(role: Manifest, policy: Manifest | None) -> tuple[Budget, str]:
    """Upstream retries at two levels: a role up to `backoffLimit`, then all by `failurePolicy`."""
    tries = role["template"].get("spec", {}).get("backoffLimit", _BACKOFF_LIMIT) + 1
    if policy is None:
        return Budget(tries - 1, tries), "FailedJobs"
    actions = (
        rule["action"]
        for rule in policy.get("rules", ())
        if role["name"] in (rule.get("targetReplicatedJobs") or [role["name"]])
        # The only way for a role to fail, since a Job's other limits are not supported.
        and "BackoffLimitExceeded" in (rule.get("onJobFailureReasons") or ["BackoffLimitExceeded"])
    )
    match next(actions, ""):
        case "FailJobSet":
            return Budget(tries - 1, tries), "FailJobSetFailurePolicyAction"
        case "RestartJobSetAndIgnoreMaxRestarts":
            return Budget(None, tries), "FailedJobs"
    return Budget(tries * (policy.get("maxRestarts", 0) + 1) - 1, tries), "ReachedMaxRestarts"
