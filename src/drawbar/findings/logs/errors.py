"""One error that a log shows, whether or not it ended the program."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from drawbar.findings.catalogue import Reason
from drawbar.findings.logs.lines import Line

SECONDARY = (Reason.PeerTimeout, Reason.PeerLost)  # what a rank says when another has failed
# Exceptions that say only that a child failed, or that the launcher was told to stop.
_ECHO = re.compile(
    r"[\w.]*(?:ChildFailedError|ProcessExitedException|CalledProcessError|SignalException)"
    r"|RuntimeError: (?:Horovod detected that|mpirun failed with)"
)


class Form(Enum):
    UNCAUGHT = auto()  # a traceback that only the end of a process prints
    FROM_ENTRY = auto()  # a traceback from the program's first frame, and so seldom a caught one
    PARTIAL = auto()  # a traceback from a later frame, as `except` blocks log them
    ASIDE = auto()  # a traceback of another thread or a destructor, which ends no process
    ABORT = auto()  # native code's last message
    LOGGED = auto()  # a line that reads as an error
    EXIT = auto()  # a launcher or a shell says that a process has ended


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    at: int  # the number of the log's line


@dataclass
class Error:
    form: Form
    text: str
    line: Line  # that has the text
    reason: Reason = Reason.ReplicaFailed
    rank: int | None = None
    local_rank: int | None = None
    entry: Frame | None = None  # the outermost frame
    place: Frame | None = None  # the innermost frame in the user's own code
    caused_by: str = ""
    code: int | None = None
    signal: int | None = None
    is_verdict: bool = False  # a launcher names this process as the first that failed
    evidence: set[int] = field(default_factory=set)  # the lines from which all this follows
    extent: list[int] = field(default_factory=list)  # all of its lines

    @property
    def is_secondary(self) -> bool:
        return self.reason in SECONDARY

    @property
    def is_echo(self) -> bool:
        return bool(_ECHO.match(self.text))

    @property
    def is_known(self) -> bool:
        return self.reason is not Reason.ReplicaFailed


def error_at(line: Line, form: Form, text: str, reason: Reason = Reason.ReplicaFailed) -> Error:
    return Error(
        form,
        text.strip(),
        line,
        reason,
        line.rank,
        line.local_rank,
        evidence={line.number},
        extent=[line.number],
    )
