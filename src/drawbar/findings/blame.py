"""Weighs one container's error against another's. A wrong cause is worse than none."""

import re

from msgspec import structs

from drawbar.common.text import head
from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import reason_of, with_cause
from drawbar.findings.logs import (
    SECONDARY,
    Cause,
    error_line,
    excerpt,
    fatal_cause,
    final_exception,
    read_cause,
)
from drawbar.model.status import MAX_OUTPUT_BYTES, Failure, Symptom

_ERROR_BYTES = 300
_SOON_SECONDS = (
    120  # an exit this soon after a sidecar's, with no error of its own, follows from it
)
# What a program raises because it was told to stop.
_STOPPED = re.compile(
    r"SignalException|KeyboardInterrupt|SystemExit|SIGTERM|CancelledError"
    r"|(?i:signal:? (15|terminated))"
)
# What a program raises when a mount, proxy or server beside it has gone.
_LOST_SERVICE = re.compile(
    r"\b(OS|IO|EOF|URL|HTTP|Rpc|Operational|FileNotFound|Proxy)Error|Errno|os error \d"
    r"|(?i:connect|time ?out|timed out|broken pipe|no such file|input/output|stale file"
    r"|unavailable|unreachable)"
)


def raised_error(output: str) -> Cause | None:
    """The error that ended a program whose exit code does not show it, or that has none yet."""
    cause = read_cause(output) if final_exception(output) else None
    return cause if cause and not _STOPPED.search(cause.error) else None


def may_follow_from_sidecar(failure: Failure, seconds_after: float) -> bool:
    """Whether a sidecar's death could explain the failure. A `KeyError` is the program's own."""
    reason, cause = reason_of(failure), fatal_cause(failure.exit_code, failure.output)
    if reason in (*SECONDARY, Reason.ProbeFailed):
        return True
    if reason is Reason.OOMKilled:
        return False
    if cause:
        return bool(_LOST_SERVICE.search(f"{cause.error} {cause.caused_by}"))
    return seconds_after < _SOON_SECONDS or bool(_LOST_SERVICE.search(error_line(failure.output)))


def with_error(failure: Failure, cause: Cause, output: str) -> Failure:
    """The failure of a replica that is known only from its output."""
    text = excerpt(output, MAX_OUTPUT_BYTES)
    return structs.replace(failure, reason=cause.reason.name, output=text)


def in_place_of(recorded: Failure, cause: Failure) -> Failure:
    """The record of a failure, revised to name its cause. `Failure.counted` stays as it was."""
    symptom = recorded.symptom or Symptom(
        reason=recorded.reason,
        pod=recorded.pod,
        container=recorded.container,
        exit_code=recorded.exit_code,
        error=head(error_line(recorded.output), _ERROR_BYTES),
    )
    revised = structs.replace(cause, time=recorded.time, attempt=recorded.attempt, symptom=symptom)
    return with_cause(revised)
