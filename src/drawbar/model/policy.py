"""How a job starts, restarts and ends. Its framework sets this, and the lifecycle applies it."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct, field

from drawbar.model.job import Replica


class RetryBudget(Struct, frozen=True):
    """How often a role may fail."""

    tries: int  # after so many failures of its own, every role runs again, finished ones too
    restarts: int | None  # unless that has happened this often in the job, which then fails


class RolePolicy(Struct, frozen=True, kw_only=True):
    starts_after: Mapping[str, str] = {}  # no pods until these roles are `Ready` or `Complete`
    waits_at_gate: bool = True
    trains: bool = True  # if not, it runs before or after the training, outside its gang
    min_replicas: int | None = None  # set if the role is elastic
    in_group: bool = True  # if not, it restarts singly even in a job that restarts as a group
    retry_budget: RetryBudget | None = None  # in place of the job's `backoffLimit`
    is_server: bool = False  # `Always` restarts it even after exit 0
    survives_disruption: bool = False  # it restarts after an eviction or the like under `Never` too
    ready_hint: str = "check its readiness probe"  # for a replica that runs and is not Ready
    keeps_success: bool = False  # once it has succeeded, a restart does not run it again
    gets_finish_grace: bool = False  # it gets time to end once success is decided


WORKER = RolePolicy(gets_finish_grace=True)
_PLAIN = RolePolicy()


class JobPolicy(Struct, frozen=True, kw_only=True):
    lead: Replica  # the one that the others connect to
    masters: Sequence[Replica]  # labelled `job-role=master`, which the SDK and Katib look for
    roles: Mapping[str, RolePolicy] = field(default_factory=lambda: {"Worker": WORKER})

    gate_awaits: Sequence[Replica] = ()  # all others wait at the start gate until these are ready
    gate_quorum: int | None = None  # or until this many of them are

    deciders: Sequence[Replica]  # their success is the job's
    success_needs: Literal["all", "one_replica", "one_role"] = "all"  # of the deciders

    restart: Literal["group", "replica"] = "group"
    lead_restarts_group: bool = False  # even under `replica`
    failures_spread: bool = False  # under `replica`, one that comes or goes can fail the others
    kubelet_may_restart: bool = True  # a container; else each retry is a pod

    lead_ignores_strangers: bool = False  # a stray connection to its port does no harm
    lead_has_output: bool = False  # every rank prints through the lead, so its log must stay
    has_remote_ranks: bool = False  # the lead starts ranks in other pods, outside their commands
    namespace_in_conditions: bool = False  # in its conditions, as Kubeflow does for some kinds
    announces_running: bool = False  # `Running` has an Event, as on Kubeflow for one kind

    def of(self, role: str) -> RolePolicy:
        return self.roles.get(role, _PLAIN)

    @property
    def retry_budgets(self) -> dict[str, RetryBudget]:
        return {name: role.retry_budget for name, role in self.roles.items() if role.retry_budget}

    def is_elastic(self, role: str) -> bool:
        return self.of(role).min_replicas is not None

    @property
    def must_finish(self) -> list[str]:
        """The roles of fixed size whose every replica is expected to end well."""
        graced = (name for name, role in self.roles.items() if role.gets_finish_grace)
        return sorted(name for name in graced if not self.is_elastic(name))
