"""The order in which a namespace's jobs get quota: oldest first, of those that quota alone holds.

A job that fits reserves its quota. One that is short of a resource claims all of that resource,
so that small jobs cannot starve it. Younger jobs may use whatever is not claimed.
"""

from bisect import bisect_left
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.builder import PlanView
from drawbar.lifecycle.policies.quota_needs import Demand, Shape, shape_of
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.job import Job
from drawbar.model.observed import Observed
from drawbar.model.quotas import Claim, Claims, PodDefaults, Quota, exceeding
from drawbar.model.resources import Amounts
from drawbar.model.site import Site
from drawbar.model.status import QuotaWait

# A job that is refused this often, though it seems to fit, needs more than can be worked out.
_MOST_TRIES = 8
_ALL = Decimal("Infinity")
_NO_CLAIM = Claim()
# Free quota would not start a job that has one of these findings.
_OTHER_OBSTACLES = {
    Reason.OperatorFault.name,
    Reason.NameTaken.name,
    Reason.InvalidPod.name,
    Reason.ResourcesRefused.name,
    Reason.PodSecurityRefused.name,
    Reason.ServiceAccountMissing.name,
    Reason.WebhookRefused.name,
    Reason.Refused.name,
    Reason.GangSchedulerOff.name,
    Reason.WaitingForGang.name,
    Reason.NodeUnreachable.name,
    Reason.StuckTerminating.name,
    Reason.SchedulingGated.name,
    Reason.VolumeNotReady.name,
    Reason.Unschedulable.name,
    Reason.ConfigMissing.name,
    Reason.ImagePullFailed.name,
    Reason.CannotStart.name,
    Reason.TooFewReplicas.name,
}

Needs = Mapping[str, Amounts]  # by quota
_AgeOrder = tuple[float, str, str]


class Place(NamedTuple):
    after: str = ""  # the nearest older job that needs any of the same resources
    is_behind: bool = False  # older jobs have claimed something that this one needs


class Waiter(NamedTuple):
    """What the line keeps of a job."""

    created: float
    name: str
    uid: str
    shape: Shape
    wait: QuotaWait
    is_blocked: bool  # by something other than quota


class _Member(NamedTuple):
    job: Waiter
    needs: Needs
    keeps_place: bool  # free quota would start it, so younger jobs must leave it room


def place(needs: Needs, claims: Claims, free: Needs) -> Place:
    nearest, is_behind = _NO_CLAIM, False
    for quota, amounts in needs.items():
        for name, amount in amounts.items():
            if claim := claims.get((quota, name)):
                nearest = claim if claim.position > nearest.position else nearest
                is_behind |= bool(claim.amount) and amount + claim.amount > free[quota][name]
    return Place(nearest.job, is_behind)


def wait_of(job: Job) -> QuotaWait | None:
    """What the job waits for, if it is in line. An inactive job's status may be out of date."""
    policy, memory = job.policy, job.status.memory
    if job.status.is_finished or job.deleting or policy.suspend or policy.managed_elsewhere:
        return None
    return memory.quota_wait if memory and job.roles and not job.problems else None


def waiter_of(job: Job) -> Waiter | None:
    if not (wait := wait_of(job)):
        return None
    snapshot = Snapshot(job, Observed(), 0, Site())
    is_blocked = any(finding.reason in _OTHER_OBSTACLES for finding in job.status.findings)
    return Waiter(*_age_order(job), shape_of(snapshot, PlanView(snapshot)), wait, is_blocked)


class Line:
    """One namespace's waiting jobs. It keeps their needs, so that a change costs little."""

    def __init__(self) -> None:
        self._quotas: Mapping[str, Quota] = {}
        self._defaults = PodDefaults()
        self._members: dict[_AgeOrder, _Member] = {}
        self._unserved: set[str] = set()
        self._order: list[_AgeOrder] = []
        self._claims: list[Claims] = [{}]  # before each of `_order`, and after the last
        self._seen: dict[str, object] = {}  # by UID, all that a job's plan takes from the line
        self._changed: set[str] = set()
        self._is_current = True

    def __len__(self) -> int:
        return len(self._members)

    def set_quotas(self, quotas: Mapping[str, Quota], defaults: PodDefaults) -> None:
        is_edit = (_settings(quotas), defaults) != (_settings(self._quotas), self._defaults)
        self._quotas, self._defaults, self._is_current = quotas, defaults, False
        for member in list(self._members.values()) if is_edit else ():
            self.put(member.job)
            self._changed.add(member.job.uid)

    def put(self, job: Waiter) -> None:
        """Take note of the job as it is now stored."""
        demand, wait = Demand(job.shape, self._defaults), job.wait
        needs = {name: demand.of(name, quota, wait) for name, quota in self._quotas.items()}
        too_big = any(exceeding(needs[name], q.limits()) for name, q in self._quotas.items())
        keeps_place = wait.tries <= _MOST_TRIES and not (too_big or job.is_blocked)
        self._members[_age_order(job)] = _Member(job, needs, keeps_place)
        self._is_current = False

    def remove(self, job: Job) -> None:
        if self._members.pop(_age_order(job), None):
            self._unserved.discard(job.uid)
            self._is_current = False

    def set_last_pass_ok(self, job: Job, *, is_served: bool) -> None:
        """Say whether the job's passes succeed. If they fail, it cannot take its turn."""
        if _age_order(job) in self._members and is_served == (job.uid in self._unserved):
            self._unserved ^= {job.uid}
            self._is_current = False

    def claims_before(self, job: Job) -> Claims:
        self._update()
        return self._claims[bisect_left(self._order, _age_order(job))]

    def take_changed(self) -> set[str]:
        """The UIDs of the waiting jobs that need a pass, since this was last asked."""
        self._update()
        changed, self._changed = self._changed, set()
        return changed

    def _update(self) -> None:
        if self._is_current:
            return
        free = {name: quota.free() for name, quota in self._quotas.items()}
        self._order, self._claims, seen = sorted(self._members), [{}], {}
        for position, key in enumerate(self._order, 1):
            member, claims = self._members[key], dict(self._claims[-1])
            job, needs = member.job, member.needs
            where = place(needs, claims, free)
            short = [] if where.is_behind else [exceeding(needs[q], free[q]) != [] for q in needs]
            seen[job.uid] = where, short
            if seen[job.uid] != self._seen.get(job.uid):
                self._changed.add(job.uid)
            if member.keeps_place and job.uid not in self._unserved:
                _claim(claims, member, position, free)
            self._claims.append(claims)
        self._seen, self._is_current = dict(seen), True


def _claim(
    claims: dict[tuple[str, str], Claim], member: _Member, position: int, free: Needs
) -> None:
    totals = {
        (quota, name): amount + claims.get((quota, name), _NO_CLAIM).amount
        for quota, amounts in member.needs.items()
        for name, amount in amounts.items()
    }
    short = {key for key, amount in totals.items() if amount > free[key[0]][key[1]]}
    for key, amount in totals.items():
        before = claims.get(key, _NO_CLAIM).amount
        claimed = _ALL if key in short else before if short else amount
        claims[key] = Claim(claimed, member.job.name, position)


def _settings(quotas: Mapping[str, Quota]) -> object:
    return {name: (quota.hard, quota.scopes) for name, quota in quotas.items()}


def _age_order(job: Job | Waiter) -> _AgeOrder:
    return job.created, job.name, job.uid  # times are whole seconds, so ties are common
