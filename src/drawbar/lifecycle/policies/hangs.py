"""Turns what the monitor reports into findings, and a hang past its time-out into a failure."""

from itertools import islice

from msgspec import structs

from drawbar.common.durations import format_duration
from drawbar.common.text import head
from drawbar.findings.catalogue import FROM_MONITOR
from drawbar.findings.hangs import Diagnosis, diagnose
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.policies.restarts import fail_attempt
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.members import members_of
from drawbar.model.job import Replica
from drawbar.model.monitor import Group, Report
from drawbar.model.monitor_link import Heard, Listening, control_port, member_name
from drawbar.model.pod import Pod
from drawbar.model.status import MAX_MESSAGE_BYTES, RUNNING, Failure, moment, seconds_of

_ALLOWANCE_SECONDS = 15  # after the last replica has started, before any rank is blamed
_CONFIRM_SECONDS = 30  # a report that makes a finding is asked for again at this age
_MOST_ASKED = 3  # of the pods that have not reached the lead


def listen(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Choose the pods whose monitors the back end is to hear from."""
    is_due = snapshot.settings.monitor and plan.status.holds(RUNNING)
    if not (lead := _monitored_pod(plan, snapshot.policy.lead) if is_due else None):
        return
    plan.listening = Listening(lead)
    report = _heard(snapshot, plan).report
    if report and report.stuck is not None and (missing := set(report.missing)):
        pods = (_monitored_pod(plan, r) for r in plan.current if member_name(r) in missing)
        plan.listening = Listening(lead, others=tuple(islice(filter(None, pods), _MOST_ASKED)))


def explain(snapshot: Snapshot, plan: PlanBuilder) -> None:
    if not plan.listening:
        return
    heard = _heard(snapshot, plan)
    if _is_incomplete(plan, heard):  # a new operator, or a new tunnel, may hear the same again
        stored = {finding.reason for finding in snapshot.job.status.findings}
        if any(reason.name in stored for reason in FROM_MONITOR):
            plan.findings.keep(*FROM_MONITOR)
            awaits_report(snapshot, plan, heard.time)
    elif heard.is_notable and not plan.wait_until(_last_start(plan) + _ALLOWANCE_SECONDS):
        if not plan.wait_until(heard.time + _CONFIRM_SECONDS):
            awaits_report(snapshot, plan, snapshot.now)
        for found, since in _diagnoses(snapshot, plan, heard):
            plan.findings.add(found.reason, found.message, found.pods)
            if since:
                plan.findings.date(found.reason, since)


def enforce_hang_timeout(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Fail the attempt, if a report from after the time-out still shows the hang."""
    limit, heard = snapshot.settings.hang_timeout, _heard(snapshot, plan)
    if limit is None or not heard.is_notable or _is_incomplete(plan, heard):
        return
    stuck = ((found, since) for found, since in _diagnoses(snapshot, plan, heard) if since)
    for hang, since in islice(stuck, 1):
        due = max(since + limit, _last_start(plan) + _ALLOWANCE_SECONDS)
        if plan.wait_until(due) or awaits_report(snapshot, plan, due) or plan.wait_for_reports(due):
            return
        guilty = snapshot.observed.pods.get(hang.pods[0]) if hang.pods else None
        message = f"The job was stuck for {format_duration(limit)}. {hang.message}"
        failure = Failure(
            moment(snapshot.now),
            hang.reason.name,
            pod=guilty.name if guilty else "",
            node=guilty.spec.node_name if guilty else "",
            message=head(message, MAX_MESSAGE_BYTES),
            rank=next(iter(hang.ranks), None),
        )
        fail_attempt(snapshot, plan, failure)


def last_progress(snapshot: Snapshot, plan: PlanView) -> float:
    """When the monitor last saw the job make progress, or 0."""
    heard = _heard(snapshot, plan)
    age = heard.report.progress if heard.report else None
    return heard.progress_time if age is None else heard.time - age


def awaits_report(snapshot: Snapshot, plan: PlanBuilder, since: float) -> bool:
    """Ask for a report, if the monitor may be in reach and has sent none since this time."""
    heard = _heard(snapshot, plan)
    if not plan.listening or heard.is_lost or (heard.report and heard.time >= since):
        return False
    plan.listening = structs.replace(plan.listening, wants_answer=True)
    return True


def _monitored_pod(plan: PlanView, replica: Replica) -> Pod | None:
    state = plan.current.get(replica)
    return state.pod if state and state.is_running and control_port(state.pod) else None


def _heard(snapshot: Snapshot, plan: PlanView) -> Heard:
    if not plan.listening:
        return Heard("", is_lost=True)
    heard, uid = snapshot.observed.monitor, plan.listening.lead.metadata.uid
    return heard if heard and heard.lead_uid == uid else Heard(uid)


def _is_incomplete(plan: PlanView, heard: Heard) -> bool:
    """Whether the first answer of the lead, or of the other pods that are asked, is yet to come."""
    if heard.report is None:
        return not heard.is_lost
    return heard.direct is None and bool(plan.listening and plan.listening.others)


def _diagnoses(
    snapshot: Snapshot, plan: PlanView, heard: Heard
) -> list[tuple[Diagnosis, float | None]]:
    """Each with the time at which the job got stuck, or None if the job still makes progress."""
    members = members_of(snapshot.job, snapshot.observed.pods)
    reports = [heard.report, *(heard.direct or ())] if heard.report else []
    if any(role.trainer.get("terminationMessagePolicy") == "File" for role in snapshot.job.roles):
        reports = list(map(_without_error_texts, reports))
    found = diagnose(reports[0], members, reports[1:]) if reports else []
    started = _last_start(plan)  # a lead also waits while other pods are pending, which is no hang
    return [(d, None if d.seconds is None else max(heard.time - d.seconds, started)) for d in found]


def _without_error_texts(report: Report) -> Report:
    """Leave only each exception's type, for a job whose output must stay out of its status."""

    def cut(group: Group) -> Group:
        if not group.raised:
            return group
        raised = structs.replace(group.raised, error=group.raised.error.partition(":")[0])
        return structs.replace(group, raised=raised)

    return structs.replace(report, groups=tuple(map(cut, report.groups)))


def _last_start(plan: PlanView) -> float:
    starts = [state.started_time or 0 for state in plan.current.values() if state.is_running]
    return max([seconds_of(plan.memory.running_time), *starts])
