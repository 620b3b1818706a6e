"""Finds the nodes on which several jobs' failures began."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from drawbar.apis.registry import api_of
from drawbar.checks.results import Unknown, unchecked, verdict
from drawbar.common.diagnostics import Diagnostic
from drawbar.common.text import listed
from drawbar.findings.nodes import suspect_nodes
from drawbar.model.kind import Kind, Manifest
from drawbar.model.status import Status


class NodeFacts(Struct, frozen=True):
    now: float
    failed_jobs: Sequence[tuple[str, Status]]  # by namespace and name
    unknown: Unknown | None = None  # why other namespaces may have more


def read_failed_job(kind: Kind, manifest: Manifest) -> tuple[str, Status] | None:
    failures = api_of(kind).read_status(manifest.get("status")).failures
    name = "{namespace}/{name}".format_map(manifest["metadata"])
    return (name, Status(failures=failures)) if failures else None


def judge_nodes(facts: NodeFacts) -> Iterator[Diagnostic]:
    suspects = suspect_nodes(facts.failed_jobs, facts.now)
    for node, jobs, reasons in suspects:
        message = (
            f"in the last day, failures of {len(jobs)} jobs began on node {node} "
            f"({', '.join(reasons)}): {listed(jobs)}"
        )
        remedy = f"unless they share a bug, run `kubectl cordon {node}` and check the node"
        yield verdict("nodes", "warning", message, remedy)
    if suspects:
        return
    if facts.unknown:
        yield unchecked("nodes", "the nodes on which jobs fail", facts.unknown)
    else:
        yield verdict("nodes", "ok", "no node stands out in the last day's failures")
