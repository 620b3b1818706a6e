"""The plan as it takes shape during one pass.

A function that only asks a question takes a `PlanView`, which has no way to change the status, add
an action or set a timer. One that decides something takes the `PlanBuilder`.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import TypedDict, Unpack

from msgspec import structs

from drawbar.findings.collector import Collector
from drawbar.findings.remedies import Context
from drawbar.lifecycle.actions import Action, Delete, Event, Step
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.attempt_record import AttemptRecord
from drawbar.lifecycle.state.replica_state import ReplicaState
from drawbar.model import status as stored
from drawbar.model.job import Replica
from drawbar.model.logs import LogKey, LogSource
from drawbar.model.monitor_link import Listening
from drawbar.model.pod import Pod
from drawbar.model.probes import EventsKey
from drawbar.model.runs import Orders
from drawbar.model.status import Failure, moment, seconds_of

_RESIZE_SECONDS = 60  # the pods that a resize adds are made within this


class _StatusFields(TypedDict, total=False):
    conditions: tuple[stored.Condition, ...]
    replica_statuses: dict[str, stored.ReplicaCounts]
    start_time: datetime
    completion_time: datetime
    attempt: int
    ready: str
    restarts: int
    retries: int
    disruptions: int
    reason: str
    findings: tuple[stored.Finding, ...]
    failures: tuple[Failure, ...]
    past_attempts: tuple[stored.PastAttempt, ...]
    progress: stored.Progress
    memory: stored.Memory


class _MemoryFields(TypedDict, total=False):
    roles: dict[str, stored.RoleMemory]
    generation: int | None
    attempt_time: datetime | None
    running_time: datetime | None
    gate_time: datetime | None
    retry_time: datetime | None
    resize_time: datetime | None
    follows_failure: bool
    decided_time: datetime
    ungated: tuple[str, ...]
    unmonitored: tuple[str, ...]
    quota_wait: stored.QuotaWait | None
    runtime: str
    final_spec: str
    bad_nodes: tuple[stored.BadNode, ...]
    role_retries: dict[str, int]


class PlanView:
    def __init__(self, snapshot: Snapshot) -> None:
        self.status = snapshot.job.status
        self.memory = self.status.memory or stored.Memory()
        self.attempt = self.status.attempt or 0  # counts the runs of the program
        self.generation = self.status.generation_of(self.attempt)  # and this, the sets of pods
        self.record = AttemptRecord.read(self.memory.roles)
        self.refusals = snapshot.open_refusals()
        self.current: dict[Replica, ReplicaState] = {}  # the pods of this generation
        self.departed: dict[Replica, ReplicaState] = {}  # those of them that are gone
        self.held: dict[Replica, LogSource] = {}  # exits that only the monitor has reported
        self.stale: list[Pod] = []  # all other pods, which are only deleted
        self.listening: Listening | None = None

    @property
    def is_success_decided(self) -> bool:
        return self.memory.decided_time is not None

    @property
    def is_stopping(self) -> bool:
        """Whether this attempt keeps the pods, and waits for the last one's programs to stop."""
        return self.generation < self.attempt and not self.memory.attempt_time

    def state_of(self, replica: Replica) -> ReplicaState | None:
        return self.current.get(replica) or self.departed.get(replica)

    def states(self) -> Iterator[tuple[Replica, ReplicaState]]:
        yield from self.current.items()
        yield from self.departed.items()

    @cached_property
    def arrivals(self) -> list[tuple[float, Replica]]:
        """When each pod that the last resize added began to train, the earliest first."""
        resized = seconds_of(self.memory.resize_time)
        return sorted(
            (state.first_started_time, replica)
            for replica, state in self.states()
            if state.first_started_time
            and -1 <= seconds_of(state.pod.metadata.creation_timestamp) - resized < _RESIZE_SECONDS
        )


class PlanBuilder(PlanView):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._snapshot = snapshot
        context = Context(paths=snapshot.job.kind.paths, namespace=snapshot.job.namespace)
        self.findings = Collector(self.status.findings, snapshot.now, context)
        self.events: list[Event] = []
        self.prepare: list[Action] = []  # all but the creation of pods and of most Services
        self.create_pods: list[Action] = []
        self.create_services: list[Action] = []
        self.wake: float | None = None
        self.ask_events: list[str] = []
        self.ask_output = False
        self.orders: Orders | None = None
        self.needs_pod_list = False
        self.wanted_logs: dict[LogKey, LogSource] = {}
        self.wanted_events: set[EventsKey] = set()

    def steps(self) -> tuple[Step, ...]:
        steps = (
            Step("prepare", tuple(self.prepare)),
            Step("create_pods", tuple(self.create_pods)),
            Step("create_services", tuple(self.create_services)),
        )
        return tuple(step for step in steps if step.actions)

    def set_status(self, **fields: Unpack[_StatusFields]) -> None:
        self.status = structs.replace(self.status, **fields)

    def set_memory(self, **fields: Unpack[_MemoryFields]) -> None:
        self.memory = structs.replace(self.memory, **fields)

    def add_failure(self, failure: Failure) -> None:
        failure = structs.replace(failure, attempt=self.attempt)
        self.set_status(failures=(*self.status.failures, failure)[-stored.MAX_FAILURES :])

    def begin_attempt(self, delay_seconds: float = 0, *, from_scratch: bool = False) -> None:
        """Begin an attempt in new pods."""
        self._end_attempt(delay_seconds, from_scratch=from_scratch)
        self.begin_generation()

    def begin_attempt_in_place(
        self, kept: Collection[Replica], delay_seconds: float, *, from_scratch: bool
    ) -> None:
        """Begin an attempt in which these replicas keep their pods, and the rest get new ones."""
        before = self.record
        self._end_attempt(delay_seconds, from_scratch=from_scratch)
        self.record.sizes, self.record.replaced = before.sizes or self.record.sizes, before.replaced
        self.record.restarting = set(kept)
        for replica in self._snapshot.names.keys() - self.record.restarting:
            self.replace(replica)
        self.record.started |= self.record.succeeded
        for replica, state in self.current.items():  # its exit, if any, was the last attempt's
            self.current[replica] = structs.replace(
                state, is_running=True, ended=None, failure=None
            )

    def begin_generation(self) -> None:
        """Make every pod stale. They are deleted once the status that says so is written."""
        self.generation, done = self.attempt, self.record.succeeded
        sizes = self.record.sizes if done else {}
        self.record = AttemptRecord(sizes=sizes, started=set(done), succeeded=done)
        self.current, self.departed = {}, {}
        self.stale = list(self._snapshot.observed.pods.values())

    def replace(self, replica: Replica) -> None:
        """Make one replica's pod stale, so that it gets a new one."""
        self.record.replace(replica)
        self.departed.pop(replica, None)
        if state := self.current.pop(replica, None):
            self.stale.append(state.pod)

    def delay_pods(self, seconds: float) -> None:
        self.set_memory(retry_time=moment(self._snapshot.now + seconds) if seconds else None)

    def delete_pods(self, pods: Iterable[Pod]) -> None:
        alive = (pod for pod in pods if not pod.is_terminating)
        self.prepare += [Delete("Pod", pod.name, pod.metadata.uid) for pod in alive]

    def wait_until(self, time: float) -> bool:
        """Ask for another pass at this time. Returns False, and asks nothing, if it has come."""
        if time > self._snapshot.now:
            self.wake = min(time, self.wake or time)
        return time > self._snapshot.now

    def wait_for_reports(self, until: float) -> bool:
        """As `wait_until`, and then until the watch has brought all that pods reported by then."""
        if self.wait_until(until):
            return True
        is_behind = self._snapshot.observed.pods_checked < until
        self.needs_pod_list |= is_behind
        return is_behind

    def _end_attempt(self, delay_seconds: float, *, from_scratch: bool) -> None:
        snapshot = self._snapshot
        if began := self.memory.attempt_time:
            ran, sizes = self.memory.running_time, dict(self.record.sizes)
            kept = self.generation if self.generation < self.attempt else None
            past = stored.PastAttempt(self.attempt, began, moment(snapshot.now), ran, sizes, kept)
            attempts = (*self.status.past_attempts, past)
            self.set_status(past_attempts=attempts[-stored.MAX_PAST_ATTEMPTS :])
        self.attempt += 1
        done = set() if from_scratch else finished_work(snapshot, self)
        sizes = {role.name: role.replicas for role in snapshot.job.roles}
        self.record = AttemptRecord(sizes=sizes, succeeded=done)
        self.refusals, self.listening = [], None
        self.set_memory(attempt_time=None, running_time=None, gate_time=None, resize_time=None)
        self.set_memory(follows_failure=False)
        self.delay_pods(delay_seconds)


def finished_work(snapshot: Snapshot, plan: PlanView) -> set[Replica]:
    """The replicas that a restart does not run again."""
    roles = (r.members for r in snapshot.job.roles if snapshot.policy.of(r.name).keeps_success)
    return {r for members in roles if plan.record.succeeded.issuperset(members) for r in members}
