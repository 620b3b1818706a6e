"""The job's deadline, and the time-outs on starting and on silence."""

from drawbar.common.durations import format_duration
from drawbar.common.text import head
from drawbar.findings.catalogue import FROM_MONITOR, Reason, blocks
from drawbar.findings.failures import describe
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.objects import gate
from drawbar.lifecycle.policies import hangs
from drawbar.lifecycle.policies.restarts import fail_attempt
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.conditions import mark_failed
from drawbar.model.status import MAX_MESSAGE_BYTES, SUSPENDED, Failure, Finding, moment, seconds_of

_ASK_AGAIN_SECONDS = 10  # if the logs could not be read


def deadline(snapshot: Snapshot, plan: PlanView) -> float | None:
    limit, started = snapshot.job.policy.deadline_seconds, plan.status.start_time
    if limit is None or not started or plan.status.holds(SUSPENDED):
        return None
    return started.timestamp() + limit


def enforce_deadline(snapshot: Snapshot, plan: PlanBuilder, deadline: float) -> None:
    if not plan.wait_for_reports(deadline):
        limit = format_duration(snapshot.job.policy.deadline_seconds or 0)
        message = f"The job did not end within {limit}."
        failure = _timed_out(snapshot, Reason.DeadlineExceeded, message)
        why = f"it was active longer than specified deadline. {describe(failure)}"
        mark_failed(snapshot, plan, why, failure)


def _start_deadline(snapshot: Snapshot, plan: PlanView) -> float | None:
    limit, memory = snapshot.settings.start_timeout, plan.memory
    if limit is None or not memory.attempt_time or memory.running_time:
        return None
    return (memory.gate_time or memory.attempt_time).timestamp() + limit


def enforce_start_timeout(snapshot: Snapshot, plan: PlanBuilder) -> None:
    due = _start_deadline(snapshot, plan)
    if due is None or plan.wait_for_reports(due):
        return
    is_gated = any(state.pod.is_gated for state in plan.current.values())
    if is_gated and not plan.memory.gate_time and gate.is_open(snapshot, plan):
        plan.set_memory(gate_time=moment(snapshot.now))  # the pods were waiting for the operator
    else:
        limit = format_duration(snapshot.settings.start_timeout or 0)
        message = f"The job was not Running after {limit}."
        fail_attempt(snapshot, plan, _timed_out(snapshot, Reason.StartTimeout, message))


def enforce_stall_timeout(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Fail a silent attempt. Logs are asked for only when what is known would make a stall."""
    limit, output = snapshot.settings.stall_timeout, snapshot.observed.output
    starts = [s.started_time or 0 for s in plan.current.values() if s.is_running]
    if limit is None or not plan.memory.running_time or not starts or plan.status.is_finished:
        return
    quiet_since = max(seconds_of(plan.memory.running_time), *starts, output.last if output else 0)
    quiet_since = max(quiet_since, hangs.last_progress(snapshot, plan))
    if output and output.checked >= quiet_since + limit:
        if hangs.awaits_report(snapshot, plan, quiet_since + limit):
            return
        names = {reason.name for reason in FROM_MONITOR}
        seen = (each.message for each in snapshot.job.status.findings if each.reason in names)
        message = " ".join([f"No replica printed anything for {format_duration(limit)}.", *seen])
        message = head(message, MAX_MESSAGE_BYTES)
        failure = Failure(moment(snapshot.now), Reason.Stalled.name, message=message)
        fail_attempt(snapshot, plan, failure)
    elif not plan.wait_until(quiet_since + limit):
        plan.ask_output = True
        plan.wait_until(snapshot.now + _ASK_AGAIN_SECONDS)


def held_up_by(snapshot: Snapshot, reason: Reason) -> Finding | None:
    """What the job was waiting for, if it times out for this reason in this pass."""
    findings = snapshot.job.status.findings
    return next((f for f in findings if blocks(f.reason) and f.reason != reason.name), None)


def _timed_out(snapshot: Snapshot, reason: Reason, message: str) -> Failure:
    """The failure for a time-out. It keeps the finding that held the job up."""
    if finding := held_up_by(snapshot, reason):
        message = f"{message} It was held up by {finding.reason}: {finding.message}"
    return Failure(moment(snapshot.now), reason.name, message=head(message, MAX_MESSAGE_BYTES))


def wake_for_limits(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Set the timers of limits that began to count in this pass."""
    for due in (deadline(snapshot, plan), _start_deadline(snapshot, plan)):
        if due is not None:
            plan.wait_until(max(due, snapshot.now + 0.001))
