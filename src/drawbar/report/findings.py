"""The findings that only a command can make: an out-of-date status, a traceback, and silence."""

from collections.abc import Iterator, Mapping, Sequence

from drawbar.common.durations import format_duration
from drawbar.common.text import head, listed
from drawbar.findings.blame import raised_error
from drawbar.findings.catalogue import Reason
from drawbar.findings.collector import new_finding
from drawbar.findings.failures import describe_hidden
from drawbar.findings.logs import final_exception, unresolved_name
from drawbar.model.job import Job
from drawbar.model.pod import Pod
from drawbar.model.status import RUNNING, SUCCEEDED, Finding, moment, seconds_of
from drawbar.report.replicas import LastOutput, ReplicaRow

_SILENCE_SECONDS = 600  # of every replica
_FAILED_LOOKUPS = 3  # PyTorch warns once about a name that has no IPv6 address, and goes on
_RETRY_SECONDS = 120  # a program that has been quiet for longer no longer tries the name
_LAG_SECONDS = 120  # far past the start-up allowance, and past most differences between clocks


def stale_status(job: Job, pods: Sequence[Pod], now: float) -> tuple[Finding, ...]:
    """Report pods that failed or are slow to start, for which a working operator has a finding."""
    status = job.status
    if not status.state or status.is_finished or status.findings or job.deleting:
        return ()
    are_all_over = all(pod.has_ended for pod in pods)
    unexplained = [
        pod.name
        for pod in pods
        if (are_all_over or pod.status.phase in ("Pending", "Failed"))
        and not pod.is_terminating
        and last_change(pod, default=now) < now - _LAG_SECONDS
    ]
    if not unexplained:
        return ()
    message = f"The job's status does not account for the state of {listed(unexplained)}."
    return (new_finding(Reason.StatusOutOfDate, message, unexplained),)


def output_findings(
    job: Job, rows: Sequence[ReplicaRow], output: Mapping[str, LastOutput], now: float
) -> Iterator[Finding]:
    """Find a traceback or a long silence in the output of pods that look healthy."""
    everyone = [row.pod for row in rows if row.state == "Running"]
    running = [pod for pod in everyone if pod in output]
    lively = (pod for pod in running if (output[pod].time or now) > now - _RETRY_SECONDS)
    yield from _unresolved_names(job, {pod: output[pod].text for pod in lively})
    yield from _hidden_errors(job, rows, output)
    if not running or not job.status.holds(RUNNING):
        return
    raised = {
        pod: error
        for pod in sorted(running, key=lambda pod: output[pod].time or now)
        if (error := final_exception(output[pod].text))
    }
    if raised:
        pods = list(raised)
        message = f"{listed(pods)} printed a traceback and did not exit: {raised[pods[0]]}"
        printed = moment(time) if (time := output[pods[0]].time) else None
        yield new_finding(Reason.TracebackWithoutExit, message, pods, printed)
    since = job.status.memory and job.status.memory.running_time
    # A bar's unfinished line may not have reached the log.
    reported = job.status.progress.time.timestamp() if job.status.progress else 0.0
    last = max(
        [since.timestamp() if since else 0.0, reported, *(output[p].time or 0.0 for p in running)]
    )
    if last and now - last >= _SILENCE_SECONDS and running == everyone:
        message = f"No replica has printed anything for {format_duration(now - last)}."
        yield new_finding(Reason.Silent, message, running, moment(last))


def _hidden_errors(
    job: Job, rows: Sequence[ReplicaRow], output: Mapping[str, LastOutput]
) -> Iterator[Finding]:
    """Find a traceback behind exit 0. The operator looks only where the command could hide one."""
    reason = Reason.TracebackBeforeSuccess
    if not job.status.holds(SUCCEEDED) or any(f.reason == reason.name for f in job.status.findings):
        return
    done = (row.pod for row in rows if row.state == "Succeeded" and row.pod in output)
    raised = {pod: cause for pod in done if (cause := raised_error(output[pod].text))}
    if pods := sorted(raised, key=lambda pod: raised[pod].is_secondary):
        yield new_finding(reason, describe_hidden(pods[0], raised[pods[0]]), pods)


def _unresolved_names(job: Job, logs: Mapping[str, str]) -> Iterator[Finding]:
    """Find replicas that keep looking up a name which is none of the job's."""
    roles = job.roles if logs else ()
    own = {
        job.name,
        *(job.host_name(replica).partition(".")[0] for role in roles for replica in role.members),
    }
    wanted: dict[str, str] = {}
    for pod, log in logs.items():
        names = [unresolved_name(line[-1000:]) for line in log.rstrip().split("\n")[-40:]]
        name = next(filter(None, reversed(names[-2:])), "")
        is_own = name.partition(".")[0] in own
        if name and names.count(name) >= _FAILED_LOOKUPS and not is_own:
            wanted[pod] = name
    if wanted:
        name = next(iter(wanted.values()))
        pods = [pod for pod in wanted if wanted[pod] == name]
        message = (
            f"{listed(pods)} cannot resolve {head(name, 260)}, which is not one of the job's names."
        )
        yield new_finding(Reason.WaitingForName, message, pods)


def last_change(pod: Pod, default: float) -> float:
    times = [seconds_of(condition.last_transition_time) for condition in pod.status.conditions]
    return max([seconds_of(pod.metadata.creation_timestamp, default), *times])
