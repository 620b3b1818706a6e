"""How far a job's training has come: its loss, its history, and the words for it."""

import math
import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from drawbar.common.durations import format_duration
from drawbar.model.status import Progress, ProgressHistory

MAX_POINTS = 100
MAX_SERIES = 6
_LOSSES = ("loss", "train_loss", "train_loss_step", "training_loss", "running_loss")
_OF_EVALUATION = re.compile("val|test")
_COUNTERS = re.compile(
    r"(current_|total_|global_)?(steps?|epochs?|flos)|.*_(runtime|per_second|time)|num_.*_seen"
)
_MISSING = "-"


def number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _plain(name: str) -> str:
    return re.sub("[/. -]", "_", name.lower())


def loss_name(metrics: Mapping[str, str]) -> str:
    """The metric that is the training loss, or else an evaluation's. Empty if none is."""
    names = {_plain(n): n for n, value in metrics.items() if number(value) is not None}
    others = sorted((n for n in names if "loss" in n and "scale" not in n), key=_is_evaluation)
    return next((names[name] for name in (*_LOSSES, *others) if name in names), "")


def _is_evaluation(name: str) -> bool:
    return bool(_OF_EVALUATION.search(name))


def short(text: str) -> str:
    """A number in four digits."""
    return text if (value := number(text)) is None else f"{value:.4g}"


def loss_of(metrics: Mapping[str, str]) -> str:
    return plotted(metrics).get(loss_name(metrics), "")


def diverged(metrics: Mapping[str, str]) -> str:
    """The metric that shows the loss to be NaN or infinite, if one does.

    The Hugging Face Trainer logs such a loss as 0. An infinite `grad_norm` alone is usual in fp16.
    """
    name = loss_name(metrics)
    loss, norm = number(metrics.get(name, "")), number(metrics.get("grad_norm", ""))
    if loss is not None and not math.isfinite(loss):
        return name
    return "grad_norm" if loss == 0 and norm is not None and math.isnan(norm) else ""


def done_text(progress: Progress) -> str:
    if progress.percent is None:
        return "" if progress.step is None else f"step {progress.step}"
    if not progress.in_epoch:
        return f"{progress.percent}%"
    epoch = "an epoch" if progress.epoch is None else f"epoch {progress.epoch}"
    return f"{progress.percent}% of {epoch}"


def left_text(progress: Progress) -> str:
    """It is an estimate, so minutes go without their seconds."""
    if (seconds := progress.remaining_seconds) is None or progress.percent == 100:
        return ""
    return format_duration(seconds if seconds < 120 else round(seconds / 60) * 60)


def summary_of(progress: Progress) -> str:
    """As in `42%, 21m left, loss 0.731`."""
    left, loss = left_text(progress), loss_of(progress.metrics)
    where = " in it" if progress.in_epoch else ""
    parts = (done_text(progress), left and f"{left} left{where}", loss and f"loss {loss}")
    return ", ".join(filter(None, parts))


class Point(Struct, frozen=True):
    attempt: int
    second: int  # since the job was created
    step: int | None
    values: Mapping[str, str]


def read_history(history: ProgressHistory | None) -> list[Point]:
    """Others can write to a status, so an entry that cannot be read is left out."""
    if not history:
        return []
    series = {name: text.split() for name, text in history.metrics.items()}
    columns = (history.attempts.split(), history.seconds.split(), history.steps.split())
    return [
        Point(
            int(attempt),
            int(second),
            int(step) if _is_count(step) else None,
            {n: v[index] for n, v in series.items() if number("".join(v[index:][:1])) is not None},
        )
        for index, (attempt, second, step) in enumerate(zip(*columns, strict=False))
        if _is_count(attempt) and _is_count(second)
    ]


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 20


def write_history(points: Sequence[Point]) -> ProgressHistory:
    points = _thinned(list(points))
    every = {name: value for point in points for name, value in point.values.items()}
    loss = loss_name(every)
    names = sorted(sorted(every), key=lambda name: (name != loss, "loss" not in name.lower()))
    return ProgressHistory(
        attempts=" ".join(str(point.attempt) for point in points),
        seconds=" ".join(str(point.second) for point in points),
        steps=" ".join(_MISSING if point.step is None else str(point.step) for point in points),
        metrics={
            name: " ".join(point.values.get(name, _MISSING) for point in points)
            for name in names[:MAX_SERIES]
        },
    )


def plotted(metrics: Mapping[str, str]) -> dict[str, str]:
    """The metrics that are numbers, and do not merely count."""
    numbers = {name: value for name, value in metrics.items() if number(value) is not None}
    if diverged(metrics) == "grad_norm":
        numbers[loss_name(metrics)] = "nan"
    return {name: short(value) for name, value in numbers.items() if not _COUNTERS.fullmatch(name)}


def _thinned(points: list[Point]) -> list[Point]:
    """Drop points where they lie closest. The first and last of an attempt go last."""

    def worth(index: int) -> tuple[bool, int]:
        before, after = points[index - 1], points[index + 1]
        is_end = before.attempt != after.attempt
        has_room = len({point.attempt for point in points}) <= MAX_POINTS // 4 if is_end else False
        return has_room, after.second - before.second

    while len(points) > MAX_POINTS:
        del points[min(range(1, len(points) - 1), key=worth)]
    return points
