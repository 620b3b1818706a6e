"""Keeps `status.progress` from what the monitor has read, and makes a NaN loss a finding."""

from collections.abc import Sequence

from msgspec import structs

from drawbar.common.text import printable
from drawbar.findings.catalogue import Reason
from drawbar.lifecycle.builder import PlanBuilder
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model import progress as model
from drawbar.model.monitor_link import Reading
from drawbar.model.status import SUCCEEDED, Progress, moment, seconds_of


def record(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Readings wait for their turn, unless the attempt ends and so the status is written anyway."""
    before, progress = snapshot.job.status, plan.status.progress
    goes_on = plan.listening and plan.attempt == before.attempt and not plan.status.is_finished
    began = before.memory.running_time if before.memory and not before.is_finished else None
    if began:
        last = max(seconds_of(began), seconds_of(progress.time if progress else None))
        unstored = (r for r in snapshot.observed.readings if round(r.time, 3) > last)
        if readings := [each for each in unstored if each.is_due or not goes_on]:
            progress = _with_readings(snapshot, progress, readings)
    if progress is None:
        return
    if not goes_on or plan.findings.is_blocked:
        progress = structs.replace(progress, remaining_seconds=None)
    if plan.status.holds(SUCCEEDED) and progress.percent is not None:
        progress = structs.replace(progress, percent=100, in_epoch=False, epoch=None)
    plan.set_status(progress=structs.replace(progress, summary=model.summary_of(progress)))
    _explain_nan(plan, progress)


def _with_readings(
    snapshot: Snapshot, progress: Progress | None, readings: Sequence[Reading]
) -> Progress | None:
    job = snapshot.job
    points = model.read_history(progress.history if progress else None)
    is_private = any(r.trainer.get("terminationMessagePolicy") == "File" for r in job.roles)
    stored = progress
    for reading in readings:
        told = reading.training
        # A bar's text is output, which such a job keeps out of its status.
        metrics = {} if is_private and told.source != "protocol" else told.metrics
        metrics = {_line(name): _line(value) for name, value in metrics.items()}
        latest = Progress(
            time=moment(reading.time),
            attempt=job.status.attempt or 0,
            source=told.source,
            percent=told.percent,
            remaining_seconds=told.left,
            step=told.step,
            total_steps=told.steps,
            in_epoch=told.in_epoch,
            epoch=told.epoch,
            metrics=metrics,
        )
        if progress and _facts(progress) == _facts(latest):
            continue  # a new operator, or a new tunnel, hears the last reading again
        if model.diverged(metrics):
            was_nan = progress and model.diverged(progress.metrics)
            first = progress.nan_step if progress and was_nan else told.step
            latest = structs.replace(latest, nan_step=first)
        if values := model.plotted(metrics):
            second = max(0, int(reading.time - job.created))
            points.append(model.Point(latest.attempt, second, told.step, values))
        progress = latest
    if progress is None or progress is stored:
        return stored
    return structs.replace(progress, history=model.write_history(points) if points else None)


def _line(text: str) -> str:
    return " ".join(printable(text).split())[:64] or "?"


def _facts(progress: Progress) -> tuple[object, ...]:
    return progress.attempt, progress.percent, progress.step, progress.epoch, progress.metrics


def _explain_nan(plan: PlanBuilder, progress: Progress) -> None:
    if not (name := model.diverged(progress.metrics)):
        return
    since = "" if progress.nan_step is None else f", first seen at step {progress.nan_step}"
    message = f"The program reports {name} = {model.short(progress.metrics[name])}{since}."
    if name != model.loss_name(progress.metrics):
        message += " Its loss reads 0, which is how the Hugging Face Trainer logs a NaN."
    plan.findings.add(Reason.LossIsNaN, message)
