"""Reads what the program's tqdm bars show: their counts, and the text before and after them.

A bar that is held would close late, and in this thread. So, as in `frames.py`, each is read by a
chain of built-in iterators, and only weak references are kept.
"""

from __future__ import annotations

import sys
from _operator import methodcaller
from itertools import repeat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SHOWN = ("start_t", "n", "total", "unit", "desc", "postfix", "disable")
_TARGET = methodcaller("__call__")
_MAX_BARS = 16
_MAX_TEXT = 400


def _number(value: Any) -> float | None:
    """Converting any other type, such as a tensor, could run the program's code."""
    if type(value).__module__ not in ("builtins", "numpy"):
        return None
    try:
        return float(value) if 0 <= float(value) < 1e15 else None
    except (TypeError, ValueError, OverflowError):
        return None


def _text(value: Any) -> str:
    return value[:_MAX_TEXT] if type(value) is str else ""


class Bars:
    def __init__(self) -> None:
        self._open: tuple[Any, ...] = ()
        self._shown: dict[float, dict[str, Any]] = {}  # by the time at which each began

    def look(self) -> None:
        module = sys.modules.get("tqdm.std")
        instances = getattr(getattr(module, "__dict__", {}).get("tqdm"), "_instances", None)
        before, self._open = self._open, tuple(getattr(instances, "data", ()))[:_MAX_BARS]
        for bar in self._shown.values():
            bar["open"] = False
        for reference in (*before, *self._open):  # one that has closed may have a last loss
            targets = map(_TARGET, repeat(reference))
            *numbers, unit, label, postfix, is_closed = map(getattr, targets, _SHOWN, repeat(None))
            began, count, total = map(_number, numbers)
            if began is not None and count is not None:
                texts = {"unit": _text(unit), "label": _text(label), "postfix": _text(postfix)}
                bar = {"began": began, "count": count, "total": total, "open": is_closed is False}
                self._shown[began] = {**bar, **texts}

    def take(self) -> list[dict[str, Any]]:
        """The bars that were seen since the last call, the oldest first."""
        shown, self._shown = self._shown, {}
        return [shown[began] for began in sorted(shown)[:_MAX_BARS]]
