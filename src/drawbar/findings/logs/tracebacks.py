"""Finds Python's tracebacks in a log, and reduces each chain of them to one error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from drawbar.findings.catalogue import Reason
from drawbar.findings.logs.errors import Error, Form, Frame, error_at
from drawbar.findings.logs.lines import Line
from drawbar.findings.logs.signatures import precedence, recognise

_HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'File "([^"]+)", line (\d{1,9})(?:,? in (\S+))?')
_RICH_FRAME = re.compile(r"│ (\S+):(\d{1,9}) in (\S+)")
_NAME = re.compile(r"((?:[A-Za-z_][\w<>]*\.)*)([A-Za-z_]\w*)(?:\(\w+\))?(?::(?: |$)|$)")
_USUAL_NAME = re.compile(r"(?:Error|Exception|Interrupt|Exit|Iteration|Group|error)$")
_DIRECT_CAUSE = "The above exception was the direct cause"
_WHILE_HANDLING = "During handling of the above exception"
_ASIDE = re.compile(r"Exception (?:ignored|in thread)|Error in atexit|--- Logging error")
_ENTRY_FUNCTIONS = ("<module>", "_run_module_as_main", "_bootstrap", "")
_HYDRA = "Error executing job with overrides"  # which leaves the outer frames out
# Exceptions whose message is another process's or thread's traceback.
_WRAPPER = re.compile(
    r"Caught \w+ in |ProcessRaisedException|ExceptionGroup|RayTaskError|Traceback \(most recent"
)
_SPAWNED = re.compile(r"-- Process (\d{1,6}) terminated with")
_LIBRARY = re.compile(
    r"(?:site|dist)-packages/|/lib(?:64)?/python\d|^<(?!string>|stdin>)|/bin/[\w-]+$"
    r"|(?<!\.py)(?<!>)\.(?:h|cc|cpp|cu|pyx|pxi)$|/torchinductor_"
)
_LOG_RECORD = re.compile(
    r"\[?[A-Z]\d{4} |\[[WEI] |\[?\d{4}-\d\d|\[?(?:INFO|WARN|ERROR)|.*NCCL INFO"
)
# The message of these is one line, so what follows is other output.
_ONE_LINE = re.compile(r"(?:Key|Index|Type|Attribute|Name|ZeroDivision|Assertion|Value)Error")
_MAX_MESSAGE_LINES = 12
_MAX_STRAY_LINES = 30  # of other output, among the frames
# An `except` block often tries another way, so these say nothing about an error raised in it.
_OFTEN_HANDLED = (Reason.ModuleMissing, Reason.CommandMissing)


@dataclass
class _Traceback:
    header: Line | None  # None if the log begins after it, and for a SyntaxError
    before: Line | None
    link: Line | None = None  # that chains it to the one before
    frames: list[Frame] = field(default_factory=list)
    extent: list[int] = field(default_factory=list)
    indent: int = 0  # the column of its frames
    margin: int = 0  # the width of a logger's prefix on each line
    strays: int = 0
    others: int = 0  # tracebacks of other processes that are mixed into it
    raised: Line | None = None
    text: str = ""
    message: list[Line] = field(default_factory=list)
    is_closed: bool = False


def find_tracebacks(lines: Sequence[Line]) -> list[Error]:
    sources: dict[str, list[Line]] = {}
    for line in lines:
        sources.setdefault(line.source, []).append(line)
    return [error for own in sources.values() for error in _joined(_read(own))]


def frame_of(line: Line) -> Frame | None:
    match = _FRAME.search(line.text) if 'File "' in line.text else _RICH_FRAME.match(line.text)
    return Frame(match[1], int(match[2]), match[3] or "", line.number) if match else None


def is_users(frame: Frame) -> bool:
    return not _LIBRARY.search(frame.file)


def _read(lines: Sequence[Line]) -> list[_Traceback]:
    """The tracebacks among the lines of one source."""
    found: list[_Traceback] = []
    link = None
    for at, line in enumerate(lines):
        last, before = found[-1] if found else None, lines[at - 1] if at else None
        is_open = last is not None and not (last.raised or last.is_closed)
        if _DIRECT_CAUSE in line.text or _WHILE_HANDLING in line.text:
            link = line
        elif _HEADER in line.text:
            if last and is_open and not (last.frames and _exception_in(last, line, None)):
                last.others += 1
                last.extent.append(line.number)
            else:
                found.append(_Traceback(line, before, link, extent=[line.number]))
                link = None
        elif frame := frame_of(line):
            if not (last and is_open):
                found.append(last := _following(last, before))
            _add_frame(last, line, frame)
        elif last and is_open:
            _continue(last, line, lines[at + 1] if at + 1 < len(lines) else None)
        elif last and last.others and _usual_exception(line.text):
            found.append(other := _following(last, before))
            _continue(other, line, None)
        elif last and not last.is_closed:
            _add_message(last, line)
    return [each for each in found if each.raised]


def _following(last: _Traceback | None, before: Line | None) -> _Traceback:
    """A traceback with no header, which may be the rest of one that was mixed into `last`."""
    if not (last and last.others):
        return _Traceback(None, before)
    return _Traceback(last.header, None, None, last.frames[:], indent=2, others=last.others - 1)


def _add_frame(traceback: _Traceback, line: Line, frame: Frame) -> None:
    traceback.frames.append(frame)
    traceback.extent.append(line.number)
    traceback.indent, traceback.strays = max(line.text.find('File "'), 0), 0
    lead = line.text[: traceback.indent]
    traceback.margin = max(traceback.indent - 2, 0) if lead.strip() and lead[-2:] == "  " else 0


def _continue(traceback: _Traceback, line: Line, following: Line | None) -> None:
    if text := _exception_in(traceback, line, following):
        traceback.raised, traceback.text = line, text
    elif not line.text[traceback.margin :].startswith((" ", "│", "╰")):
        traceback.strays += 1
        traceback.is_closed = traceback.strays > _MAX_STRAY_LINES
        return
    traceback.extent.append(line.number)


def _exception_in(traceback: _Traceback, line: Line, following: Line | None) -> str:
    """The exception that ends a traceback, if this line is not source code or other output."""
    for margin in {traceback.margin, 0}:
        text = line.text[margin:].lstrip()
        column = len(line.text) - len(text)
        if (column and column >= traceback.indent) or not (name := _NAME.match(text)):
            continue
        if _USUAL_NAME.search(name[2]) and (name[1] or name[2][0].isupper()):
            return text
        is_class = name[2].lstrip("_")[:1].isupper() and not name[2].isupper()
        goes_on = following and (frame_of(following) or _usual_exception(following.text))
        if (is_class or name[0].startswith("socket.")) and not (traceback.strays or goes_on):
            is_output = not name[1] and line.is_progress
            return text if traceback.header and traceback.frames and not is_output else ""
    return ""


def _usual_exception(text: str) -> bool:
    name = _NAME.match(text)
    return bool(name and _USUAL_NAME.search(name[2]) and (name[1] or name[2][0].isupper()))


def _add_message(traceback: _Traceback, line: Line) -> None:
    is_full = len(traceback.message) >= _MAX_MESSAGE_LINES
    is_one_line = _ONE_LINE.match(traceback.text) and not traceback.text.endswith(":")
    if is_full or is_one_line or _LOG_RECORD.match(line.text) or line.is_progress:
        traceback.is_closed = True
    else:
        traceback.message.append(line)


def _joined(tracebacks: Sequence[_Traceback]) -> list[Error]:
    """One error for each chain of tracebacks, and for each that is inside another."""
    errors: list[Error] = []
    for at, traceback in enumerate(tracebacks):
        error, earlier = _error(traceback), tracebacks[at - 1] if at else None
        if earlier and traceback.link and not error.is_echo:
            error = _chained(errors.pop(), error, traceback.link)
        elif earlier and _is_inside(earlier, traceback):
            error = _unwrapped(errors.pop(), error, earlier)
        elif earlier and _are_mixed(earlier, traceback) and earlier.text != traceback.text:
            errors[-1].place = error.place = None  # which process each frame is of is unknown
        errors.append(error)
    return errors


def _are_mixed(one: _Traceback, other: _Traceback) -> bool:
    return one.header is not None and one.header is other.header


def wraps_another(error: str) -> bool:
    """Whether this exception only passes on that of another process or thread."""
    return bool(_WRAPPER.search(error))


def _is_inside(outer: _Traceback, inner: _Traceback) -> bool:
    if not (inner.header and inner.before and outer.raised):
        return False
    is_next = inner.before is outer.raised or inner.before in outer.message[:3]
    return is_next and (wraps_another(outer.text) or "Original " in inner.header.text)


def _error(traceback: _Traceback) -> Error:
    assert traceback.raised
    error = error_at(traceback.raised, _form(traceback), traceback.text, recognise(traceback.text))
    message = [(line, line.text[traceback.margin :].strip()) for line in traceback.message]
    if message and error.text.endswith(":"):
        error.text = f"{error.text} {message[0][1]}"
        error.evidence.add(message[0][0].number)
    known = [(recognise(text), line, text) for line, text in message]
    if known and precedence((best := min(known, key=lambda k: precedence(k[0])))[0]) < precedence(
        error.reason
    ):
        error.reason = best[0]
        error.evidence.add(best[1].number)
        error.caused_by = "" if best[2] in error.text else best[2]
    error.entry = traceback.frames[0] if traceback.frames else None
    error.place = next(filter(is_users, reversed(traceback.frames)), None)
    error.evidence |= {frame.at for frame in (error.entry, error.place) if frame}
    if traceback.header:
        error.evidence.add(traceback.header.number)
    if traceback.before and (error.form is Form.ASIDE or _HYDRA in traceback.before.text):
        error.evidence.add(traceback.before.number)
    error.extent = [*traceback.extent, *(line.number for line, _ in message)]
    return error


def _form(traceback: _Traceback) -> Form:
    before = traceback.before.text if traceback.before else ""
    entry = traceback.frames[0] if traceback.frames else None
    is_from_entry = entry is not None and entry.function in _ENTRY_FUNCTIONS
    if not is_from_entry and (_ASIDE.search(before) or (entry and "threading.py" in entry.file)):
        return Form.ASIDE
    # PyTorch adds this prefix in sys.excepthook.
    if traceback.raised and "rank=" in traceback.raised.source:
        return Form.UNCAUGHT
    if is_from_entry or _HYDRA in before or not traceback.header:
        return Form.FROM_ENTRY
    return Form.PARTIAL


def _chained(first: Error, last: Error, link: Line) -> Error:
    """The last exception ended the program, but the first may say why."""
    is_direct = _DIRECT_CAUSE in link.text
    extent = [*first.extent, link.number, *last.extent]
    form = Form.ASIDE if first.form is Form.ASIDE else last.form
    is_handled_by_user = not is_direct and first.entry is not None and is_users(first.entry)
    if last.is_secondary and not first.is_secondary and is_handled_by_user:
        # The program's own clean-up lost its peers.
        first.evidence |= {link.number, *last.evidence}
        first.form, first.entry, first.extent = form, last.entry, extent
        return first
    says_more = precedence(first.reason) < precedence(last.reason)
    if last.is_known and first.is_secondary:
        says_more = False
    if says_more and (is_direct or first.reason not in _OFTEN_HANDLED):
        last.reason, last.caused_by = first.reason, first.caused_by or first.text
    elif not last.is_known and first.text != last.text:
        last.caused_by = first.caused_by or first.text
    elif first.text == last.text and first.place:  # raised again, as a process pool does
        last.place = first.place
    elif form is not Form.ASIDE and (last.place or not first.place):
        last.extent = extent
        return last
    last.evidence |= {link.number, *first.evidence}
    last.form, last.place, last.extent = form, last.place or first.place, extent
    return last


def _unwrapped(outer: Error, inner: Error, traceback: _Traceback) -> Error:
    inner.form, inner.entry, inner.place = outer.form, outer.entry, inner.place or outer.place
    inner.evidence |= outer.evidence
    inner.extent = [*outer.extent, *inner.extent]
    for line in traceback.message[:3]:
        if spawned := _SPAWNED.search(line.text):
            inner.local_rank = int(spawned[1])
            inner.evidence.add(line.number)
    return inner
