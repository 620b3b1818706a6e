"""Gives back the part of a job that a quota admitted, so that two jobs never hold half each.

The job then waits until the whole of it fits, oldest job first. It keeps its place in that queue
until all the pods that it needs exist.
"""

from collections.abc import Mapping
from decimal import Decimal

from msgspec import structs

from drawbar.findings.reasons import Reason
from drawbar.findings.refusals import exceeded_quota
from drawbar.jobs.observed import Quota
from drawbar.jobs.resources import (
    Amounts,
    format_quantity,
    parse_quantity,
    pod_amounts,
    times,
    total,
)
from drawbar.jobs.status import QuotaWait
from drawbar.plan.children import lacks_service
from drawbar.plan.draft import Draft
from drawbar.plan.restarts import backoff_seconds


def give_back(draft: Draft) -> None:
    wait = draft.memory.quota_wait
    if not (wait or draft.refusals):
        return
    lacking = () if draft.memory.running_time else _lacking(draft)
    if not lacking:
        draft.remember(quota_wait=None)
    # A pod that runs by itself holds nothing while it waits.
    alone = {draft.names[replica] for replica in draft.job.members(*draft.rules.apart)}
    for refusal in (each for each in draft.refusals if each.name not in alone):
        exceeded = exceeded_quota(refusal) if refusal.kind in lacking else None
        if exceeded and draft.memory.attempt_time:
            name, asked = exceeded
            # A LimitRange may add what the template leaves out, which only the refusal shows.
            pods = sum(map(draft.needed, draft.roles))
            guess = {n: format_quantity(parse_quantity(each) * pods) for n, each in asked.items()}
            tries = wait.tries + 1 if wait else 1
            draft.remember(quota_wait=QuotaWait(name, guess, tries))
            draft.begin_attempt(backoff_seconds(tries))
            return


def must_wait(draft: Draft) -> bool:
    """Whether an attempt that has no pods yet is held back, which a finding then says."""
    if draft.memory.attempt_time or not (draft.memory.quota_wait or draft.observed.quota_queue):
        return False
    demand = _demand(draft)
    wait = _refreshed(draft, demand)
    wanted = {name for name, amount in demand.items() if amount} | set(wait.needs if wait else ())
    for other, theirs in draft.observed.quota_queue:
        quota = draft.observed.quotas.get(theirs.quota, Quota())
        contested = wanted.intersection(_short_of(quota, theirs.needs) or theirs.needs)
        if contested and quota.hard and not _too_big_for(quota, theirs.needs):
            message = f"The older job {other} waits for the quota {theirs.quota}, and goes first"
            draft.notes.add(Reason.QuotaExceeded, message)
            return True
    if wait is None:
        return False
    quota = draft.observed.quotas.get(wait.quota, Quota())
    too_big, short = _too_big_for(quota, wait.needs), _short_of(quota, wait.needs)
    needs = ", ".join(f"{name}={wait.needs[name]}" for name in too_big or short or wait.needs)
    if too_big:
        allowed = ", ".join(f"{name}={quota.hard[name]}" for name in too_big)
        message = f"The job needs {needs}, and the quota {wait.quota} allows only {allowed} in all"
    else:
        message = (
            f"The job needs {needs} of the quota {wait.quota}. It holds none until all is free"
        )
    if short or draft.memory.retry_time:
        draft.notes.add(Reason.QuotaExceeded, message)
    return bool(short)


def _lacking(draft: Draft) -> tuple[str, ...]:
    """The kinds of object that the job has too few of to run."""
    have = {
        "Pod": [replica.role for replica in draft.current],
        "Service": [replica.role for replica in draft.names if not lacks_service(draft, replica)],
    }
    return tuple(
        kind
        for kind, roles in have.items()
        if any(roles.count(role) < draft.needed(role) for role in draft.roles)
    )


def _demand(draft: Draft) -> Amounts:
    """What the smallest whole job counts for, under each name that a quota can use."""
    parts = []
    for role in draft.job.roles:
        requests, limits = pod_amounts(role.pod_spec), pod_amounts(role.pod_spec, "limits")
        objects = ("pods", "services") if draft.job.kind.port_name else ("pods",)
        each = {
            **requests,
            **{f"requests.{name}": amount for name, amount in requests.items()},
            **{f"limits.{name}": amount for name, amount in limits.items()},
            **{f"{prefix}{name}": Decimal(1) for name in objects for prefix in ("", "count/")},
        }
        parts.append(times(each, draft.needed(role.name)))
    return total(parts)


def _refreshed(draft: Draft, demand: Amounts) -> QuotaWait | None:
    """The job may be edited while it waits, and the quota may limit more than was refused."""
    wait = draft.memory.quota_wait
    if wait:
        limited = {*wait.needs, *draft.observed.quotas.get(wait.quota, Quota()).hard}
        known = {
            name: format_quantity(demand[name]) for name in sorted(limited) if demand.get(name)
        }
        wait = structs.replace(wait, needs={**wait.needs, **known})
        draft.remember(quota_wait=wait)
    return wait


def _short_of(quota: Quota, needs: Mapping[str, str]) -> list[str]:
    return [
        name
        for name, need in needs.items()
        if name in quota.hard
        and parse_quantity(need) + parse_quantity(quota.used.get(name))
        > parse_quantity(quota.hard[name])
    ]


def _too_big_for(quota: Quota, needs: Mapping[str, str]) -> list[str]:
    return _short_of(Quota(hard=quota.hard), needs)
