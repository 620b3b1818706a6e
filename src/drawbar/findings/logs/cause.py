"""What a log says about why its program ended, as data."""

import re

from msgspec import Struct

from drawbar.common.text import head
from drawbar.findings.catalogue import Reason
from drawbar.findings.logs.errors import SECONDARY, Error, Form
from drawbar.findings.logs.exits import SIGKILL, SIGNALS
from drawbar.findings.logs.memory import Memory
from drawbar.findings.logs.reading import Reading

_MAX_ERROR_BYTES = 300
_MAX_NAME_BYTES = 200
_LINES_AFTER_FINAL = 2  # standard output can land after the traceback
_TRACEBACKS = (Form.UNCAUGHT, Form.FROM_ENTRY, Form.PARTIAL)


class Cause(Struct, frozen=True):
    reason: Reason  # ReplicaFailed for an error of no known kind, and for one that is not certain
    error: str  # one line, such as `KeyError: 'label'`
    rank: int | None = None  # among all of the job's processes
    file: str = ""  # the innermost frame in the user's own code
    line: int | None = None
    function: str = ""
    is_certain: bool = True  # if not, the log shows the error, but not that it ended the program
    is_only_logged: bool = False  # a mere line of output, which a killed program has survived
    local_rank: int | None = None  # among the pod's processes, if `rank` is not known
    caused_by: str = ""  # an earlier exception of its chain, or the line that explains it
    signal: int | None = None  # if a signal is all that is known of a process's end

    @property
    def is_secondary(self) -> bool:
        """Whether the program only lost a peer, or gave up waiting for one."""
        return self.reason in SECONDARY

    @property
    def location(self) -> str:
        """Such as `/app/train.py:12 in main`."""
        function = f" in {self.function}" if self.function not in ("", "<module>") else ""
        return f"{self.file}:{self.line}{function}" if self.file else ""


_causes = Memory[Cause | None]()


def read_cause(log: str) -> Cause | None:
    """The error that ended the program whose output ends in `log`, if the log shows one."""
    return _causes.recall(log, lambda: as_cause(Reading(log).choose()))


def fatal_cause(exit_code: int | None, output: str) -> Cause | None:
    """The error that the output shows, if it is certain and fits the exit code."""
    cause = read_cause(output)
    if not (cause and cause.is_certain):
        return None
    signal = (exit_code or 0) - 128
    # No peer sends SIGKILL, so a lost peer in a killed program's output is one that it survived.
    if signal == SIGKILL and cause.is_secondary:
        return None
    is_plain = cause.reason in (Reason.ReplicaFailed, Reason.CommandMissing)
    return None if signal in SIGNALS and cause.is_only_logged and is_plain else cause


def as_cause(chosen: tuple[Error, bool] | None) -> Cause | None:
    if not chosen:
        return None
    error, is_certain = chosen
    place = error.place
    return Cause(
        reason=error.reason if is_certain else Reason.ReplicaFailed,
        error=head(error.text, _MAX_ERROR_BYTES),
        rank=error.rank,
        file=head(place.file, _MAX_NAME_BYTES) if place else "",
        line=place.line if place else None,
        function=head(place.function, _MAX_NAME_BYTES) if place else "",
        is_certain=is_certain,
        is_only_logged=error.form is Form.LOGGED,
        local_rank=error.local_rank if error.rank is None else None,
        caused_by=head(error.caused_by, _MAX_ERROR_BYTES),
        signal=error.signal,
    )


def final_exception(log: str) -> str:
    """The error of a traceback that ends the output. A program that went on has caught its own."""
    if 'File "' not in log and "Traceback (" not in log and "Root Cause (" not in log:
        return ""
    reading = Reading(log)
    chosen = reading.choose()
    if not chosen or not chosen[1]:
        return ""
    error = chosen[0]
    if error.form not in _TRACEBACKS and not reading.exit:
        return ""
    if error.form is not Form.UNCAUGHT and not reading.exit:
        later = reading.lines[error.line.number + 1 :]
        plain = reading.lines_after(error) if error.form is Form.FROM_ENTRY else later
        if sum(not line.is_chatter for line in plain) > _LINES_AFTER_FINAL:
            return ""
    return head(error.text, _MAX_ERROR_BYTES)


def error_line(log: str) -> str:
    """The error that certainly ended the program, or else the last line that has words."""
    if (cause := read_cause(log)) and cause.is_certain:
        return cause.error
    lines = reversed(log.rsplit("\n", 50))
    return next((line.strip() for line in lines if re.search(r"\w", line)), "")
