"""Finds the errors that are not tracebacks: native code's aborts, and lines that report one."""

import re
from collections.abc import Iterator, Sequence

from drawbar.findings.catalogue import Reason
from drawbar.findings.logs.errors import Error, Form, error_at
from drawbar.findings.logs.lines import Line
from drawbar.findings.logs.signatures import precedence, recognise

_THROWN = re.compile(r"terminate called after throwing an instance of '([^']+)'")
_WHAT = re.compile(r" *what\(\): *(.*)")
_FATAL = re.compile(
    r" ?(?:\[?F\d{4} [^\]]{1,120}\] |[\d :.-]{20,30} F [^\]]{1,200}\] "  # glog, and TensorFlow's
    r"|libc\+\+abi\S* terminating .{0,40}of type "
    r"|(?=Fatal Python error: |panic: |LLVM ERROR: ))(.+)"
)
_MAX_MESSAGE_LINES = 8
_MAX_HELP_LINES = 30
_MAX_LOGGED_LINES = 200  # from the end
_READS_AS_ERROR = re.compile(
    r"(?:Error|Exception)(?::(?! *\d*\.\d+$)|$)"
    r"|\b(?:error|fatal|ERROR|FATAL|Fatal|CRITICAL)\b *[:\]|-]|^ERROR "
    r"|^Error (?!executing job)"
    r"|^\[?E\d{0,4} |Check failed|Assertion .{1,200} failed|panicked at|NCCL WARN"
    r"|^(?:free|malloc|munmap_chunk)\(\): |^double free|error while loading shared"
    r"|^[\w./-]+: .*(?:No such file|can't |cannot |[Ss]yntax error|unbound variable|Illegal opt)"
    r"|^ssh: |^Permission denied \(|^Host key verification failed"
)
_SURVIVED = re.compile(
    r"(?<!nccl )warn|retry|retrying|try again in|fall(?:ing|s)? ?back|skip|ignor|continuing|instead"
    r"|optional|disabl|\b(?:info|debug)\b[ :\]|]|^\[?[wi]\d{0,4} |: [wi] \w+/|^wandb:"
    r"|unable to register cu\w+ factory|error_file|pip's dependency resolver"
)
_USAGE = re.compile(r" ?[\w./-]+(?: [\w-]+)?: error: ")
_BOX = re.compile(r"-{60,}$")
# Open MPI's help texts that end a run, by their first words.
_MPI_REFUSAL = re.compile(
    r"There are not enough slots|\w+ (?:was unable to|has lost comm|has detected an attempt to run)"
    r"|An? \w+ daemon has unexpectedly|All nodes which are allocated|A hostfile was provided"
    r"|It looks like \w+ failed|Open RTE was unable|\w+ does not know how to route"
    r"|A daemon failed to report back"
)


def find_aborts(lines: Sequence[Line]) -> Iterator[Error]:
    for line in lines:
        if "terminate called" in line.text and (thrown := _THROWN.search(line.text)):
            rest = _following(line, lines)
            at = next((at for at, each in enumerate(rest) if _WHAT.match(each.text)), None)
            if at is None:
                yield _abort(line, thrown[0], [])
                continue
            text = f"{thrown[1]}: {_what(rest[at])}".removesuffix(f": {thrown[1]}")
            error = _abort(rest[at], text, rest[at + 1 :])
            error.evidence.add(line.number)
            error.extent.insert(0, line.number)
            yield error
        elif fatal := _FATAL.match(line.text):
            yield _abort(line, fatal[1], [])


def find_logged(lines: Sequence[Line], taken: set[int]) -> list[Error]:
    """Lines that read as errors, after which their process showed no more progress."""
    errors: list[Error] = []
    went_on: set[str] = set()
    has_usage = any(line.text.lstrip().lower().startswith("usage: ") for line in lines[-400:])
    free = [line for line in lines if line.number not in taken and line.text[:2] != "  "]
    for line in reversed(free[-_MAX_LOGGED_LINES:]):
        if line.source in went_on:
            continue
        if error := _logged(line, lines, has_usage=has_usage):
            errors.append(error)
        elif line.is_progress or line.text.startswith(("Retrying", "Falling back")):
            went_on.add(line.source)
    return errors[::-1]


def _logged(line: Line, lines: Sequence[Line], *, has_usage: bool) -> Error | None:
    if _MPI_REFUSAL.match(line.text):
        return _mpi_refusal(line, lines)
    reason = recognise(line.text)
    if _USAGE.match(line.text) and (has_usage or reason is Reason.BadArguments):
        error = error_at(line, Form.LOGGED, line.text, Reason.BadArguments)
        usage = (each for each in reversed(lines[-400:]) if "usage: " in each.text.lower())
        error.evidence |= {each.number for each in [next(usage, line)]}
        return error
    is_error = _READS_AS_ERROR.search(line.text) and "elastic" not in line.text[:120]
    if reason is Reason.ReplicaFailed and not is_error:
        return None
    if _SURVIVED.search(line.text[:160].lower()):
        return None
    if line.text.startswith("No module named") and line is not lines[-1]:
        return None  # how libraries mention an optional import
    return error_at(line, Form.LOGGED, line.text, reason)


def _mpi_refusal(line: Line, lines: Sequence[Line]) -> Error:
    """The first sentence of the text. If it is about a daemon, ssh's own error says more."""
    own = [line]
    for each in _following(line, lines)[:2]:
        if own[-1].text.endswith((".", ":")) or _BOX.match(each.text):
            break
        own.append(each)
    text = " ".join(each.text.strip() for each in own).partition(". ")[0].rstrip(":")
    error = error_at(line, Form.EXIT if "daemon" in text else Form.ABORT, text, recognise(text))
    error.evidence = {each.number for each in own}
    rest = lines[line.number + 1 : line.number + _MAX_HELP_LINES]
    end = next((at for at, each in enumerate(rest) if _BOX.match(each.text)), None)
    inside = _following(line, lines) if end is None else rest[: end + 1]
    error.extent = [line.number, *(each.number for each in inside)]
    return error


def _following(line: Line, lines: Sequence[Line]) -> list[Line]:
    nearby = lines[line.number + 1 : line.number + 1 + _MAX_MESSAGE_LINES]
    return [each for each in nearby if each.source == line.source]


def _what(line: Line) -> str:
    return line.text.partition("what():")[2].strip()


def _abort(line: Line, text: str, message: Sequence[Line]) -> Error:
    error = error_at(line, Form.ABORT, text, recognise(text))
    for each in message:
        if each.is_chatter or each.text.startswith("[") or _THROWN.search(each.text):
            break
        error.extent.append(each.number)
        if precedence(reason := recognise(each.text)) < precedence(error.reason):
            error.reason, error.caused_by = reason, each.text
            error.evidence.add(each.number)
    return error
