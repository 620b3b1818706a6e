"""What commands say of how far a job's training has come."""

from drawbar.common.durations import format_duration
from drawbar.model.progress import loss_name, plotted
from drawbar.model.status import Progress, Status

_OLD_SECONDS = 180  # a report is passed on within this, unless very many jobs report


def progress_note(before: Status, after: Status) -> str:
    """A line for one who follows the job: in each attempt, at each tenth, and once a minute."""

    def stage(progress: Progress | None) -> tuple[int, ...]:
        if not progress:
            return ()
        tenth = 0 if progress.in_epoch else (progress.percent or 0) // 10
        return progress.attempt, tenth, int(progress.time.timestamp() // 60)

    latest = after.progress
    is_due = stage(latest) != stage(before.progress)
    return f"Progress: {latest.summary}." if latest and latest.summary and is_due else ""


def progress_sentences(progress: Progress, now: float | None) -> str:
    """The summary, then the step, the other metrics, and the report's age if that matters."""
    loss = loss_name(progress.metrics)
    facts = [f"{n} {value}" for n, value in plotted(progress.metrics).items() if n != loss][:6]
    if progress.total_steps and progress.step is not None and progress.percent != 100:
        facts.insert(0, f"step {progress.step} of {progress.total_steps}")
    text = " ".join(filter(None, [progress.summary, f"({', '.join(facts)})" if facts else ""]))
    age = int(now - progress.time.timestamp()) if now else 0
    is_old = age > _OLD_SECONDS and progress.remaining_seconds is not None
    return f"{text}, as of {format_duration(age)} ago" if is_old else text
