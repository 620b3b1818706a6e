"""Chooses, among the errors in a log, the one that ended the program."""

from functools import lru_cache

from msgspec import Struct

from drawbar.findings.catalogue import Reason
from drawbar.findings.log_signatures import SECONDARY, error_line, final_exception, recognise


class Cause(Struct, frozen=True):
    reason: Reason  # ReplicaFailed for an error of no known kind
    error: str  # one line, such as `KeyError: 'label'`
    rank: int | None = None  # among all of the job's processes
    file: str = ""  # the innermost frame in the user's own code
    line: int | None = None
    function: str = ""
    is_certain: bool = True  # if not, the log shows the error, but not that it ended the program

    @property
    def is_secondary(self) -> bool:
        """Whether the program only lost a peer, or gave up waiting for one."""
        return self.reason in SECONDARY


@lru_cache(maxsize=4096)
def read_cause(text: str) -> Cause | None:
    """The error that ended the program whose log ends in `text`, if the log shows one."""
    if known := recognise(text):
        return Cause(*known)
    if error := final_exception(text):
        return Cause(Reason.ReplicaFailed, error)
    line = error_line(text)
    return Cause(Reason.ReplicaFailed, line, is_certain=False) if "Error" in line else None
