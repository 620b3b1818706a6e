"""Cuts a long log down to the lines that show why its program ended."""

from collections.abc import Iterable, Iterator, Sequence

from drawbar.common.text import printable, tail
from drawbar.findings.logs.cause import as_cause, read_cause
from drawbar.findings.logs.errors import Error, Form
from drawbar.findings.logs.lines import GAP, Line
from drawbar.findings.logs.memory import Memory
from drawbar.findings.logs.reading import Reading
from drawbar.findings.logs.tracebacks import frame_of, is_users

_MESSAGE_LINES = 4
_LINES_BEFORE = 10
_LINES_AFTER = 8
_excerpts = Memory[str]()


def excerpt(log: str, max_bytes: int) -> str:
    """At most `max_bytes` of printable text, in which `read_cause` finds the same cause."""
    return _excerpts.recall(log, lambda: _cut(log, max_bytes), max_bytes)


def _cut(log: str, max_bytes: int) -> str:
    if len(log) <= max_bytes and "\r" not in log:
        whole = printable(log)
        if len(whole.encode()) <= max_bytes:
            return whole
    reading = Reading(log)
    chosen = reading.choose()
    cause, text = as_cause(chosen), ""
    for text in _candidates(reading, chosen, max_bytes):
        if read_cause(text) == cause:
            break
    return tail(text if log.endswith("\n") else text.rstrip("\n"), max_bytes)


def _candidates(
    reading: Reading, chosen: tuple[Error, bool] | None, max_bytes: int
) -> Iterator[str]:
    """Ever shorter excerpts, since a line that is taken out of its place can mislead."""
    lines = reading.lines
    if not chosen:
        for count in (len(lines), 10, 1):
            yield _end(lines[-count:], max_bytes)
        return
    error, is_certain = chosen
    needed = set(error.evidence)
    if not is_certain:
        later = [line for line in reading.lines_after(error) if line.source == error.line.source]
        progress = [line for line in later if line.is_progress]
        needed.update(line.number for line in progress[-3:] or later[-_LINES_AFTER:])
    wanted = _by_use(reading, error)
    for count in range(len(wanted), -1, -1):
        kept = _fill(lines, needed, (group for tier in wanted[:count] for group in tier), max_bytes)
        yield _joined(lines, kept)


def _by_use(reading: Reading, error: Error) -> list[list[list[int]]]:
    """Groups of lines to keep if there is room, in tiers from the most useful."""
    lines, own = reading.lines, sorted(set(error.extent))
    frames: list[list[int]] = []
    users: list[list[int]] = []
    for at, number in enumerate(own):
        if frame := frame_of(lines[number]):
            code = [n for n in own[at + 1 : at + 2] if lines[n].text.startswith("    ")]
            (users if is_users(frame) else frames).append([number, *code])
    message = [[n] for n in own if n > error.line.number and n not in reading.boilerplate]
    others = {n for each in reading.errors if each.form is not Form.LOGGED for n in each.extent}
    left_out = others | reading.boilerplate
    earlier = (n for n in range(min(own) - 1, -1, -1) if n not in left_out)
    before = [[n] for n, _ in zip(earlier, range(_LINES_BEFORE), strict=False)]
    after = [[line.number] for line in reading.lines_after(error) if not line.is_chatter]
    return [
        [*users[::-1][:8], *message[:_MESSAGE_LINES], *frames[-1:]],
        before,
        [*after[::-1][:_LINES_AFTER], *users[::-1][8:30], *frames[::-1][1:4]],
    ]


def _fill(
    lines: Sequence[Line], needed: set[int], groups: Iterable[list[int]], max_bytes: int
) -> set[int]:
    kept = needed
    for group in groups:
        if len(_joined(lines, more := kept | set(group)).encode()) <= max_bytes:
            kept = more
    return kept


def _joined(lines: Sequence[Line], kept: set[int]) -> str:
    rows: list[str] = []
    last = min(kept, default=0)
    for number in sorted(kept):
        skipped = lines[last + 1 : min(number, last + 3)]
        if len(skipped) > 1 or any(line.text.strip(" ^~") for line in skipped):
            rows.append(GAP)
        rows.append(lines[number].shown)
        last = number
    return "".join(f"{row}\n" for row in rows)


def _end(lines: Sequence[Line], max_bytes: int) -> str:
    """The last whole lines that fit."""
    text = ""
    for line in reversed(lines):
        if len((longer := f"{line.shown}\n{text}").encode()) > max_bytes and text:
            break
        text = longer
    return text
