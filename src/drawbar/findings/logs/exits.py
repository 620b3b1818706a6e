"""Finds where a launcher, a shell or Python itself says that a process has ended."""

import re
from collections.abc import Sequence

from drawbar.findings.catalogue import Reason
from drawbar.findings.logs.errors import Error, Form, error_at
from drawbar.findings.logs.lines import Line
from drawbar.findings.logs.tracebacks import frame_of, is_users

SIGABRT, SIGBUS, SIGKILL, SIGTERM = 6, 7, 9, 15
# Linux's numbers, and how shells and Python spell them out.
SIGNALS = {
    4: ("SIGILL", "Illegal instruction"),
    SIGABRT: ("SIGABRT", "Aborted"),
    SIGBUS: ("SIGBUS", "Bus error"),
    8: ("SIGFPE", "Floating point exception"),
    SIGKILL: ("SIGKILL", "Killed"),
    11: ("SIGSEGV", "Segmentation fault"),
    SIGTERM: ("SIGTERM", "Terminated"),
}
_NUMBERS = {name: number for number, names in SIGNALS.items() for name in names}
_SPELT = "(?P<name>{})".format("|".join(spelt for _, spelt in SIGNALS.values()))
_CODE, _SIGNAL = r"(?P<code>-?\d{1,3})\b", r"(?P<signal>\d{1,2})\b"
_RANK, _LOCAL = r"(?P<rank>\d{1,6})\b", r"(?P<local>\d{1,6})\b"
TORCHRUN_ROUND = "failed (exitcode: "  # once for each time that torchrun's processes fail

# The words that begin a report, how many lines it may have, and the pattern of those lines.
_REPORTS = [
    (words, length, re.compile(pattern, re.DOTALL))
    for words, length, pattern in [
        (TORCHRUN_ROUND, 1, rf"exitcode: {_CODE}\) local_rank: {_LOCAL}"),
        ("Root Cause (", 7, rf"rank *: {_RANK} \(local_rank: {_LOCAL}.*?exitcode *: {_CODE}"),
        ("noticed that process rank", 3, rf"rank {_RANK}.*?signal\s{_SIGNAL}"),  # Open MPI
        ("detected that one or more", 5, rf"name: (?:\S*,)?{_RANK}.*?Exit code: +{_CODE}"),
        ("MPI_ABORT was invoked", 1, rf"on rank {_RANK}"),
        ("] Signal: ", 1, rf"Signal: {_SPELT}"),
        (
            "BAD TERMINATION",
            3,
            rf"(?:RANK {_RANK}.*?)?(?:SIGNAL: {_SIGNAL}|(?:CODE|STATUS): {_CODE})",
        ),
        ("exits with return code", 1, rf"return code = {_CODE}"),  # DeepSpeed
        ("Child process with PID", 1, rf"terminated with code {_CODE}"),  # Lightning
        ("ProcessExitedException", 1, rf"process {_LOCAL} .*?(?:(?P<name>SIG\w+)|code {_CODE})"),
        ("CalledProcessError", 1, rf"died with <Signals\.(?P<name>\w+)|exit status {_CODE}"),
        ("ssh exited with exit code", 1, rf"exit code {_CODE}"),  # pdsh
        ("Fatal Python error: ", 1, rf"error: {_SPELT}"),
        ("Caught signal ", 1, rf"Caught signal {_SIGNAL} \("),  # UCX
    ]
]
_VERDICTS = ("Root Cause (", "noticed that process rank", "detected that one or more")
_HINT = re.compile("|".join(re.escape(words) for words, _, _ in _REPORTS))
_SHELL = re.compile(rf"(?:\S+: line \d+: +\d+ )?{_SPELT}(?: +\(core dumped\).*|  .*| python.*|$)")
_RULE = re.compile(r"(?:[-=]{20,})$")
_EMBEDDED = re.compile(r" *rank *: (\d{1,6}) \(local_rank: (\d{1,6})")
_MAX_SUMMARY_LINES = 2000
_EPILOGUE = re.compile(
    r"Primary job |a non-zero exit code|= |YOUR APPLICATION|This typically refers"
    r"|Please see the FAQ|The following values were not passed|To avoid this warning"
    r"|Set the environment variable HYDRA"
)


def is_epilogue(line: Line) -> bool:
    """Whether a launcher prints this line whatever the error was."""
    return bool(_EPILOGUE.match(line.text))


def find_exits(lines: Sequence[Line]) -> list[Error]:
    exits = []
    for line in lines:
        if hint := _HINT.search(line.text):
            words, length, pattern = next(each for each in _REPORTS if each[0] == hint[0])
            nearby = lines[line.number : line.number + 4 * length]
            own = [each for each in nearby if each.source == line.source][:length]
            text = "\n".join(each.text for each in own)
            if match := pattern.search(text):
                error = _exit(own[: text.count("\n", 0, match.end()) + 1], match)
                error.is_verdict = words in _VERDICTS
                if words.startswith("Fatal Python"):
                    _add_stack(error, lines)
                exits.append(error)
        elif match := _SHELL.match(line.text):
            exits.append(_exit([line], match))
    return exits


def torchrun_summary(lines: Sequence[Line], echo: Error) -> list[Line]:
    """The lines of the table that is the message of a ChildFailedError."""
    start = echo.line.number + 1
    if not any(each.text.startswith("====") for each in lines[start : start + 8]):
        return []
    own = [e for e in lines[start : start + _MAX_SUMMARY_LINES] if e.source == echo.line.source]
    rules = [at for at, each in enumerate(own) if _RULE.match(each.text) and each.text[0] == "="]
    return own[: rules[1] + 1] if len(rules) > 1 and rules[0] == 0 else []


def adopt_recorded(error: Error, lines: Sequence[Line]) -> None:
    """Give its rank to a traceback that `@record` put into torchrun's summary."""
    start = min(error.extent)
    if "traceback : " not in lines[start].text:
        return
    for line in reversed(lines[max(start - 4, 0) : start]):
        if match := _EMBEDDED.match(line.text):
            error.form, error.rank, error.local_rank = Form.UNCAUGHT, int(match[1]), int(match[2])
            error.evidence.add(line.number)
            return


def _exit(own: Sequence[Line], match: re.Match[str]) -> Error:
    said = {key: value for key, value in match.groupdict().items() if value}
    code = int(said.get("code", 0))
    signal = int(said.get("signal", 0)) or _NUMBERS.get(said.get("name", ""), 0)
    signal = signal or (-code if code < 0 else code - 128 if code - 128 in SIGNALS else 0)
    if signal:
        names = f" ({SIGNALS[signal][0]})" if signal in SIGNALS else ""
        text = f"a process was killed by signal {signal}{names}"
    else:
        text = f"a process exited with code {code}" if code else own[0].text
    reason = Reason.ProcessKilled if signal == SIGKILL else Reason.ReplicaFailed
    error = error_at(own[0], Form.EXIT, text, reason)
    error.code, error.signal = code or None, signal or None
    error.rank = int(said["rank"]) if "rank" in said else error.rank
    error.local_rank = int(said["local"]) if "local" in said else error.local_rank
    error.extent = [each.number for each in own]
    error.evidence = set(error.extent)
    return error


def _add_stack(error: Error, lines: Sequence[Line]) -> None:
    """Find the user's frame in faulthandler's dump, which lists the innermost first."""
    is_current = False
    for line in lines[error.line.number + 1 : error.line.number + 300]:
        if line.text.startswith("Current thread "):
            is_current = True
            error.evidence.add(line.number)
        elif "Fatal Python error" in line.text:
            return
        elif is_current:
            if not (frame := frame_of(line)):
                return
            if is_users(frame):
                error.place = frame
                error.evidence.add(line.number)
                return
