"""Chooses between a container's log and its termination message, as the record of why it ended."""

from drawbar.findings.logs import Cause, excerpt, read_cause, wraps_another
from drawbar.model.runs import latest_run
from drawbar.model.status import MAX_OUTPUT_BYTES

_COMPARED_LINES = 3
_COMPARED_CHARACTERS = 200  # of each line's end, as a message may begin in the middle of one


def best_output(log: str, message: str) -> str:
    """An excerpt of the log, or of the message if that says more. Slow for a long log."""
    log, message = latest_run(log), latest_run(message)
    from_log, from_message = excerpt(log, MAX_OUTPUT_BYTES), excerpt(message, MAX_OUTPUT_BYTES)
    if not from_log.strip():
        return from_message
    if not from_message.strip() or is_end_of(log, message):
        return from_log
    # The container wrote the message itself, or its monitor wrote the uncaught exception.
    told, logged = read_cause(from_message), read_cause(from_log)
    if told and told.is_certain:
        return from_log if logged and _says_more(logged, told, from_log) else from_message
    return from_log if logged and logged.is_certain else from_message


def _says_more(logged: Cause, told: Cause, log: str) -> bool:
    """Whether the log has the whole of that error, or the error that it only follows from."""
    if not logged.is_certain or (logged.is_secondary and not told.is_secondary):
        return False
    words = told.error[:_COMPARED_CHARACTERS]
    if told.is_secondary or wraps_another(words) or words in logged.error:
        return True
    is_elsewhere = None not in (logged.rank, told.rank) and logged.rank != told.rank
    return not is_elsewhere and (words in log or told.error.startswith(logged.error))


def is_end_of(log: str, message: str) -> bool:
    """Whether the message is the kubelet's copy of the log's end."""
    pairs = zip(_last_lines(log), _last_lines(message), strict=False)
    return all(logged.endswith(copied) and bool(copied) == bool(logged) for logged, copied in pairs)


def _last_lines(text: str) -> list[str]:
    """The last one first. Only ASCII is compared, as a copy may have had other bytes replaced."""
    lines = text.rstrip().rsplit("\n", _COMPARED_LINES)[: -_COMPARED_LINES - 1 : -1]
    shown = (line.rstrip().rpartition("\r")[2][-_COMPARED_CHARACTERS:] for line in lines)
    return [line.encode("ascii", "ignore").decode() for line in shown]
