"""Reads other threads' stacks without ever holding one of their frames.

A frame that is held keeps its variables alive after its function has returned: a file would be
flushed late, and a tensor freed late. Python may switch threads at almost any line, so a frame must
not be in reach of any. Each read is therefore a chain of built-in iterators, run by one call.
"""

from __future__ import annotations

import gc
import sys
from _operator import attrgetter, eq, methodcaller
from itertools import accumulate, chain, compress, repeat, starmap, takewhile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType
    from typing import Any, Tuple

    # The code, the line, the instruction, and the frame's `f_trace_lines`.
    Place = Tuple[CodeType, int, int, bool]

_MAX_DEPTH = 1000
_PLACE = attrgetter("f_code", "f_lineno", "f_lasti", "f_trace_lines")


def _later(function: Callable[[], Any]) -> Iterator[Any]:
    return starmap(function, [()])


def _top(thread: int) -> Iterator[Any]:
    return filter(None, map(methodcaller("get", thread), _later(sys._current_frames)))


def _run(items: Iterator[Any]) -> list[Any]:
    if sys.version_info[:2] != (3, 11) or not gc.isenabled():
        return list(items)
    # Early releases of 3.11 can deadlock if garbage is collected in `_current_frames`. With no
    # Python code between these calls, no other thread sees the collector off.
    try:
        return list(chain(_later(gc.disable), items, _later(gc.enable)))[1:-1]
    except BaseException:
        gc.enable()
        raise


def threads() -> list[int]:
    return _run(chain.from_iterable(_later(sys._current_frames)))


def places(thread: int) -> list[Place]:
    """Innermost first. There are none if the thread runs no Python."""
    top = map(methodcaller("get", thread), _later(sys._current_frames))
    outwards = accumulate(chain(top, repeat("f_back", _MAX_DEPTH - 1)), getattr)
    return _run(map(_PLACE, takewhile(bool, outwards)))


def mark(thread: int, code: CodeType) -> bool:
    """Clear `f_trace_lines` of the innermost frame, if it runs `code` and has no tracer to mind."""
    is_it = map(eq, map(attrgetter("f_code", "f_trace"), _top(thread)), [(code, None)])
    return bool(_run(map(setattr, compress(_top(thread), is_it), ["f_trace_lines"], [False])))
