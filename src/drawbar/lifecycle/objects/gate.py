"""The start gate: an init container that holds a pod until the replicas that it needs are ready.

A name that is looked up too early stays unknown to cluster DNS for 30 s, and some frameworks crash
on it. So the gate uses no network: it waits for a file that mirrors an annotation of its pod.

After a restart, a second annotation gives the lead's address to the training container's variables.
The kubelet's sync of a pod takes a copy of it, then reads the containers' states, then has the file
refreshed from the newest copy. So the sync that finds the gate gone may hold a copy from before the
file changed. A second change of the file rules that out: the sync that asked for it began with the
gate still running, and every later one takes its copy after the first change.
"""

import re

from drawbar.lifecycle.actions import Event, OpenGate
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.objects.children import lacks_service
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model import labels as keys
from drawbar.model.job import Replica, Role
from drawbar.model.kind import Manifest
from drawbar.model.pod import Pod

LIMIT_MINUTES = 30  # then the pod starts anyway, so that none depends on the operator for ever
_DNS_SECONDS = 30  # after this the lead's name is as good as its address
_MOUNT = "/drawbar"
_NO_SLEEP = 127
_FIELD = {"fieldPath": f"metadata.annotations['{keys.GATE}']"}
_VARIABLE = "DRAWBAR_GATE"
_NUMBERED = re.compile(r"open ([0-9]) at ([0-9]{1,12}\.[0-9])")
# Between changes of the annotation. Two that come close together can reach the file as one.
_PAUSES = (0.5, 1, 2, 4, 8)

# `n` counts fifths of a second. Without the trap, the first process ignores SIGTERM.
_START = "trap 'exit 143' TERM INT; n=0; "
_SLEEP = (
    f"if sleep 0.2 2>/dev/null; then n=$((n+1)); else sleep 1 || exit {_NO_SLEEP}; n=$((n+5)); fi"
)
_UNTIL_SET = (
    f'{_START}until [ -s {_MOUNT}/go ] || [ "$n" -ge {LIMIT_MINUTES * 300} ]; do {_SLEEP}; done'
)
# If the gate's own variable is set, the kubelet's copy was new enough when it started the gate.
_UNTIL_CHANGED_TWICE = (
    f'case "${_VARIABLE}" in "open "*) exit 0;; esac; {_START}first=; last={LIMIT_MINUTES * 300}; '
    f'while [ "$n" -lt "$last" ]; do seen=; read -r seen < {_MOUNT}/go; if [ -n "$seen" ]; then '
    f'if [ -z "$first" ]; then first=$seen; last=$((n+{_DNS_SECONDS * 5})); '
    f'elif [ "$seen" != "$first" ]; then exit 0; fi; fi; {_SLEEP}; done'
)
_FILE = {"path": "go", "fieldRef": _FIELD}
VOLUME = {"name": keys.GATE_CONTAINER, "downwardAPI": {"items": [_FILE]}}


def container(snapshot: Snapshot, plan: PlanView, role: Role) -> Manifest:
    script, env = _UNTIL_SET, {}
    if uses_lead_ip(snapshot, plan):
        script = _UNTIL_CHANGED_TWICE
        env = {"env": [{"name": _VARIABLE, "valueFrom": {"fieldRef": _FIELD}}]}
    return {
        "name": keys.GATE_CONTAINER,
        **role.like_trainer,
        # Kubernetes would take `$(` for a variable, and turns `$$` into `$`.
        "command": ["sh", "-c", script.replace("$(", "$$(")],
        **env,
        "volumeMounts": [{"name": keys.GATE_CONTAINER, "mountPath": _MOUNT, "readOnly": True}],
    }


def awaited(snapshot: Snapshot, plan: PlanView) -> list[Replica]:
    """The replicas that keep the gate shut; none once enough of them are ready or have ended."""
    first, needed = snapshot.policy.gate_awaits, snapshot.policy.gate_quorum
    unready = [replica for replica in first if not is_ready(plan, replica)]
    return unready if len(first) - len(unready) < (needed or len(first)) else []


def is_open(snapshot: Snapshot, plan: PlanView) -> bool:
    return not awaited(snapshot, plan) and not any(lacks_service(snapshot, r) for r in plan.current)


def lead_address(snapshot: Snapshot, plan: PlanView) -> str:
    """The lead's IP, or else its name. DNS keeps a replaced lead's old address for 30 s."""
    lead = snapshot.policy.lead
    state = plan.current.get(lead)
    address = state.pod.status.pod_ip if state and state.is_running else ""
    # An IPv6 address would need brackets in some variables and not in others.
    return address if "." in address else snapshot.job.host_name(lead)


def uses_lead_ip(snapshot: Snapshot, plan: PlanView) -> bool:
    return plan.attempt > 0 and may_use_lead_ip(snapshot)


def may_use_lead_ip(snapshot: Snapshot) -> bool:
    """It is safe only if a new lead means that every program starts again."""
    policy = snapshot.policy
    return (
        snapshot.site.loopback is None
        and list(policy.gate_awaits) == [policy.lead]
        and (snapshot.restarts_as_group or policy.lead_restarts_group)
    )


def open_gates(snapshot: Snapshot, plan: PlanBuilder) -> None:
    opening = _opening(snapshot, plan) if plan.current else {}  # an edit may have left no role
    for state in plan.current.values():
        pod = state.pod
        if pod.has_ended or pod.is_terminating:
            continue
        if annotations := opening if pod.is_gated else _next_change(plan, pod, snapshot.now):
            plan.prepare.append(OpenGate(pod.name, pod.metadata.uid, annotations))


def _opening(snapshot: Snapshot, plan: PlanView) -> dict[str, str]:
    if not uses_lead_ip(snapshot, plan):
        return {keys.GATE: "open"}
    lead, address = plan.current.get(snapshot.policy.lead), lead_address(snapshot, plan)
    # With only the name to give, no second change follows, so the gate waits until DNS is fresh.
    by_name = lead and lead.is_running and address != lead.pod.status.pod_ip
    value = "open" if by_name else _numbered(1, snapshot.now)
    return {keys.GATE: value, keys.LEAD_ADDRESS: address}


def _next_change(plan: PlanBuilder, pod: Pod, now: float) -> dict[str, str]:
    """The next annotation for a gate that was given the lead's address and still runs."""
    last = _NUMBERED.fullmatch(pod.metadata.annotations.gate)
    gate = pod.container(keys.GATE_CONTAINER) if last else None
    if not (last and gate and gate.state.running and 0 < int(last[1]) <= len(_PAUSES)):
        return {}
    is_early = plan.wait_until(float(last[2]) + _PAUSES[int(last[1]) - 1])
    return {} if is_early else {keys.GATE: _numbered(int(last[1]) + 1, now)}


def _numbered(number: int, now: float) -> str:
    return f"open {number} at {now:.1f}"


def drop_broken_gates(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Replace pods whose image has no `sh` or `sleep` with ungated ones, at no cost in retries."""
    broken = [r for r, state in plan.states() if _has_broken_gate(state.pod)]
    for role in sorted({replica.role for replica in broken}):
        drop(plan, role, f"The {role} image cannot run sh and sleep")
    for replica in broken:
        plan.replace(replica)


def drop(plan: PlanBuilder, role: str, cause: str) -> None:
    """Make the role's pods without a gate from now on."""
    if role not in plan.memory.ungated:
        plan.set_memory(ungated=(*plan.memory.ungated, role))
        message = f"{cause}, so its pods start without waiting."
        plan.events.append(Event("StartGateDropped", message))


def awaiting_ungated_pod(snapshot: Snapshot, plan: PlanView) -> list[Replica]:
    """Workers that lost their pod with its gate. They run even if the lead has ended meanwhile."""
    roles = set(snapshot.policy.must_finish) & set(plan.memory.ungated)
    workers = snapshot.job.members(*sorted(roles))
    return [r for r in workers if r not in plan.current and not plan.record.is_over(r)]


def is_ready(plan: PlanView, replica: Replica) -> bool:
    if plan.record.is_over(replica):
        return True
    state = plan.current.get(replica)
    return bool(state and state.is_running and state.pod.condition("Ready"))


def _has_broken_gate(pod: Pod) -> bool:
    gate = pod.container(keys.GATE_CONTAINER) if pod.spec.init_containers else None
    ended = gate.last_exit if gate else None
    return bool(ended and (ended.reason == "StartError" or ended.exit_code == _NO_SLEEP))
