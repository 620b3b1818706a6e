"""The NetworkPolicy that stands in for the proxy which no longer guards a job's pods."""

from collections.abc import Iterable, Iterator

from drawbar.findings.reasons import Reason
from drawbar.jobs.kind import Manifest
from drawbar.plan.children import FENCE
from drawbar.plan.draft import Draft
from drawbar.plan.mesh import Stance, is_ambient

_AMBIENT_PORT = 15008  # all of the mesh's traffic arrives here
_AMBIENT_PROBES = ("169.254.7.127/32", "fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128")


def fence(draft: Draft, stances: Iterable[Stance]) -> Iterator[Manifest]:
    if not _is_wanted(draft, stances):
        return
    if any(role.pod_spec.get("hostNetwork") for role in draft.job.roles):
        draft.notes.add(Reason.FenceSkipped, "Other pods can reach this job's hostNetwork pods")
        return
    own = {"matchLabels": draft.framework.job_labels(draft.job)}
    peers: list[Manifest] = [{"podSelector": own}]
    peers += [
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}
        for name in draft.site.monitoring_namespaces
    ]
    ports = draft.settings.open_ports
    if is_ambient(draft.observed.namespace):
        peers += [{"ipBlock": {"cidr": cidr}} for cidr in _AMBIENT_PROBES]
        ports = (*ports, _AMBIENT_PORT) if ports else ()
    rules: list[Manifest] = [{"from": peers}]
    if ports:
        rules.append({"ports": [{"protocol": "TCP", "port": port} for port in ports]})
    yield {
        "apiVersion": "networking.k8s.io/v1",
        "kind": FENCE,
        "metadata": {"name": f"{draft.job.name}-{draft.job.kind.singular}"},
        "spec": {"podSelector": own, "policyTypes": ["Ingress"], "ingress": rules},
    }


def _is_wanted(draft: Draft, stances: Iterable[Stance]) -> bool:
    chosen = draft.settings.fence
    if draft.site.loopback:
        return False
    if chosen or (chosen is False and not draft.site.stay_in_mesh):
        return chosen
    # Fencing pods that another operator started could cut connections that they rely on.
    if any(standing.pod.metadata.labels.attempt is None for standing in draft.current.values()):
        return False
    # The namespace may have left the mesh since, and these pods are no better guarded for it.
    has_fenced_pods = bool(draft.current and draft.observed.children.get(FENCE))
    return has_fenced_pods or any(stance.is_unguarded for stance in stances)
