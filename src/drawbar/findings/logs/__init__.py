"""Reads a container's log for the error that ended its program.

`lines` tells processes apart. `tracebacks`, `messages` and `exits` find errors by their form, and
`signatures` by their words. `reading` chooses among them.
"""

from drawbar.findings.logs.cause import Cause, error_line, fatal_cause, final_exception, read_cause
from drawbar.findings.logs.errors import SECONDARY
from drawbar.findings.logs.excerpts import excerpt
from drawbar.findings.logs.signatures import unresolved_name
from drawbar.findings.logs.tracebacks import wraps_another

__all__ = [
    "SECONDARY",
    "Cause",
    "error_line",
    "excerpt",
    "fatal_cause",
    "final_exception",
    "read_cause",
    "unresolved_name",
    "wraps_another",
]
