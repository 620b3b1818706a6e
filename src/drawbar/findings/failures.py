"""Puts a recorded failure into words."""

import re

from msgspec import structs

from drawbar.common.text import head
from drawbar.findings.catalogue import FROM_MONITOR, Reason
from drawbar.findings.collector import sentence
from drawbar.findings.logs import Cause, error_line, fatal_cause, read_cause
from drawbar.model.code import INSTALL_CONTAINER
from drawbar.model.status import Failure, Symptom

KILLED = 137  # the exit code for SIGKILL
_CANNOT_EXECUTE = 126
_SIGNALS = {134: "SIGABRT", 135: "SIGBUS", 137: "SIGKILL", 139: "SIGSEGV", 143: "SIGTERM"}
_HAPPENED = {
    Reason.Evicted: "was evicted",
    Reason.Preempted: "was preempted",
    Reason.NodeLost: "was lost with its node",
    Reason.PodDeleted: "was deleted",
    Reason.PodRejected: "was rejected by its node",
    Reason.OOMKilled: "ran out of memory and was killed",
    Reason.SidecarOOMKilled: "ran out of memory and was killed",
    Reason.ProbeFailed: "was killed by the kubelet",
    Reason.StorageLimitExceeded: "was evicted for its use of local disk",
    Reason.DeadlineExceeded: "ran past its own activeDeadlineSeconds",
}
_RUNTIME_ERROR = re.compile(
    r".*unable to start container process: (?:error during container init: )?(.*?)(?:: unknown)?"
)
_EMPTY_MESSAGES = ("Eviction API: evicting",)


def explaining_cause(failure: Failure) -> Cause | None:
    """The error in a failure's output, unless something outside the program ended it."""
    is_foreign = reason_of(failure) in (*_HAPPENED, Reason.RequirementsFailed)
    if not (failure.exit_code or failure.symptom) or is_foreign:
        return None
    return fatal_cause(failure.exit_code, failure.output)


def with_cause(failure: Failure) -> Failure:
    """Set the fields that follow from a failure's output."""
    if not (cause := explaining_cause(failure)):
        return structs.replace(failure, error="", rank=None, location="")
    return structs.replace(failure, error=cause.error, rank=cause.rank, location=cause.location)


def exit_reason(
    kubelet_reason: str, exit_code: int, output: str, *, is_init: bool, container: str = ""
) -> Reason:
    """Why a container that ended by itself failed."""
    if kubelet_reason == "OOMKilled":
        return Reason.OOMKilled
    cause = fatal_cause(exit_code, output)
    # A package's build may raise anything, and that says nothing about the job's own program.
    if container == INSTALL_CONTAINER and exit_code < _CANNOT_EXECUTE:
        is_full = cause and cause.reason is Reason.DiskFull
        return Reason.DiskFull if is_full else Reason.RequirementsFailed
    if exit_code == _CANNOT_EXECUTE and cause and cause.reason is Reason.PermissionDenied:
        return Reason.CommandMissing
    is_known = cause and cause.reason is not Reason.ReplicaFailed
    if cause and is_known and not (is_init and cause.is_secondary):  # it has no peers yet
        return cause.reason
    if kubelet_reason == "StartError":
        return Reason.CannotStart
    if exit_code == 127:
        return Reason.CommandMissing
    return Reason.InitContainerFailed if is_init else Reason.ReplicaFailed


def reason_of(failure: Failure) -> Reason:
    return Reason.__members__.get(failure.reason, Reason.ReplicaFailed)


def culprit_of(failure: Failure) -> str:
    """The pod, or its init container or sidecar if that is what failed."""
    if failure.sidecar:
        return f"Sidecar {failure.container} of {failure.pod}"
    is_init = failure.init_container or reason_of(failure) is Reason.InitContainerFailed
    if is_init and not failure.disruption:
        return f"Init container {failure.container} of {failure.pod}"
    return failure.pod


def describe(failure: Failure) -> str:
    """Who failed, what happened, the most useful line of output, and what followed from it."""
    told, seen = _what_happened(failure), failure.symptom
    if not seen or (seen.pod, seen.container) == (failure.pod, failure.container):
        return told
    return f"{told} {_consequence(seen, is_own=seen.pod == failure.pod)}"


def describe_hidden(pod: str, cause: Cause) -> str:
    """An error that the exit code does not show."""
    told = sentence(f"{pod} exited with code 0, but its output ends in an error: {cause.error}")
    return f"{told} {_origin(cause)}".strip()


def _consequence(seen: Symptom, *, is_own: bool) -> str:
    exited = f"exited with code {seen.exit_code}"
    if not is_own:
        return f"{seen.pod} then lost a peer and {exited}."
    return sentence(f"Container {seen.container} then {exited}{seen.error and f': {seen.error}'}")


def _what_happened(failure: Failure) -> str:
    if not failure.pod or reason_of(failure) in FROM_MONITOR:
        return sentence(failure.message)
    reason, who = reason_of(failure), culprit_of(failure)
    if reason in _HAPPENED:
        is_of_node = failure.disruption and failure.node and reason is not Reason.PodDeleted
        where = f" (node {failure.node})" if is_of_node else ""
        said = "" if failure.message in _EMPTY_MESSAGES else sentence(failure.message)
        return f"{who} {_HAPPENED[reason]}{where}. {said}".strip()
    if reason is Reason.RequirementsFailed:  # the installer's last line has the cause
        last = head(failure.output.strip().rpartition("\n")[2], 300)
        return sentence(f"{failure.pod} could not begin to train. {last}")
    if never_ran := _RUNTIME_ERROR.fullmatch(failure.output.strip()):
        return sentence(f"{who} could not start: {never_ran[1]}")
    if failure.exit_code is None and (raised := explaining_cause(failure)):
        return f"{sentence(f'{who} had the first error: {raised.error}')} {_origin(raised)}".strip()
    if failure.exit_code is None:
        return f"{who} failed. {sentence(failure.message)}".strip()
    signal = f" ({_SIGNALS[failure.exit_code]})" if failure.exit_code in _SIGNALS else ""
    text = f"{who} exited with code {failure.exit_code}{signal}"
    if cause := fatal_cause(failure.exit_code, failure.output):
        text = text.removesuffix(signal) if cause.signal else text
        told = f"{sentence(f'{text}: {cause.error}')} {_origin(cause)}"
    elif signal:  # what a killed program printed last is seldom why it was killed
        told = sentence(text)
    elif cause := read_cause(failure.output):
        told = f"{text}. It printed this error, but may have gone on: {sentence(cause.error)}"
    else:
        line = head(error_line(failure.output), 300)
        told = sentence(f"{text}: {line}" if line else text)
    return f"{told.strip()} {sentence(failure.message)}".strip()


def _origin(cause: Cause) -> str:
    """Which process had the error, where in the user's code, and what it followed from."""
    who = ""
    if cause.rank is not None:
        who = f"in rank {cause.rank}"
    elif cause.local_rank is not None:
        who = f"in local rank {cause.local_rank}"
    where = ", ".join(filter(None, [who, cause.location and f"at {cause.location}"]))
    earlier = sentence(f"Before it came: {cause.caused_by}") if cause.caused_by else ""
    return f"{where and f'That was {where}.'} {earlier}".strip()
