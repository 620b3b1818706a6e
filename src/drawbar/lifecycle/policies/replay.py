"""Handles what the pods have done since the last pass, in the order in which it was reported.

Each success and failure is handled as it would have been at once. So one late pass ends a job
as a pass after every event would have.
"""

import math
from typing import NamedTuple

from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.policies import restarts, success, timeouts
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.new_failures import NewFailure, collect_new_failures
from drawbar.lifecycle.state.replica_state import Order
from drawbar.model.job import Replica


class _Success(NamedTuple):
    replica: Replica
    order: Order


def handle_endings(
    snapshot: Snapshot, plan: PlanBuilder, *, edit_time: float | None
) -> list[NewFailure]:
    """Handle successes, failures and the deadline. Returns failures that wait for their cause."""
    deadline = timeouts.deadline(snapshot, plan)
    if (
        deadline is None
        or plan.wait_until(deadline)
        or (edit_time is not None and edit_time <= deadline)
    ):
        deadline = None  # it has not passed, or the edit came first
    left = _Replay(snapshot, plan, deadline, edit_time).run()
    if plan.is_success_decided:
        success.finish(snapshot, plan, left)
        return []
    if not plan.status.is_finished:
        restarts.refund_retry(snapshot, plan, until=deadline or snapshot.now + 1)
        if deadline is not None:
            timeouts.enforce_deadline(snapshot, plan, deadline)
    if plan.status.is_finished:  # count the successes that came after the job failed
        plan.record.succeeded.update(each.replica for each in _new_successes(plan))
    return left


class _Replay:
    """One walk through the new successes and failures.

    Nothing counts from a `deadline` that has passed. Failures from `edit_time`, when the spec
    changed, are left for what the edit brings about.
    """

    def __init__(
        self, snapshot: Snapshot, plan: PlanBuilder, deadline: float | None, edit_time: float | None
    ) -> None:
        self._snapshot, self._plan = snapshot, plan
        self._deadline = math.inf if deadline is None else deadline
        self._edit_time = math.inf if edit_time is None else edit_time
        self._attempt, self._replaced = plan.attempt, dict(plan.record.replaced)
        self._handled: list[NewFailure] = []
        self._left: list[NewFailure] = []
        self._may_have_succeeded = True
        self._may_hear_more = False
        self._is_blocked = False  # by a failure that waits, so that all after it wait too

    def run(self) -> list[NewFailure]:
        """Returns the failures that are left: those after the success, or those that must wait."""
        snapshot, plan = self._snapshot, self._plan
        _record_starts(snapshot, plan)
        reports: list[_Success | NewFailure] = [*_new_successes(plan)]
        reports += collect_new_failures(snapshot, plan)
        self._may_hear_more = bool(reports) and not _have_all_ended(snapshot, plan)
        for each in sorted(reports, key=lambda each: each.order):
            if plan.status.is_finished or plan.attempt != self._attempt:
                break
            if isinstance(each, _Success):
                self._take_success(each)
            else:
                self._take_failure(each)
        if plan.attempt != self._attempt:
            return []
        if not plan.status.is_finished:
            success.decide(snapshot, plan)
        if not (plan.status.is_finished or plan.is_success_decided):
            restarts.mark_if_below_minimum(snapshot, plan, self._handled)
        return self._left

    def _is_settled(self, replica: Replica) -> bool:
        """Whether an earlier report has dealt with the replica's pod."""
        record = self._plan.record
        was_replaced = record.replaced.get(replica) != self._replaced.get(replica)
        return was_replaced or record.is_over(replica)

    def _take_success(self, new: _Success) -> None:
        is_in_time = new.order.time < self._deadline and not self._is_blocked
        if not self._is_settled(new.replica) and (is_in_time or self._plan.is_success_decided):
            self._plan.record.succeeded.add(new.replica)
            self._may_have_succeeded = True

    def _take_failure(self, new: NewFailure) -> None:
        snapshot, plan = self._snapshot, self._plan
        if self._may_have_succeeded:
            self._may_have_succeeded = False
            success.decide(snapshot, plan)
        if self._is_settled(new.replica):
            return
        may_wait = self._may_hear_more and self._deadline == math.inf
        if plan.is_success_decided or self._is_blocked:
            self._left.append(new)
        elif new.reported.time >= self._deadline:
            return
        elif new.reported.time >= self._edit_time:
            self._is_blocked = True
        elif may_wait and _wait_for_cause(snapshot, plan, new):
            self._is_blocked = True
            self._left.append(new)
        else:
            self._handle(new)

    def _handle(self, new: NewFailure) -> None:
        plan = self._plan
        if not restarts.is_harmless(plan, new):
            self._handled.append(new)
        restarts.handle_failure(self._snapshot, plan, new)
        # An elastic job that has just lost its last running replica may be done.
        self._may_have_succeeded = new.replica in plan.record.lost
        self._may_hear_more |= plan.state_of(new.replica) is None  # from its next pod


def _new_successes(plan: PlanView) -> list[_Success]:
    return [
        _Success(replica, state.ended)
        for replica, state in plan.states()
        if state.ended and not state.failure and not plan.record.is_over(replica)
    ]


def _record_starts(snapshot: Snapshot, plan: PlanBuilder) -> None:
    record, is_new = plan.record, snapshot.job.status.memory is None
    for replica, state in () if plan.is_stopping else plan.states():
        if state.started_time is not None:
            record.started.add(replica)
        if is_new and state.crashes:  # under another operator, so not held against it
            record.crashes[replica] = state.crashes[-1].number


def _wait_for_cause(snapshot: Snapshot, plan: PlanBuilder, new: NewFailure) -> bool:
    """Give the cause of a secondary failure time to be reported. Returns whether it still waits."""
    # A report that the server did not date may lie far ahead, and must not put it off for ever.
    is_past = new.reported.time <= snapshot.now + 1
    return new.is_secondary and is_past and plan.wait_for_reports(new.order.time)


def _have_all_ended(snapshot: Snapshot, plan: PlanView) -> bool:
    states = (plan.state_of(r) for r in snapshot.names if not plan.record.is_over(r))
    return all(state and state.ended for state in states)
