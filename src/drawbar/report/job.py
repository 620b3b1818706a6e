"""The report on one job: a verdict, its cause and remedy, and the evidence.

`drawbar run` ends with it and `drawbar why` prints it. Its JSON is a public format: add fields with
defaults, and never rename one.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct, structs

from drawbar.common.durations import format_duration
from drawbar.common.text import counted, listed
from drawbar.findings import remedies
from drawbar.findings.catalogue import Reason, blocks
from drawbar.findings.failures import culprit_of, describe, explaining_cause, reason_of
from drawbar.findings.remedies import Context
from drawbar.model.arguments import arguments_of
from drawbar.model.job import Job
from drawbar.model.observed import PodEvent
from drawbar.model.pod import Pod
from drawbar.model.status import CREATED, FAILED, SUCCEEDED, SUSPENDED, Failure, Finding, Progress
from drawbar.report.blame import with_true_cause
from drawbar.report.findings import output_findings, stale_status
from drawbar.report.goodput import Goodput, goodput_of
from drawbar.report.kept_logs import KeptLogRow
from drawbar.report.monitor import stuck_since
from drawbar.report.replicas import LastOutput, ReplicaRow, logged_container, replica_row
from drawbar.report.waits import waiting_for_lead

_LAST_LINES = 15


class Report(Struct, frozen=True, rename="camel", kw_only=True):
    kind: str
    namespace: str
    name: str
    state: str  # the job's latest condition; empty if no operator has seen it
    verdict: str  # one line
    arguments: tuple[str, ...] = ()  # of the job's program
    cause: str = ""
    remedy: str = ""
    culprit: str = ""  # the pod that the cause names
    error: str = ""  # that ended the culprit's program, if its output shows one
    rank: int | None = None  # that had the error
    location: str = ""  # of the error in the user's own code
    last_lines: tuple[str, ...] = ()  # of the culprit
    findings: tuple[Finding, ...] = ()  # the root cause first
    replicas: tuple[ReplicaRow, ...] = ()
    failures: tuple[Failure, ...] = ()  # the oldest first
    kept_logs: tuple[KeptLogRow, ...] = ()  # likewise
    goodput: Goodput | None = None  # unless no operator has seen the job
    progress: Progress | None = None  # if the program has reported any
    unread: tuple[str, ...] = ()  # the evidence that could not be had, and why

    @property
    def cause_finding(self) -> Finding | None:
        """The finding that `cause` and `remedy` come from, if there is one."""
        return _cause_finding(self.state, self.failures, self.findings)


def build_report(
    job: Job,
    pods: Iterable[Pod],
    now: float,
    output: Mapping[str, LastOutput] | None = None,
    events: Mapping[str, PodEvent] | None = None,
    refused: Finding | None = None,
    context: Context | None = None,
) -> Report:
    """`output` and `events` are by pod name, for whichever pods they could be read.

    `refused` is the operator's Event that it cannot write the status. `context` says who reads the
    remedies.
    """
    output, events = output or {}, events or {}
    order = {role.name.lower(): number for number, role in enumerate(job.roles)}
    pods = sorted(pods, key=lambda p: (order.get(p.metadata.labels.role, 0), len(p.name), p.name))
    job = with_true_cause(job, pods, output)
    status = job.status
    rows = tuple(replica_row(job, pod, output.get(pod.name), events.get(pod.name)) for pod in pods)
    stale = (refused,) if refused else stale_status(job, pods, now)
    context = structs.replace(context or Context(), paths=job.kind.paths, failures=status.failures)
    found = (*stale, *output_findings(job, rows, output, now), *status.findings)
    found += tuple(waiting_for_lead(job, pods, now))
    findings = tuple(_for_reader(finding, job, pods, context) for finding in found)
    first = _cause_finding(status.state, status.failures, findings)
    cause, remedy, culprit, words = "", "", "", ""
    blamed = None
    if not (status.state or refused):
        cause, remedy = "The job has no status, so no operator has seen it.", remedies.NO_OPERATOR
    elif fatal := _fatal_failure(job):
        cause = first.message if first else describe(fatal)
        remedy = first.remedy if first else remedies.remedy(reason_of(fatal), context)
        culprit, words, blamed = fatal.pod, fatal.output, fatal
    elif status.holds(FAILED):
        cause = next(c.message for c in status.conditions if c.type == FAILED)
    elif first:
        cause, remedy = first.message, first.remedy
        culprit = first.pods[0] if first.count == 1 and first.pods else ""
        latest = status.failures[-1] if status.failures else None
        if latest and (latest.pod, latest.reason) == (culprit, first.reason):
            words, blamed = latest.output, latest  # the pod of that name may be a new one by now
    if not words and culprit in output:
        words = output[culprit].text
    told = explaining_cause(blamed) if blamed else None
    return Report(
        kind=job.kind.name,
        namespace=job.namespace,
        name=job.name,
        state=status.state,
        verdict=f"{job.kind.name} {job.name} {_verdict(job, findings, now)}",
        arguments=tuple(arguments_of(job)),
        cause=cause,
        remedy=remedy,
        culprit=culprit,
        error=told.error if told else "",
        rank=told.rank if told else None,
        location=told.location if told else "",
        last_lines=tuple(words.strip("\n").rstrip().splitlines()[-_LAST_LINES:]),
        findings=findings,
        replicas=rows,
        failures=status.failures,
        goodput=goodput_of(job, pods, now) if status.state else None,
        progress=status.progress,
    )


def headline(failure: Failure) -> str:
    """Sum up a failure, as in `mnist-worker-1 exited with code 137 (OOMKilled)`."""
    if failure.exit_code is None and failure.symptom and reason_of(failure) is Reason.ReplicaFailed:
        return f"{failure.pod} had the first error"
    if failure.exit_code is None:
        return f"{failure.reason} ({failure.pod})" if failure.pod else failure.reason
    reason = "" if reason_of(failure) is Reason.ReplicaFailed else f" ({failure.reason})"
    return f"{culprit_of(failure)} exited with code {failure.exit_code}{reason}"


def _cause_finding(
    state: str, failures: tuple[Failure, ...], findings: tuple[Finding, ...]
) -> Finding | None:
    if state == FAILED:
        return next((f for f in findings if failures and f.reason == failures[-1].reason), None)
    if not state:
        return next((f for f in findings if f.reason == Reason.StatusRefused.name), None)
    return next((f for f in findings if blocks(f.reason)), None)


def _for_reader(finding: Finding, job: Job, pods: Iterable[Pod], context: Context) -> Finding:
    """Give the finding this reader's remedy, with commands about the first of its pods."""
    known = {pod.name: pod for pod in pods if pod.name in finding.pods}
    if pod := next((known[name] for name in finding.pods if name in known), None):
        logged = logged_container(job, pod)
        container = logged.name if logged else ""
        context = structs.replace(
            context, pod=pod.name, node=pod.spec.node_name, container=container
        )
    last = job.status.failures[-1] if job.status.failures else None
    if last and last.reason == finding.reason:
        context = structs.replace(context, pod=last.pod, container=last.container)
    return structs.replace(finding, remedy=remedies.remedy_for_reader(finding, context))


def _fatal_failure(job: Job) -> Failure | None:
    """The failure that ended the job, unless another operator ended it and recorded none."""
    status = job.status
    return status.failures[-1] if status.holds(FAILED) and status.failures else None


def _verdict(job: Job, findings: tuple[Finding, ...], now: float) -> str:
    status = job.status
    blocking = next((f.reason for f in findings if blocks(f.reason)), "")
    reason = blocking and f": {blocking}"
    if not status.state:
        return f"has no status{reason}" if reason else "has not been seen by an operator"
    spent = [counted(status.restarts, "restart")] if status.restarts else []
    if status.start_time and status.completion_time:
        seconds = (status.completion_time - status.start_time).total_seconds()
        spent = [format_duration(seconds), *spent] if seconds > 0 else spent
    after = f" after {listed(spent)}" if spent else ""
    if status.holds(SUCCEEDED):
        return f"Succeeded{after}{blocking and f', with the finding {blocking}'}"
    if failed := status.condition(FAILED) if status.holds(FAILED) else None:
        fatal = _fatal_failure(job)
        return f"Failed{after}: {headline(fatal) if fatal else failed.reason}"
    if job.deleting:
        return "is being deleted"
    if status.state == SUSPENDED:
        return "is Suspended" if blocking == Reason.Suspended.name else f"is Suspended{reason}"
    if (since := stuck_since(status)) is not None:
        length = f" for {format_duration(int(now - since))}" if now >= since + 1 else ""
        return f"is Running, but stuck{length}{reason}"
    state = "has not started" if status.state == CREATED else f"is {status.state}"
    facts = [state, *([f"{status.ready} ready"] if status.ready else []), *spent]
    return f"{', '.join(facts)}{reason}"
