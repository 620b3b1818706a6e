"""What commands say of the monitor: that a job is stuck, or why it has no monitor.

A missing monitor is no fault of the job's, so it is a note and never a finding.
"""

from drawbar.apis.registry import framework_of
from drawbar.common.text import listed
from drawbar.findings.catalogue import FROM_MONITOR, blocks
from drawbar.findings.collector import sentence
from drawbar.lifecycle.objects.monitor_command import can_wrap
from drawbar.model.job import Job
from drawbar.model.monitor_link import control_port
from drawbar.model.pod import Pod
from drawbar.model.settings import Settings, read_settings
from drawbar.model.status import RUNNING, Finding, Status, seconds_of, stamp

MOVED_ON = "The monitor no longer reports the job as stuck."
_ABSENT = "The job has no monitor, which would name a rank that hangs"
NOT_STARTED = (
    "The monitor does not answer, so no rank that hangs is named. It needs Python 3.8 or later in "
    "the image, as python3 or python on PATH."
)
NOT_FOLLOWED = (
    "The operator is not connected to the monitor, so it names no rank that hangs. It needs the "
    "right to create pods/portforward, which `drawbar doctor` checks."
)


def why_unmonitored(job: Job, lead: Pod) -> str:
    """Empty if every replica that trains was made with the monitor."""
    policy = framework_of(job).policy(job)
    training = [role for role in job.roles if policy.of(role.name).trains]
    no_command = [role.name for role in training if not role.trainer.get("command")]
    unfit = [role.name for role in training if not can_wrap(role.trainer)]
    no_shell = job.status.memory.unmonitored if job.status.memory else ()
    absent = "Some pods have no monitor" if control_port(lead) else _ABSENT
    if not read_settings(job.annotations, Settings(monitor=True))[0].monitor:
        return f"{_ABSENT}. To get it in new pods, remove the annotation drawbar/monitor."
    if policy.has_remote_ranks:
        return f"{_ABSENT}: it cannot see ranks that an MPI launcher starts in other pods."
    if no_command:
        return (
            f"{absent}: the training container of {listed(no_command)} has no `command`. To get "
            "it, write the image's entry point there."
        )
    if unfit:
        return f"{absent}: the command of {listed(unfit)} must be its container's first process."
    if no_shell:
        return f"{absent}: the image of {listed(no_shell)} has no `sh` to start it."
    if fault := lead.metadata.annotations.monitor_fault:
        return sentence(f"{_ABSENT}: {fault}")
    if control_port(lead):
        return ""
    return (
        f"{_ABSENT}: its pods were made by an operator that had it off, or had none. With the "
        'annotation drawbar/monitor: "true", its next attempt gets it.'
    )


def live_findings(status: Status) -> list[Finding]:
    """The monitor's findings about this attempt. After a time-out, one only repeats its failure."""
    began = status.memory.running_time if status.memory and status.holds(RUNNING) else None
    if began is None or status.is_finished:
        return []
    names, first = {reason.name for reason in FROM_MONITOR}, stamp(began.timestamp())
    return [f for f in status.findings if f.reason in names and f.since and f.since >= first]


def stuck_since(status: Status) -> float | None:
    times = (seconds_of(each.since) for each in live_findings(status) if blocks(each.reason))
    return min(times, default=None)


def has_moved_on(before: Status, after: Status) -> bool:
    """Whether a stuck attempt no longer has such a finding, and still runs."""
    is_same = before.attempt == after.attempt and after.holds(RUNNING) and not after.is_finished
    return is_same and stuck_since(before) is not None and stuck_since(after) is None
