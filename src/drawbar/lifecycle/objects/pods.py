"""Builds pods from a role's template. Fields that Drawbar does not own pass through untouched."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from drawbar.frameworks.base import Peers, Variable
from drawbar.lifecycle.builder import PlanView
from drawbar.lifecycle.objects import gang, gate
from drawbar.lifecycle.objects.children import child_metadata
from drawbar.lifecycle.policies.bad_nodes import with_preference
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.lifecycle.state.templates import template_digest
from drawbar.model import labels as keys
from drawbar.model.env_sources import CONFIG_MAP, named_variables, supplied
from drawbar.model.job import Replica, Role
from drawbar.model.kind import Manifest


class PodMaker:
    """Makes the pods of one role. What they share is worked out once."""

    def __init__(self, snapshot: Snapshot, plan: PlanView, role: Role, *, gated: bool) -> None:
        self._snapshot, self._plan, self._role = snapshot, plan, role
        template = snapshot.framework.template(snapshot.job, role, snapshot.site)
        mesh = snapshot.meshes[role.name]
        gang_labels, gang_annotations = gang.marks(snapshot, role)
        self._labels = {**mesh.labels, **gang_labels, keys.ATTEMPT: str(plan.generation)}
        self._annotations = {**mesh.annotations, **gang_annotations}
        self._annotations[keys.TEMPLATE] = template_digest(snapshot, role)
        self._finalizers = template.get("metadata", {}).get("finalizers")
        # A template copied from a live pod must not bring that pod's marks along.
        for key in (keys.JOB_ROLE, keys.REPLACEMENT):
            self._labels.pop(key, None)
        self._annotations.pop(keys.GATE, None)
        self._spec = with_preference(self._shared_spec(template["spec"]), plan)
        self._masters = set(snapshot.policy.masters)
        policy = snapshot.policy.of(role.name)
        self._first = set(snapshot.policy.gate_awaits if policy.waits_at_gate else ())
        self._addresses = {
            replica: address
            for replica in snapshot.job.members(*policy.starts_after)
            if snapshot.failure_restarts_all(replica)
            and replica in plan.current
            and (address := plan.current[replica].pod.status.pod_ip)
        }
        may_gate = snapshot.settings.start_gate and role.name not in plan.memory.ungated
        self._has_gate = gated and may_gate

    def make(self, replica: Replica) -> Manifest:
        snapshot, plan = self._snapshot, self._plan
        waits = bool(self._first) and replica not in self._first
        labels = {**self._labels, **snapshot.job.replica_labels(replica)}
        if replica in self._masters:
            labels[keys.JOB_ROLE] = "master"
        if replacement := plan.record.replaced.get(replica):
            labels[keys.REPLACEMENT] = str(replacement)
        metadata = child_metadata(snapshot.job, snapshot.names[replica], labels)
        annotations, aliases = self._annotations, {}
        variables = [Variable("DRAWBAR_ATTEMPT", plan.attempt)]
        variables.append(Variable("DRAWBAR_JOB_NAME", snapshot.job.name))
        if waits and gate.uses_lead_ip(snapshot, plan):
            # It holds the lead's name until the gate opens, in case that never happens.
            annotations = {**annotations, keys.LEAD_ADDRESS: gate.lead_address(snapshot, plan)}
            aliases = {snapshot.policy.lead: f"$({keys.LEAD_VARIABLE})"}
            path = f"metadata.annotations['{keys.LEAD_ADDRESS}']"
            variables.append(Variable(keys.LEAD_VARIABLE, path, from_field=True))
        elif replica == snapshot.policy.lead and gate.uses_lead_ip(snapshot, plan):
            # Its own host name is in its hosts file, and so is never out of date.
            aliases = {} if self._spec.get("hostNetwork") else {replica: snapshot.names[replica]}
        peers = Peers(snapshot.job, snapshot.site, aliases, self._addresses)
        variables += snapshot.framework.variables(snapshot.job, replica, peers)
        metadata["annotations"] = annotations
        if self._finalizers:
            metadata["finalizers"] = self._finalizers

        spec = {**self._spec, "restartPolicy": self._restart_policy(replica)}
        spec["containers"] = [self._with_variables(c, variables) for c in spec["containers"]]
        if first := spec.get("initContainers"):
            spec["initContainers"] = [self._with_named_variables(c, variables) for c in first]
        if waits and self._has_gate:
            last = gate.container(snapshot, plan, self._role)
            spec["initContainers"] = [*spec.get("initContainers", ()), last]
            spec["volumes"] = [*spec.get("volumes", ()), gate.VOLUME]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        return snapshot.framework.finish_pod(pod, replica, peers)

    def _shared_spec(self, given: Manifest) -> Manifest:
        spec = dict(given)
        for field in ("initContainers", "containers"):
            if field in spec:
                spec[field] = [self._shared_container(container) for container in spec[field]]
        if spec.get("hostNetwork") and not spec.get("dnsPolicy"):
            spec["dnsPolicy"] = "ClusterFirstWithHostNet"
        scheduler = gang.scheduler_of(self._snapshot, self._role)
        if scheduler and not spec.get("schedulerName"):
            spec["schedulerName"] = scheduler
        return spec

    def _shared_container(self, given: Manifest) -> Manifest:
        container, role = {**given}, self._role
        # This is how a failed container's last output reaches the job's status.
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
        if role.port_name and given.get("name") == role.container:
            ports = given.get("ports", ())
            tcp = (p.get("containerPort") for p in ports if (p.get("protocol") or "TCP") == "TCP")
            if role.port not in tcp:
                container["ports"] = [*ports, {"name": role.port_name, "containerPort": role.port}]
        return container

    def _restart_policy(self, replica: Replica) -> str:
        snapshot, policy = self._snapshot, self._role.restart_policy
        is_alone = snapshot.policy.kubelet_may_restart and not snapshot.failure_restarts_all(
            replica
        )
        if policy == "ExitCode" or not is_alone:
            return "Never"
        if policy == "Always" and not snapshot.policy.of(replica.role).is_server:
            return "OnFailure"  # finished work never runs again
        return policy

    def _with_variables(self, container: Manifest, variables: Sequence[Variable]) -> Manifest:
        is_trainer = container.get("name") == self._role.container
        if not (is_trainer or self._snapshot.framework.variables_for_all):
            return self._with_named_variables(container, variables)
        if given := supplied(self._snapshot.job, container, CONFIG_MAP):
            variables = [
                v for v in variables if v.forced or not (v.drawbar_only and v.name in given)
            ]
        return {**container, "env": merge_env(variables, container.get("env", ()))}

    def _with_named_variables(self, container: Manifest, variables: Sequence[Variable]) -> Manifest:
        """Add the variables that the container names and does not set.

        Kubeflow gives it none, and the rest could change what it does: with DMLC_ROLE set,
        importing MXNet starts a server.
        """
        env = container.get("env", ())
        # `RANK: $(RANK)` asks for ours, for a program that reads it.
        own = {entry["name"] for entry in env if entry.get("value") != f"$({entry['name']})"}
        own |= supplied(self._snapshot.job, container, CONFIG_MAP)
        names = named_variables(container) - own
        if any(v.name in names and keys.LEAD_VARIABLE in str(v.value) for v in variables):
            names.add(keys.LEAD_VARIABLE)
        wanted = [structs.replace(v, forced=True) for v in variables if v.name in names]
        return {**container, "env": merge_env(wanted, env)} if wanted else container


def merge_env(ours: Sequence[Variable], theirs: Sequence[Manifest]) -> list[Manifest]:
    """Merge variables, ours first, so that `$(RANK)` works in the user's own values."""
    given = {entry.get("name") for entry in theirs}
    used = [variable for variable in ours if variable.forced or variable.name not in given]
    taken = {variable.name for variable in used}
    return [*map(_entry, used), *(entry for entry in theirs if entry.get("name") not in taken)]


def overridden(ours: Iterable[Variable], theirs: Sequence[Manifest]) -> list[str]:
    forced = {variable.name: _entry(variable) for variable in ours if variable.forced}
    return [
        entry["name"]
        for entry in theirs
        if entry.get("name") in forced and {"value": "", **entry} != forced[entry["name"]]
    ]


def _entry(variable: Variable) -> Manifest:
    if variable.from_field:
        return {"name": variable.name, "valueFrom": {"fieldRef": {"fieldPath": variable.value}}}
    return {"name": variable.name, "value": str(variable.value)}
