"""Gives back the part of a job that a quota admitted, so that two jobs never hold half each.

The job then waits in the namespace's line until the whole of it fits. No message depends on how
much is free or on who is first, so a job that finishes does not cause a write to each that waits.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal

from msgspec import structs

from drawbar.common.quantities import format_quantity, parse_quantity
from drawbar.findings.api_errors import exceeded_quota
from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.objects.children import lacks_service
from drawbar.lifecycle.policies.quota_line import Needs, place
from drawbar.lifecycle.policies.quota_needs import Demand, shape_of
from drawbar.lifecycle.policies.restarts import backoff_seconds
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.observed import Refusal
from drawbar.model.quotas import Quota, exceeding
from drawbar.model.status import QuotaWait

_TURN_SECONDS = 300  # how long room is kept for the later roles of a job that has begun
_RECHECK_SECONDS = 900  # then requests that were measured from a refusal expire


def release_partial_job(snapshot: Snapshot, plan: PlanBuilder) -> None:
    wait, began = plan.memory.quota_wait, plan.memory.attempt_time
    if not (began and (wait or plan.refusals)):
        return
    lacking = () if plan.memory.running_time else _lacking(snapshot, plan)
    # A pod that runs by itself holds nothing while it waits.
    alone = {name for r, name in snapshot.names.items() if not snapshot.policy.of(r.role).trains}
    for refusal in plan.refusals:
        is_needed = refusal.kind in lacking and refusal.name not in alone
        if is_needed and (exceeded := exceeded_quota(refusal)):
            wait = _after_refusal(snapshot, plan, refusal, *exceeded)
            plan.set_memory(quota_wait=wait)
            plan.begin_attempt(backoff_seconds(wait.tries))
            return
    if plan.refusals or not lacking or not plan.wait_until(began.timestamp() + _TURN_SECONDS):
        plan.set_memory(quota_wait=None)


def wait_in_line(snapshot: Snapshot, plan: PlanBuilder) -> bool:
    """Keep the place of an attempt that has no pods yet. Returns whether it has to wait."""
    memory, quotas, claims = plan.memory, snapshot.observed.quotas, snapshot.observed.quota_claims
    # A job joins the line only once its back-off is over.
    if memory.attempt_time or not (memory.quota_wait or (claims and not memory.retry_time)):
        return False
    demand = Demand(shape_of(snapshot, plan), snapshot.observed.pod_defaults)
    wait = _current_wait(plan, demand)
    needs = {name: demand.of(name, quotas[name], wait) for name in sorted(quotas)}
    where = place(needs, claims, {name: quota.free() for name, quota in quotas.items()})
    if wait is None:
        if not where.is_behind:
            return False
        shared = next(q for q in needs if any((q, name) in claims for name in needs[q]))
        wait = QuotaWait(shared, {}, tries=0, digest=demand.digest)
    if wait.quota in needs:
        wait = structs.replace(wait, needs=_written(needs[wait.quota]))
    plan.set_memory(quota_wait=wait)
    next_try = math.inf if where.is_behind else _next_try(snapshot, plan, demand, wait)
    is_held = next_try == math.inf or plan.wait_until(next_try)
    if is_held or memory.retry_time:
        plan.findings.add(Reason.QuotaExceeded, _describe(wait, needs, quotas, where.after))
    return is_held


def _current_wait(plan: PlanView, demand: Demand) -> QuotaWait | None:
    wait = plan.memory.quota_wait
    if wait is None or wait.digest == demand.digest:
        return wait
    # A refusal says nothing of pods that were edited since. With no digest, assume no edit.
    tries = 0 if wait.digest else min(wait.tries, 1)
    return structs.replace(wait, tries=tries, measured={}, digest=demand.digest)


def _after_refusal(
    snapshot: Snapshot, plan: PlanView, refusal: Refusal, name: str, asked: dict[str, str]
) -> QuotaWait:
    """The wait after a refusal, which alone shows what a webhook or RuntimeClass adds to a pod."""
    demand = Demand(shape_of(snapshot, plan), snapshot.observed.pod_defaults)
    before = _current_wait(plan, demand)
    quota = snapshot.observed.quotas.get(name, Quota(asked))
    measured = dict(before.measured) if before and before.quota == name else {}
    if refusal.kind == "Pod" and (replica := snapshot.replicas.get(refusal.name)):
        pod = demand.pods[replica.role]
        expected = quota.charge(pod)
        news = {n: each for n, each in asked.items() if parse_quantity(each) != expected.get(n)}
        for role in (role for role, other in demand.pods.items() if other == pod and news):
            # What was seen of a role's own pod outranks what was seen of one like it.
            known = measured.get(role, {})
            measured[role] = known | news if role == replica.role else news | known
    wait = QuotaWait(name, {}, before.tries + 1 if before else 1, measured, demand.digest)
    return structs.replace(wait, needs=_written(demand.of(name, quota, wait)))


def _next_try(snapshot: Snapshot, plan: PlanView, demand: Demand, wait: QuotaWait) -> float:
    """When the quota may have room: 0 for now, and infinity for not until it changes."""
    quota = snapshot.observed.quotas.get(wait.quota)
    if not (quota and exceeding(demand.of(wait.quota, quota, wait), quota.free())):
        return 0
    least = demand.at_least(quota)
    is_short = exceeding(least, quota.free())
    if not wait.tries:  # only the API server may find that a job can never fit
        return math.inf if is_short and not exceeding(least, quota.limits()) else 0
    refused = max((past.end_time.timestamp() for past in plan.status.past_attempts), default=0)
    return math.inf if is_short else refused + _RECHECK_SECONDS


def _describe(wait: QuotaWait, needs: Needs, quotas: Mapping[str, Quota], after: str) -> str:
    for name, amounts in needs.items():
        if over := exceeding(amounts, quotas[name].limits()):
            wanted, allowed = _shown(_written(amounts), over), _shown(quotas[name].hard, over)
            return f"The job needs {wanted}, and the quota {name} allows only {allowed} in all"
    written = {wait.quota: wait.needs} | {name: _written(each) for name, each in needs.items()}
    parts = [f"{_shown(each, each)} of the quota {name}" for name, each in written.items() if each]
    wanted = ", and ".join(parts) or f"room in the quota {wait.quota}"
    older = f". The older job {after} is before it in line" if after else ""
    return f"The job needs {wanted}. It holds none until all is free{older}"


def _written(amounts: Mapping[str, Decimal]) -> dict[str, str]:
    return {name: format_quantity(amount) for name, amount in amounts.items()}


def _shown(quantities: Mapping[str, str], names: Iterable[str]) -> str:
    return ", ".join(f"{name}={quantities[name]}" for name in names)


def _lacking(snapshot: Snapshot, plan: PlanView) -> list[str]:
    """The kinds of object that the job has too few of to run."""
    pods = Counter(r.role for r in {*plan.current, *plan.record.succeeded})
    services = Counter(r.role for r in snapshot.names if not lacks_service(snapshot, r))
    needed = Counter({role: snapshot.needed(role) for role in snapshot.roles})
    return [kind for kind, have in (("Pod", pods), ("Service", services)) if needed - have]
