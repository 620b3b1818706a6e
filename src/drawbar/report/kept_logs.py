"""The report's rows for the ends of logs that have outlasted their pods."""

from collections.abc import Sequence

from msgspec import Struct

from drawbar.common.text import head
from drawbar.findings.logs import read_cause
from drawbar.model.kept_logs import Tail

_LAST_LINES = 15
_LINE_BYTES = 500


class KeptLogRow(Struct, frozen=True, rename="camel"):
    attempt: int
    pod: str
    container: str
    error: str  # that ended the program, if the log shows one
    last_lines: tuple[str, ...]
    command: str  # that prints all of it

    @property
    def summary(self) -> str:
        return self.error or "".join(self.last_lines[-1:])


def kept_log_row(tail: Tail, lines: Sequence[str], command: str) -> KeptLogRow:
    cause = read_cause("".join(f"{line}\n" for line in lines))
    error = head(cause.error, _LINE_BYTES) if cause and cause.is_certain else ""
    last = [line for line in lines if line.strip()][-_LAST_LINES:]
    shortened = tuple(head(line, _LINE_BYTES) for line in last)
    return KeptLogRow(tail.attempt, tail.pod, tail.container, error, shortened, command)
