"""What the lifecycle, the operator and the commands must agree on about a job's monitor."""

import hashlib

from msgspec import Struct

from drawbar.model.job import Job, Replica
from drawbar.model.monitor import Report, Training
from drawbar.model.pod import Pod

_MAX_READINGS = 32


def key_of(job: Job) -> str:
    """What proves membership of the job. Only those who can read the job or its pods know it."""
    return hashlib.sha256(f"monitor key {job.uid}".encode()).hexdigest()[:32]


def digest_of(job: Job) -> str:
    """Tells jobs of one name apart, and says nothing of the key."""
    return hashlib.sha256(f"monitor name {job.uid}".encode()).hexdigest()[:8]


def config_map_of(job: Job) -> str:
    return f"{job.name}-monitor-{digest_of(job)}"


def member_name(replica: Replica) -> str:
    """The replica's name in the monitor's messages."""
    return f"{replica.role.lower()}-{replica.number}"


def control_port(pod: Pod) -> int | None:
    """Where the pod's monitor listens, if the pod was made with one."""
    text = pod.metadata.annotations.monitor_port
    return int(text) if text.isdecimal() and len(text) <= 5 and 0 < int(text) < 2**16 else None


class Listening(Struct, frozen=True):
    """Whose monitor a plan wants to hear from."""

    lead: Pod
    wants_answer: bool = False  # ask for a report as of now, and plan again when it comes or not
    others: tuple[Pod, ...] = ()  # ask these for their own, as they have not reached the lead


class Heard(Struct, frozen=True):
    """What the lead's monitor last said, on a connection that is still open."""

    lead_uid: str
    report: Report | None = None  # None while the connection is being opened, or is lost
    time: float = 0.0  # when the report came. Its ages count back from this.
    direct: tuple[Report, ...] | None = None  # of `Listening.others`; None until they were asked
    is_lost: bool = False  # the last try at connecting has failed
    progress_time: float = 0.0  # when a connection ended, if the job was then making progress

    def after_loss(self, now: float, *, is_lost: bool) -> "Heard":
        report = self.report
        was_moving = report is not None and report.progress is not None and report.stuck is None
        last = self.progress_time if report is None else now if was_moving else 0.0
        return Heard(self.lead_uid, is_lost=is_lost, progress_time=last)

    @property
    def is_notable(self) -> bool:
        """Whether it could make a finding."""
        report = self.report
        return report is not None and (report.stuck is not None or report.slow is not None)


class Reading(Struct, frozen=True):
    """The job's progress at one time."""

    training: Training
    time: float
    is_due: bool = False  # the back end has room for a write of the status


def with_reading(
    readings: tuple[Reading, ...], heard: Heard, *, is_due: bool = False
) -> tuple[Reading, ...]:
    """The latest readings. It is the same tuple if the report has no new one."""
    if not (told := heard.report and heard.report.training):
        return readings
    if readings and readings[-1].training == told:
        return readings
    return (*readings, Reading(told, heard.time, is_due))[-_MAX_READINGS:]


def is_news(before: Heard | None, after: Heard | None) -> bool:
    """Whether a plan could change. It never does while a job stays healthy."""
    return any(heard and heard.is_notable for heard in (before, after))
