"""Decides which pods get the monitor, and creates the ConfigMap in which it travels.

Nothing here may hold a job up: where the monitor cannot be had, the pods are made without it.
"""

import re
from collections.abc import Sequence

from drawbar.frameworks.base import Peers
from drawbar.lifecycle.actions import Create
from drawbar.lifecycle.builder import PlanBuilder, PlanView
from drawbar.lifecycle.objects.children import child_metadata
from drawbar.lifecycle.objects.gate import may_use_lead_ip
from drawbar.lifecycle.objects.log_dir import log_folder
from drawbar.lifecycle.objects.monitor_command import InPlace, Link, volume, wrap
from drawbar.lifecycle.objects.monitor_ports import control_ports, star_port
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model import labels as keys
from drawbar.model.env_sources import CONFIG_MAP
from drawbar.model.job import Replica
from drawbar.model.kind import Manifest
from drawbar.model.monitor_link import config_map_of, control_port, key_of, member_name
from drawbar.model.pod import Pod
from drawbar.model.runs import HOLD_SECONDS

_MAX_FAULT_LENGTH = 300
_QUOTA_NAMES = ("configmaps", "count/configmaps")
_OUR_ADDITIONS = re.compile("drawbar.monitor|configmap", re.IGNORECASE)
# As containerd and CRI-O say it.
_NO_SHELL = re.compile(r'exec: \\?"(?:ba)?sh\\?"|executable file `(?:ba)?sh` not found')


class Delivery:
    """The monitor for the pods that one pass creates. This adds the ConfigMap that they need."""

    def __init__(self, snapshot: Snapshot, plan: PlanBuilder, replicas: Sequence[Replica]) -> None:
        self._snapshot = snapshot
        self._roles = _roles(snapshot, plan) if replicas and _may_join(snapshot, plan) else []
        self._fault = ""
        if any(replica.role in self._roles for replica in replicas):
            self._fault = _refused_pod(snapshot) or _provide_config_map(snapshot, plan)
            self._ports = control_ports(snapshot)
            self._in_place = {role: _in_place(snapshot, plan, role) for role in self._roles}

    def add_to(self, pod: Manifest, replica: Replica) -> Manifest:
        if replica.role not in self._roles:
            return pod
        if self._fault:
            return _annotated(pod, keys.MONITOR_FAULT, self._fault[:_MAX_FAULT_LENGTH])
        snapshot, spec = self._snapshot, pod["spec"]
        link, trainer = self._link(pod, replica), snapshot.roles[replica.role].container
        containers = [wrap(c, link) if c["name"] == trainer else c for c in spec["containers"]]
        volumes = [*(spec.get("volumes") or ()), volume(config_map_of(snapshot.job))]
        pod = {**pod, "spec": {**spec, "containers": containers, "volumes": volumes}}
        if link.in_place and link.in_place.hold_seconds:
            pod = _annotated(pod, keys.IN_PLACE, "true")
        return _annotated(pod, keys.MONITOR_PORT, str(link.control_port))

    def _link(self, pod: Manifest, replica: Replica) -> Link:
        snapshot = self._snapshot
        job, lead = snapshot.job, snapshot.policy.lead
        peers = Peers(job, snapshot.site)
        has_address = keys.LEAD_ADDRESS in pod["metadata"].get("annotations", {})
        return Link(
            key=key_of(job),
            replica=member_name(replica),
            lead=member_name(lead),
            replicas={role.lower(): job.count(role) for role in self._roles},
            lead_host=f"$({keys.LEAD_VARIABLE})" if has_address else peers.name(lead),
            star_port=star_port(snapshot),
            control_port=self._ports(replica),
            training_port=peers.port(lead) if snapshot.policy.lead_ignores_strangers else None,
            in_place=self._in_place[replica.role],
            log_folder=log_folder(job, snapshot.roles[replica.role], snapshot.settings),
        )


def _in_place(snapshot: Snapshot, plan: PlanView, role: str) -> InPlace | None:
    if snapshot.restart != "in-place":
        return None
    job, stand_in = snapshot.job, "<lead>"
    peers = Peers(job, snapshot.site, {snapshot.policy.lead: stand_in})
    variables = snapshot.framework.variables(job, Replica(role, 0), peers)
    names = [v.name for v in variables if stand_in in str(v.value) and may_use_lead_ip(snapshot)]
    # A held exit would be reported after that of a peer which has no monitor to hold it.
    group = {each.name for each in job.roles if snapshot.policy.of(each.name).in_group}
    trainers = {name for name in group if snapshot.policy.of(name).trains}
    hold = HOLD_SECONDS if role in group and trainers <= set(_roles(snapshot, plan)) else 0
    return InPlace(plan.generation, snapshot.roles[role].grace_seconds, names, hold)


def _annotated(pod: Manifest, key: str, value: str) -> Manifest:
    metadata = pod["metadata"]
    annotations = {**metadata.get("annotations", {}), key: value}
    return {**pod, "metadata": {**metadata, "annotations": annotations}}


def _roles(snapshot: Snapshot, plan: PlanView) -> list[str]:
    return [role for role in snapshot.monitored_roles if role not in plan.memory.unmonitored]


def _may_join(snapshot: Snapshot, plan: PlanView) -> bool:
    """Whether all of the attempt's pods that could have the monitor do. A part would mislead."""
    roles = _roles(snapshot, plan)
    pods = (state.pod for replica, state in plan.current.items() if replica.role in roles)
    return bool(roles) and all(map(control_port, pods))


def _refused_pod(snapshot: Snapshot) -> str:
    """Why a pod was refused, if the answer names something that the monitor adds to it."""
    for refusal in snapshot.observed.refusals:
        is_of_pod = (refusal.verb, refusal.kind) == ("create", "Pod")
        if is_of_pod and _OUR_ADDITIONS.search(refusal.message):
            return f"the API server refused a pod with it: {refusal.message}"
    return ""


def _provide_config_map(snapshot: Snapshot, plan: PlanBuilder) -> str:
    """Create it ahead of the pods, if it is missing. Returns why that cannot be done, if so."""
    job, observed = snapshot.job, snapshot.observed
    name = config_map_of(job)
    if observed.child(CONFIG_MAP, name):
        return ""
    for refusal in observed.refusals:
        if (refusal.verb, refusal.kind, refusal.name) == ("create", CONFIG_MAP, name):
            return f"the API server refused its ConfigMap: {refusal.message}"
    # Users' own ConfigMaps, and those that other jobs cannot run without, must still fit.
    for quota_name, quota in observed.quotas.items():
        limits, free = quota.limits(), quota.free()
        if any(free[each] - 1 < limits[each] / 2 for each in _QUOTA_NAMES if each in limits):
            return f"its ConfigMap would leave under half of the quota {quota_name} free"
    manifest = {
        "apiVersion": "v1",
        "kind": CONFIG_MAP,
        "metadata": child_metadata(job, name, job.pod_labels),
        "immutable": True,  # so kubelets need not watch it, and all pods run one version
        **snapshot.site.monitor_files,
    }
    plan.prepare.append(Create(manifest))
    return ""


def drop_without_shell(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Replace pods whose image has no shell with unmonitored ones, at no cost in retries."""
    for replica, state in list(plan.states()):
        if _lacks_shell(state.pod, snapshot.roles[replica.role].container):
            image = snapshot.roles[replica.role].trainer.get("image")
            alike = (r.name for r in snapshot.job.roles if r.trainer.get("image") == image)
            plan.set_memory(unmonitored=tuple(sorted({*plan.memory.unmonitored, *alike})))
            plan.replace(replica)


def _lacks_shell(pod: Pod, container: str) -> bool:
    trainer = pod.container(container) if pod.metadata.annotations.monitor_port else None
    if trainer is None or trainer.state.running:
        return False
    ended, waiting = trainer.last_exit, trainer.state.waiting
    if ended and ended.reason == "StartError":
        return bool(_NO_SHELL.search(ended.message))
    return bool(waiting and _NO_SHELL.search(waiting.message))
