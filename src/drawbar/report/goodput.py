"""Where a job's time and GPU-hours went, as `why` and the dashboard show it."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from drawbar.model.goodput import ACTIVITIES, Activity, spent_until
from drawbar.model.job import Job
from drawbar.model.monitor_link import control_port
from drawbar.model.pod import Pod

_CHECKPOINT = "Work lost since the last checkpoint is not seen, and counts as running."
_UNMONITORED = "The pods have no monitor, so a hang counts as running too."
_UNKNOWN = "Unknown is time that no operator recorded, and its GPU-hours are left out."


class Goodput(Struct, frozen=True, rename="camel", kw_only=True):
    age_seconds: int  # from the job's creation until now, or until it ended
    seconds: dict[str, int]  # by activity; they add up to `age_seconds`
    gpu_seconds: dict[str, int]
    activity: str  # the present one; empty once the job has ended
    gpus: int  # held at present
    as_of: datetime
    note: str  # what the figures do not show


def goodput_of(job: Job, pods: Sequence[Pod], now: float) -> Goodput:
    spent = spent_until(job, now)
    seconds = {name: spent.seconds.get(name, 0) for name in ACTIVITIES}
    seen = {spent.activity, *(name for name, amount in seconds.items() if amount)}
    notes = {
        _CHECKPOINT: Activity.RUNNING in seen,
        _UNMONITORED: Activity.RUNNING in seen and pods and not any(map(control_port, pods)),
        _UNKNOWN: Activity.UNKNOWN in seen,
    }
    return Goodput(
        age_seconds=sum(seconds.values()),
        seconds=seconds,
        gpu_seconds={name: spent.gpu_seconds.get(name, 0) for name in ACTIVITIES},
        activity=spent.activity,
        gpus=spent.gpus if spent.activity else 0,
        as_of=spent.since,
        note=" ".join(note for note, applies in notes.items() if applies),
    )
