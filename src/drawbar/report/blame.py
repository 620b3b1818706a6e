"""Weighs the logs that a command has read against the failure that the status names.

The operator reads few logs of a large job, for a short time, and none if it lacks the right.
"""

from collections.abc import Iterable, Mapping

from msgspec import structs

from drawbar.findings.blame import in_place_of, raised_error, with_error
from drawbar.findings.collector import new_finding
from drawbar.findings.failures import describe, reason_of
from drawbar.findings.logs import SECONDARY
from drawbar.model.job import Job
from drawbar.model.pod import Pod
from drawbar.model.status import FAILED, Failure
from drawbar.report.replicas import LastOutput, logged_container


def with_true_cause(job: Job, pods: Iterable[Pod], output: Mapping[str, LastOutput]) -> Job:
    """The job, with a replica's own error in place of the lost peer that ended it."""
    status = job.status
    if not (status.holds(FAILED) and status.failures):
        return job
    *earlier, lost = status.failures
    if reason_of(lost) not in SECONDARY:
        return job
    label = str(status.generation_of(lost.attempt))
    of_attempt = (pod for pod in pods if pod.metadata.labels.attempt in (None, label))
    peers = [pod for pod in of_attempt if pod.name != lost.pod and pod.name in output]
    peers.sort(key=lambda pod: output[pod.name].time or 0)
    errors = (_own_error(job, pod, output[pod.name].text, lost) for pod in peers)
    if not (first := next(filter(None, errors), None)):
        return job
    revised = in_place_of(lost, first)
    finding = new_finding(reason_of(revised), describe(revised), [revised.pod], lost.time)
    others = (each for each in status.findings if each.reason not in (lost.reason, revised.reason))
    status = structs.replace(status, failures=(*earlier, revised), findings=(finding, *others))
    return structs.replace(job, status=status)


def _own_error(job: Job, pod: Pod, log: str, lost: Failure) -> Failure | None:
    cause, container = raised_error(log), logged_container(job, pod)
    if not (cause and container) or cause.is_secondary:
        return None
    node = pod.spec.node_name
    failure = Failure(lost.time, "", pod=pod.name, node=node, container=container.name)
    return with_error(failure, cause, log)
