"""Reads a container's log for the error that ended its program."""

from drawbar.findings.log_signatures import SECONDARY, error_line, final_exception
from drawbar.findings.logs.cause import Cause, read_cause
from drawbar.findings.logs.excerpts import excerpt

__all__ = ["SECONDARY", "Cause", "error_line", "excerpt", "final_exception", "read_cause"]
