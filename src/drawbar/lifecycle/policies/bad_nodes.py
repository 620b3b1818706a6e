"""Keeps a job's new pods off the nodes on which its failures begin.

The scheduler tends to put a pod back where it was, so a bug in one rank also looks like a bad node.
Moving the pod tells the two apart: if the failure follows it, the node is cleared for good.
"""

from collections.abc import Iterable

from msgspec import structs

from drawbar.findings.catalogue import Reason
from drawbar.findings.failures import reason_of
from drawbar.findings.logs import SECONDARY
from drawbar.findings.nodes import is_hardware_fault, may_be_the_node, points_at_its_node
from drawbar.lifecycle.actions import Event
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model.kind import Manifest
from drawbar.model.pod import Pod
from drawbar.model.status import BadNode, Failure

REPEATS = 3  # failures in a row on one node
MAX_BAD_NODES = 8
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_TOPOLOGY_GATE = "kueue.x-k8s.io/topology"


def must_leave(snapshot: Snapshot, plan: PlanView, pods: Iterable[Pod]) -> list[Pod]:
    """Those that a restart must replace, and not start again where they are.

    One that was made to avoid its node and came back has nowhere else to go. It is replaced only
    after another GPU fault, as its successor may get other GPUs.
    """
    since = {each.node: each.time for each in _judged(snapshot, plan) if not each.cleared}
    since |= {f.node: f.time for f in plan.status.failures[-1:] if since and is_hardware_fault(f)}
    return [
        pod
        for pod in pods
        if (time := since.get(pod.spec.node_name))
        and (pod.metadata.creation_timestamp or time) <= time
    ]


def remember(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """`status.failures` is short, and a bad node outlasts it."""
    before = {each.node for each in plan.memory.bad_nodes if not each.cleared}
    plan.set_memory(bad_nodes=_judged(snapshot, plan))
    for each in () if plan.status.is_finished else plan.memory.bad_nodes:
        if not (each.cleared or each.node in before or each.reason == Reason.GPUFault.name):
            message = (
                f"{REPEATS} failures in a row began on {each.node}. New pods prefer other nodes, "
                "to tell a fault of the node from one of the program."
            )
            plan.events.append(Event("TryingOtherNodes", message))


def explain(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Name a node at once for a GPU fault, and otherwise only when the pod runs elsewhere."""
    avoided = [each for each in plan.memory.bad_nodes if not each.cleared]
    faulty = [each.node for each in avoided if each.reason == Reason.GPUFault.name]
    left = [e.node for e in avoided if e.node not in faulty and _has_left(snapshot, plan, e)]
    told = [f"A GPU failed on {', '.join(faulty)}."] if faulty else []
    if left:
        nodes = ", and on ".join(left)
        told.append(f"{REPEATS} failures in a row began on {nodes}, and have not followed the pod.")
    if not told:
        return
    plan.findings.add(Reason.NodeAvoided, " ".join([*told, _what_is_done(snapshot)]))
    named = {*faulty, *left}
    if there := [s.pod.name for s in plan.current.values() if s.pod.spec.node_name in named]:
        plan.findings.add(Reason.NodeAvoided, "The job still has pods there", there)


def _has_left(snapshot: Snapshot, plan: PlanView, bad: BadNode) -> bool:
    replica = snapshot.replicas.get(bad.pod)
    state = plan.current.get(replica) if replica else None
    return bool(state and state.is_running and state.pod.spec.node_name != bad.node)


def with_preference(spec: Manifest, plan: PlanView) -> Manifest:
    """Add a preference for other nodes, which cannot make a pod unschedulable, to a pod's spec."""
    nodes = [each.node for each in plan.memory.bad_nodes if not each.cleared]
    if not nodes:
        return spec
    # By name, as a node's hostname label may differ from it. A field takes only one value.
    fields = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    affinity = spec.get("affinity") or {}
    own = affinity.get("nodeAffinity") or {}
    terms = [*(own.get(_PREFERRED) or ()), {"weight": 100, "preference": {"matchFields": fields}}]
    return {**spec, "affinity": {**affinity, "nodeAffinity": {**own, _PREFERRED: terms}}}


def _what_is_done(snapshot: Snapshot) -> str:
    specs = [role.pod_spec for role in snapshot.job.roles]
    gates = (gate.get("name") for spec in specs for gate in spec.get("schedulingGates") or ())
    if _TOPOLOGY_GATE in gates:
        return "New pods prefer other nodes, but only among those that Kueue has assigned to them."
    if any(spec.get("nodeName") for spec in specs):
        return "New pods prefer other nodes, unless their template has a nodeName."
    return "New pods prefer other nodes."


def _judged(snapshot: Snapshot, plan: PlanView) -> tuple[BadNode, ...]:
    known, failures = plan.memory.bad_nodes, plan.status.failures
    if snapshot.site.loopback or snapshot.job.status.is_finished or not failures:
        return known
    begun = [f for f in failures if may_be_the_node(f) or _is_the_programs(f)]
    for position, failure in enumerate(begun, 1):
        if known and failure.time < known[-1].time:
            continue  # it was judged before, and its node may have made room for others since
        known = tuple(_cleared_if_it_followed(each, failure) for each in known)
        row = begun[max(position - REPEATS, 0) : position]
        repeats = sum(f.node == failure.node and points_at_its_node(f, failures) for f in row)
        if failure.node and (is_hardware_fault(failure) or repeats == REPEATS):
            known = _with_node(known, failure)
    return known


def _is_the_programs(failure: Failure) -> bool:
    return bool(failure.node) and not (failure.disruption or reason_of(failure) in SECONDARY)


def _cleared_if_it_followed(bad: BadNode, failure: Failure) -> BadNode:
    is_same = (failure.pod, failure.reason) == (bad.pod, bad.reason)
    has_followed = is_same and failure.node != bad.node and not is_hardware_fault(failure)
    return structs.replace(bad, cleared=True) if has_followed else bad


def _with_node(known: tuple[BadNode, ...], failure: Failure) -> tuple[BadNode, ...]:
    for each in known:
        if is_hardware_fault(failure):
            is_settled = (each.node, each.reason) == (failure.node, failure.reason)
        elif each.cleared:
            is_settled = (each.pod, each.reason) == (failure.pod, failure.reason)
        else:
            is_settled = each.node == failure.node
        if is_settled:
            return known
    others = (each for each in known if each.node != failure.node)
    new = BadNode(failure.node, failure.time, failure.reason, failure.pod)
    return (*others, new)[-MAX_BAD_NODES:]
