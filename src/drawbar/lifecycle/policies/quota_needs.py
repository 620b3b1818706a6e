"""What a job needs of each quota before it can run."""

import hashlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from drawbar.common.quantities import parse_quantity
from drawbar.lifecycle.builder import PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.kind import Manifest
from drawbar.model.quotas import (
    PRIORITY_CLASS,
    PodDefaults,
    Quota,
    charged_fields,
    object_usage,
    pod_usage,
    with_defaults,
)
from drawbar.model.resources import Amounts, times, total
from drawbar.model.status import QuotaWait

_SERVICE = object_usage("services")


class Shape(NamedTuple):
    """The objects of the smallest whole job. Both mappings are by role."""

    specs: Mapping[str, Manifest]  # only what quotas read
    counts: Mapping[str, int]
    services: int


def shape_of(snapshot: Snapshot, plan: PlanView) -> Shape:
    specs = {role.name: charged_fields(role.pod_spec) for role in snapshot.job.roles}
    # The pods of a role that has started are in `used` already, or have done their work.
    begun = {replica.role for replica in plan.record.started}
    counts = {role: snapshot.needed(role) for role in specs if role not in begun}
    return Shape(specs, counts, sum(counts.values()) if snapshot.job.has_replica_services else 0)


class Demand:
    """What a job needs, from its templates and from what refusals have shown."""

    def __init__(self, shape: Shape, defaults: PodDefaults) -> None:
        specs, self._counts, self._services = shape
        self.pods = {role: pod_usage(with_defaults(spec, defaults)) for role, spec in specs.items()}
        self.digest = hashlib.sha256(msgspec.json.encode(self.pods, order="sorted")).hexdigest()[:8]

    def of(self, name: str, quota: Quota, wait: QuotaWait | None) -> Amounts:
        is_about = wait and (wait.quota, wait.digest) == (name, self.digest)
        return self._sum(quota, self._counts, wait.measured if wait and is_about else {})

    def at_least(self, quota: Quota) -> Amounts:
        """The needs that are certain: not those from an old refusal or an unknown default class."""
        is_by_class = any(scope["key"] == PRIORITY_CLASS for scope in quota.scopes)
        sure = [r for r in self._counts if not is_by_class or PRIORITY_CLASS in self.pods[r].scopes]
        return self._sum(quota, sure, {})

    def _sum(
        self, quota: Quota, roles: Collection[str], measured: Mapping[str, Mapping[str, str]]
    ) -> Amounts:
        parts = [times(quota.charge(_SERVICE), self._services)]
        for role in roles:
            seen = {name: parse_quantity(each) for name, each in measured.get(role, {}).items()}
            pod = self.pods[role]
            # A refusal also shows that the quota covers the pod.
            charge = (Quota(quota.hard) if seen else quota).charge(pod) | seen
            parts.append(times(charge, self._counts[role]))
        amounts = sorted(total(parts).items())
        return {name: amount for name, amount in amounts if amount and name in quota.hard}
