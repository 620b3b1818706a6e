"""Which failures may be a node's doing. Only jobs' statuses are read, and never a Node."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import reason_of
from drawbar.model.status import Failure, Status

WINDOW_SECONDS = 24 * 3600
_SEVERAL_JOBS = 2
_MOST_NODES = 20

_MAY_BE_THE_NODE = {
    Reason.GPUFault,
    Reason.GPUUnavailable,
    Reason.NodeLost,
    Reason.PodRejected,
    Reason.CannotStart,
    Reason.DiskFull,
    Reason.NameNotResolved,
    Reason.RankStuck,
    Reason.ReplicaFailed,
}
# What a mistake in a program or its data raises, on any machine.
_MISTAKE = re.compile(
    r"(?:Assertion|Attribute|Index|Key|Name|NotImplemented|Recursion|Syntax|Indentation|Type"
    r"|UnboundLocal|Value|ZeroDivision)Error\b"
)


def may_be_the_node(failure: Failure) -> bool:
    """Not so for a lost peer, a drain, a limit that the job set itself, or a plain mistake."""
    is_possible = bool(failure.node) and reason_of(failure) in _MAY_BE_THE_NODE
    return is_possible and not _MISTAKE.match(failure.error)


def is_hardware_fault(failure: Failure) -> bool:
    return reason_of(failure) is Reason.GPUFault


def symptom(failure: Failure) -> Hashable:
    return failure.reason, failure.exit_code, failure.error


def points_at_its_node(failure: Failure, failures: Iterable[Failure]) -> bool:
    """Whether it may be the node's doing, and the job has not failed like that on another."""
    alike = (
        other
        for other in failures
        if symptom(other) == symptom(failure)
        or (other.pod, other.reason) == (failure.pod, failure.reason)
    )
    is_only_there = all(other.node in ("", failure.node) for other in alike)
    return may_be_the_node(failure) and (is_only_there or is_hardware_fault(failure))


class Suspect(NamedTuple):
    node: str
    jobs: Sequence[str]
    reasons: Sequence[str]


def suspect_nodes(jobs: Iterable[tuple[str, Status]], now: float) -> list[Suspect]:
    """The nodes on which several of these named jobs' failures began lately, the worst first."""
    met: dict[Hashable, set[tuple[str, str, str]]] = defaultdict(set)
    for name, status in jobs:
        for failure in status.failures:
            is_recent = now - failure.time.timestamp() < WINDOW_SECONDS
            if is_recent and points_at_its_node(failure, status.failures):
                key = failure.node if is_hardware_fault(failure) else symptom(failure)
                met[key].add((failure.node, name, failure.reason))
    names: dict[str, set[str]] = defaultdict(set)
    reasons: dict[str, set[str]] = defaultdict(set)
    for cases in met.values():
        # A sweep with one bug fails alike on every node that it gets.
        ((worst, count),) = Counter(node for node, _, _ in cases).most_common(1)
        for node, name, reason in cases if 2 * count > len(cases) else ():
            if node == worst:
                names[node].add(name)
                reasons[node].add(reason)
    found = [Suspect(n, sorted(names[n]), sorted(reasons[n])) for n in names]
    several = (each for each in found if len(each.jobs) >= _SEVERAL_JOBS)
    return sorted(several, key=lambda each: (-len(each.jobs), each.node))[:_MOST_NODES]
