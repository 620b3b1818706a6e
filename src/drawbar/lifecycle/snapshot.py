"""The input of one pass, and what follows from it alone. Nothing in it changes during the pass."""

from dataclasses import dataclass
from functools import cached_property

from drawbar.apis.registry import framework_of
from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.base import Framework, shared_children
from drawbar.lifecycle.objects.mesh import MeshDecision, decide_mesh
from drawbar.lifecycle.objects.monitor_command import can_wrap
from drawbar.model.env_sources import CONFIG_MAP
from drawbar.model.job import Job, Replica, Role
from drawbar.model.monitor_link import config_map_of
from drawbar.model.observed import NAME_TAKEN, Observed, Refusal
from drawbar.model.policy import JobPolicy
from drawbar.model.settings import PREFIX, Restart, Settings, read_settings
from drawbar.model.site import Site


@dataclass(frozen=True)
class Snapshot:
    job: Job
    observed: Observed
    now: float
    site: Site

    @cached_property
    def framework(self) -> Framework:
        return framework_of(self.job)

    @cached_property
    def _annotations(self) -> tuple[Settings, list[Diagnostic]]:
        return read_settings(self.job.annotations, self.site.defaults)

    @property
    def settings(self) -> Settings:
        return self._annotations[0]

    @property
    def bad_settings(self) -> list[Diagnostic]:
        return self._annotations[1]

    @cached_property
    def roles(self) -> dict[str, Role]:
        return {role.name: role for role in self.job.roles}

    @cached_property
    def policy(self) -> JobPolicy:
        return self.framework.policy(self.job)

    @cached_property
    def names(self) -> dict[Replica, str]:
        """The pod name of every replica, in the kind's order of roles."""
        return {r: self.job.pod_name(r) for r in self.job.replicas()}

    @cached_property
    def replicas(self) -> dict[str, Replica]:
        """By pod name."""
        return {name: replica for replica, name in self.names.items()}

    @cached_property
    def restart(self) -> Restart:
        """The operator's default of `in-place` changes only how a group restarts."""
        by_kind, chosen = self.policy.restart, self.settings.restart
        by_kind = by_kind if self.job.size > 1 else "replica"
        is_default = f"{PREFIX}restart" not in self.job.annotations
        is_replica = chosen == "in-place" and is_default and by_kind == "replica"
        return by_kind if is_replica or not chosen else chosen

    @cached_property
    def restarts_as_group(self) -> bool:
        return self.restart != "replica"

    @cached_property
    def short_roles(self) -> list[Role]:
        """Elastic roles that were scaled below their minimum."""
        policy = self.policy
        return [r for r in self.job.roles if r.replicas < (policy.of(r.name).min_replicas or 0)]

    @cached_property
    def meshes(self) -> dict[str, MeshDecision]:
        """By role."""
        return {role.name: decide_mesh(self, role) for role in self.job.roles}

    @cached_property
    def monitored_roles(self) -> list[str]:
        """Those that should get the monitor. It sees only what a pod's own command starts."""
        if not (self.settings.monitor and self.site.monitor_files) or self.policy.has_remote_ranks:
            return []
        training = (role for role in self.job.roles if self.policy.of(role.name).trains)
        return [role.name for role in training if can_wrap(role.trainer)]

    @cached_property
    def monitor_config_map(self) -> tuple[str, str]:
        return CONFIG_MAP, config_map_of(self.job)

    @cached_property
    def borrowed(self) -> set[tuple[str, str]]:
        """Children that someone else has made, and that the job uses as they are."""
        taken = {(r.kind, r.name) for r in self.observed.refusals if r.reason == NAME_TAKEN}
        return taken.intersection(shared_children(self.framework, self.job)) if taken else taken

    def open_refusals(self) -> list[Refusal]:
        """The API server's refusals that still stand in the job's way."""
        return [
            refusal
            for refusal in self.observed.refusals
            if (refusal.verb == "create") != self._exists(refusal.kind, refusal.name)
            and (refusal.kind, refusal.name) not in self.borrowed
            and (refusal.kind, refusal.name) != self.monitor_config_map
        ]

    def failure_restarts_all(self, replica: Replica) -> bool:
        """Whether losing this replica restarts every replica."""
        in_group = self.restarts_as_group and self.policy.of(replica.role).in_group
        return in_group or (self.policy.lead_restarts_group and replica == self.policy.lead)

    def needed(self, role: str) -> int:
        """How many of a role's replicas the job cannot train without."""
        policy = self.policy.of(role)
        replicas = self.roles[role].replicas if policy.trains else 0
        return replicas if policy.min_replicas is None else min(replicas, policy.min_replicas)

    def _exists(self, kind: str, name: str) -> bool:
        observed = self.observed
        return name in observed.pods if kind == "Pod" else bool(observed.child(kind, name))
