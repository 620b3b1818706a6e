"""Finds the failures that are not yet handled, and tells a cause from its consequences."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import itemgetter

from msgspec import Struct, structs

from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import KILLED, reason_of
from drawbar.findings.logs import SECONDARY
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.replica_state import NEVER, Order, ReplicaState
from drawbar.model.job import Replica
from drawbar.model.status import Failure, moment

CAUSE_WAIT_SECONDS = 3  # how long a secondary failure waits for another kubelet to report its cause
_SPREAD_SECONDS = 60  # any failure this soon after a change of members is taken for its result
SECONDARY_SECONDS = 1860  # a rank may notice a missing peer only at PyTorch's 30-minute time-out
_NOT_SEEN = "No operator was watching when it went, so its result was not seen."


class NewFailure(Struct, frozen=True):
    replica: Replica
    failure: Failure
    reported: Order
    crash: int = 0  # above 0, its number: the pod lives on and the kubelet restarts its container

    @property
    def is_secondary(self) -> bool:
        """Whether the program only said that it had lost a peer."""
        return reason_of(self.failure) in SECONDARY

    @property
    def time(self) -> float:
        return self.failure.time.timestamp()

    @property
    def order(self) -> Order:
        """Its place among all that the job's pods did."""
        delay = CAUSE_WAIT_SECONDS if self.is_secondary else 0
        return Order(self.reported.time + delay, self.reported.version)


def collect_new_failures(snapshot: Snapshot, plan: PlanBuilder) -> list[NewFailure]:
    record, vanished = plan.record, []
    new_failures: list[NewFailure] = []
    for replica in snapshot.names:
        if record.is_over(replica):
            continue
        state = plan.state_of(replica)
        if state and (state.failure or state.crashes or state.outages):
            new_failures += _failures_of(snapshot, plan, replica, state)
        has_ended = state and state.ended
        if replica in record.started and replica not in plan.current and not has_ended:
            vanished.append(replica)
    # When these were deleted is unknown. They go first, as the other failures may be their doing.
    first = min((each.reported for each in new_failures), default=Order(snapshot.now, math.inf))
    for replica in vanished:
        name, reason = snapshot.names[replica], Reason.PodDeleted.name
        gone = Failure(moment(snapshot.now), reason, pod=name, message=_NOT_SEEN, disruption=True)
        new_failures.append(NewFailure(replica, gone, first._replace(version=first.version - 0.25)))
    return new_failures


def _failures_of(
    snapshot: Snapshot, plan: PlanBuilder, replica: Replica, state: ReplicaState
) -> Iterator[NewFailure]:
    for crash in state.crashes:
        if crash.number > plan.record.crashes.get(replica, 0):
            yield NewFailure(replica, crash.failure, crash.order, crash.number)
    # A silent node may come back, so it counts only once peers fail or its time is up.
    if (timeout := snapshot.settings.lost_node_timeout) is not None:
        for outage in state.outages:
            due = Order(outage.start.time + timeout)
            if due < min(outage.end, state.ended or NEVER) and not plan.wait_for_reports(due.time):
                yield NewFailure(replica, outage.failure, due)
    if state.failure and state.ended:
        yield NewFailure(replica, state.failure, state.ended)


def lost_node_cause(snapshot: Snapshot, plan: PlanView, new: NewFailure) -> NewFailure | None:
    """A member of the group whose node was silent when this one failed."""
    if new.failure.disruption or not snapshot.restarts_as_group:
        return None
    found = (
        NewFailure(replica, outage.failure, outage.start)
        for replica, state in plan.states()
        for outage in state.outages
        if outage.start < new.order < min(outage.end, state.ended or NEVER)
        and snapshot.failure_restarts_all(replica)
        and replica in plan.record.started
        and not plan.record.is_over(replica)
    )
    return min(found, key=lambda each: each.reported, default=None)


def as_disruption(snapshot: Snapshot, plan: PlanView, new: NewFailure) -> NewFailure:
    """Count a failure as a disruption if a resize or an earlier disruption caused it."""
    failure = new.failure
    if failure.disruption:
        return new
    if _follows_resize(snapshot, plan, new):
        failure = structs.replace(failure, reason=Reason.Resized.name, disruption=True)
    elif new.is_secondary and any(
        earlier.disruption
        and earlier.attempt == plan.attempt
        and reason_of(earlier) not in SECONDARY
        and new.time - earlier.time.timestamp() < SECONDARY_SECONDS
        for earlier in plan.status.failures
    ):
        failure = structs.replace(failure, disruption=True)
    return structs.replace(new, failure=failure)


def earlier_cause(snapshot: Snapshot, plan: PlanView, new: NewFailure) -> Failure | None:
    """The failure of a peer, already counted, that has just taken this replica down too.

    It goes by timing, as torchrun's own summary can push the real error out of the last output.
    """
    never = snapshot.roles[new.replica.role].restart_policy == "Never"
    if never or new.failure.disruption or not snapshot.policy.failures_spread:
        return None
    recent = (
        earlier
        for earlier in reversed(plan.status.failures)
        if earlier.attempt == plan.attempt
        and earlier.counted.pod != new.failure.pod
        and abs(new.time - earlier.time.timestamp()) < _SPREAD_SECONDS
    )
    return next(recent, None)


def _follows_resize(snapshot: Snapshot, plan: PlanView, new: NewFailure) -> bool:
    if new.is_secondary and snapshot.short_roles:
        return True
    if not plan.memory.resize_time or new.failure.exit_code == KILLED:
        return False
    resized = plan.memory.resize_time.timestamp()
    allowed = SECONDARY_SECONDS if new.is_secondary else _SPREAD_SECONDS
    if -_SPREAD_SECONDS < new.time - resized < allowed:
        return True
    # A new member can make its peers fail when it starts, which may be long after its pod was made.
    if not snapshot.policy.failures_spread:
        return False
    first = bisect_right(plan.arrivals, new.time - allowed, key=itemgetter(0))
    last = bisect_left(plan.arrivals, new.time, key=itemgetter(0))
    newcomers = (plan.arrivals[position][1] for position in range(first, last))
    return any(replica != new.replica and plan.state_of(replica) for replica in newcomers)
