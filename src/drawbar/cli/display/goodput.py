"""The lines of `why` that say where a job's time and GPU-hours went."""

from collections.abc import Callable, Mapping

from drawbar.common.durations import format_duration
from drawbar.report.goodput import Goodput


def goodput_paragraphs(goodput: Goodput | None) -> dict[str, str]:
    """Their texts, by label."""
    if not (goodput and goodput.age_seconds):
        return {}
    times = _shares(goodput.seconds, format_duration)
    paragraphs = {"Time": f"{format_duration(goodput.age_seconds)} in all: {times}."}
    if held := sum(goodput.gpu_seconds.values()):
        paragraphs["GPUs"] = f"{_hours(held)} GPU-hours: {_shares(goodput.gpu_seconds, _hours)}."
    return {**paragraphs, "": goodput.note}


def _shares(parts: Mapping[str, int], shown: Callable[[int], str]) -> str:
    whole = sum(parts.values())
    return ", ".join(f"{name} {shown(n)} ({_percent(n / whole)})" for name, n in parts.items() if n)


def _percent(share: float) -> str:
    return "<1%" if share < 0.005 else f"{share:.0%}"


def _hours(seconds: int) -> str:
    return "<0.1" if seconds < 180 else f"{seconds / 3600:,.1f}"
