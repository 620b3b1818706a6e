"""The notes that are printed while a job starts, fails and restarts, each of them once."""

from collections import Counter
from collections.abc import Iterator

from drawbar.client.watching import JobView
from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import describe
from drawbar.model.code import INSTALL_CONTAINER, UNPACK_CONTAINER
from drawbar.model.job import Job
from drawbar.model.status import RUNNING, Failure
from drawbar.report.job import build_report
from drawbar.report.monitor import MOVED_ON, has_moved_on, live_findings
from drawbar.report.progress import progress_note

OPERATOR_SECONDS = 10  # an operator that runs takes a fraction of a second
_ROUTINE = (Reason.BackingOff.name, Reason.WaitingAtGate.name)
_REPEAT_SECONDS = 30  # a finding's message changes with each try of the kubelet or the scheduler
_WORDS = {
    "Pending": "pending",
    "ContainerCreating": "starting",
    "PodInitializing": "starting",
    f"Init:{UNPACK_CONTAINER}": "starting",
    f"Init:{INSTALL_CONTAINER}": "installing requirements",
    "Waiting": "waiting for peers",
    "Running": "running",
    "Succeeded": "done",
    "Terminating": "stopping",
    "Stopped": "stopping",
}


class Progress:
    def __init__(self, job: Job, now: float) -> None:
        self._began = now
        self._failures: set[Failure] = set(job.status.failures)
        self._attempt = job.status.attempt or 0
        self._status = job.status  # as of the last news
        self._findings: dict[str, tuple[str, float]] = {}
        self._has_missed_operator = False
        self._stale = ""

    def news(self, view: JobView, now: float) -> Iterator[str]:
        job, status = view.job, view.job.status
        if bool(view.stale) != bool(self._stale):
            yield f"Still trying: {view.stale}" if view.stale else "The cluster answers again."
        self._stale = view.stale
        if view.is_gone or status.is_finished:
            return
        is_overdue = now - self._began > OPERATOR_SECONDS and not view.stale
        if is_overdue and not status.state and not self._has_missed_operator:
            self._has_missed_operator = True
            report = build_report(job, (), now)
            yield (
                f"No operator has picked the job up. {report.remedy} If so, `drawbar why` may know "
                "more. Still waiting."
            )
        yield from (describe(each) for each in status.failures if each not in self._failures)
        self._failures = set(status.failures)
        if (status.attempt or 0) > self._attempt and not job.policy.suspend:
            self._attempt = status.attempt or 0
            where = " in place" if status.generation_of(self._attempt) < self._attempt else ""
            yield f"Starting all replicas again{where}, as attempt {self._attempt}."
        yield from self._new_findings(job, now)
        if status.holds(RUNNING) and not self._status.holds(RUNNING):
            yield f"{job.name} is Running."
        if has_moved_on(self._status, status):
            yield MOVED_ON
        if note := progress_note(self._status, status):
            yield note
        self._status = status

    def _new_findings(self, job: Job, now: float) -> Iterator[str]:
        quiet = {*_ROUTINE, *(failure.reason for failure in job.status.failures)}
        quiet -= {finding.reason for finding in live_findings(job.status)}
        if not job.policy.suspend:  # the status may lag behind a resumption
            quiet |= {Reason.Suspended.name, Reason.Queued.name}
        before, self._findings = self._findings, {}
        for finding in job.status.findings:
            if finding.reason in quiet or finding.reason in self._findings:
                continue
            last_shown = before.get(finding.reason)
            if last_shown is None:
                yield f"{finding.reason}: {finding.message} {finding.remedy}"
            elif last_shown[0] != finding.message and now - last_shown[1] > _REPEAT_SECONDS:
                yield f"{finding.reason}: {finding.message}"
            else:
                self._findings[finding.reason] = last_shown
                continue
            self._findings[finding.reason] = (finding.message, now)


def start_up(view: JobView, now: float) -> str:
    """Describe start-up, as in `Replicas: 1 running, 3 starting`. Empty once the job runs."""
    job = view.job
    if view.is_gone or job.status.holds(RUNNING) or job.status.is_finished:
        return ""
    if not view.pods:
        return "Waiting for pods" if job.status.state else "Waiting for the operator"
    rows = build_report(job, view.pods, now).replicas
    states = Counter(_WORDS.get(row.state, row.state) for row in rows)
    states["with no pod"] = job.size - len(rows)
    return "Replicas: " + ", ".join(f"{n} {state}" for state, n in states.items() if n > 0)
