"""The start gate: an init container that holds a pod until those that it dials are ready.

A name that is looked up too early stays unknown to cluster DNS for 30 s, and some frameworks crash
on it. So the gate uses no network: it waits for a file that mirrors an annotation of its pod.
"""

from drawbar.jobs import labels as keys
from drawbar.jobs.kind import Manifest
from drawbar.jobs.model import Replica, Role
from drawbar.jobs.pods import Pod
from drawbar.plan.actions import Event, OpenGate
from drawbar.plan.children import lacks_service
from drawbar.plan.draft import Draft

LIMIT_MINUTES = 30  # then the pod starts anyway, so that none depends on the operator for ever
_MOUNT = "/drawbar"
_NO_SLEEP = 127

# `n` counts fifths of a second. Without the trap, the first process ignores SIGTERM.
_SCRIPT = (
    "trap 'exit 143' TERM INT; n=0; "
    f'until [ -s {_MOUNT}/go ] || [ "$n" -ge {LIMIT_MINUTES * 300} ]; do '
    "if sleep 0.2 2>/dev/null; then n=$((n+1)); "
    f"else sleep 1 || exit {_NO_SLEEP}; n=$((n+5)); fi; done"
)
VOLUME = {
    "name": keys.GATE_CONTAINER,
    "downwardAPI": {
        "items": [{"path": "go", "fieldRef": {"fieldPath": f"metadata.annotations['{keys.GATE}']"}}]
    },
}


def container(role: Role) -> Manifest:
    return {
        "name": keys.GATE_CONTAINER,
        **role.like_trainer,
        # Kubernetes would take `$(` for a variable, and turns `$$` into `$`.
        "command": ["sh", "-c", _SCRIPT.replace("$(", "$$(")],
        "volumeMounts": [{"name": keys.GATE_CONTAINER, "mountPath": _MOUNT, "readOnly": True}],
    }


def awaited(draft: Draft) -> list[Replica]:
    """The replicas that keep the gate shut; none once enough of them are ready or have ended."""
    first, needed = draft.rules.first, draft.rules.first_needed
    unready = [replica for replica in first if not is_ready(draft, replica)]
    return unready if len(first) - len(unready) < (needed or len(first)) else []


def is_open(draft: Draft) -> bool:
    return not awaited(draft) and not any(lacks_service(draft, r) for r in draft.current)


def lead_address(draft: Draft) -> str:
    """DNS keeps a replaced lead's old address for 30 s, so later attempts dial its IP."""
    lead = draft.rules.lead
    standing = draft.current.get(lead)
    address = standing.pod.status.pod_ip if standing and standing.is_running else ""
    # An IPv6 address would need brackets in some variables and not in others.
    return address if "." in address else draft.framework.host_name(draft.job, lead)


def dials_lead_by_ip(draft: Draft) -> bool:
    """Safe only where a new lead means new pods all round."""
    rules = draft.rules
    return (
        draft.attempt > 0
        and draft.site.loopback is None
        and list(rules.first) == [rules.lead]
        and (draft.restarts_as_group or rules.keystone == rules.lead)
    )


def open_gates(draft: Draft) -> None:
    gated = [s.pod for s in draft.current.values() if s.pod.is_gated and not s.pod.has_ended]
    if not gated:
        return
    annotations = {keys.GATE: "open"}
    if dials_lead_by_ip(draft):
        annotations[keys.LEAD_ADDRESS] = lead_address(draft)
    draft.first_step += [
        OpenGate(pod.name, pod.metadata.uid, annotations) for pod in gated if not pod.is_terminating
    ]


def drop_broken_gates(draft: Draft) -> None:
    """An image with no `sh` or `sleep` does without the gate, at no cost in retries."""
    broken = [r for r, standing in draft.current.items() if _has_broken_gate(standing.pod)]
    for role in sorted({replica.role for replica in broken} - set(draft.memory.ungated)):
        draft.remember(ungated=(*draft.memory.ungated, role))
        message = f"The {role} image cannot run sh and sleep, so its pods start without waiting."
        draft.events.append(Event("StartGateDropped", message))
    for replica in broken:
        draft.replace(replica)


def owed_a_pod(draft: Draft) -> list[Replica]:
    """Workers that lost their pod with its gate. They run even if the lead has ended meanwhile."""
    roles = (draft.rules.awaited - set(draft.rules.minimum)) & set(draft.memory.ungated)
    return [
        replica
        for replica in draft.job.members(*sorted(roles))
        if replica not in draft.current and not draft.ledger.is_over(replica)
    ]


def is_ready(draft: Draft, replica: Replica) -> bool:
    if draft.ledger.is_over(replica):
        return True
    standing = draft.current.get(replica)
    return bool(standing and standing.is_running and standing.pod.condition("Ready"))


def _has_broken_gate(pod: Pod) -> bool:
    gate = pod.container(keys.GATE_CONTAINER) if pod.spec.init_containers else None
    ended = gate.last_exit if gate else None
    return bool(ended and (ended.reason == "StartError" or ended.exit_code == _NO_SLEEP))
