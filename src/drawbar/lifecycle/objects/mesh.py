"""The labels and annotations that keep a role's pods in or out of a service mesh.

Ranks connect on random ports, which a sidecar breaks and no list of ports can exempt.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from drawbar.lifecycle.objects.monitor_ports import star_port
from drawbar.model.job import Role
from drawbar.model.observed import Namespace

if TYPE_CHECKING:
    from drawbar.lifecycle.snapshot import Snapshot

Marks = Mapping[str, str]

_ISTIO = "sidecar.istio.io/inject"
_ISTIO_REVISION = "istio.io/rev"
_ISTIO_INBOUND = "traffic.sidecar.istio.io/includeInboundPorts"
_ISTIO_SKIPS_IN = "traffic.sidecar.istio.io/excludeInboundPorts"
_ISTIO_SKIPS_OUT = "traffic.sidecar.istio.io/excludeOutboundPorts"
_ISTIO_TLS = "security.istio.io/tlsMode"
_ISTIO_IGNORES = ("kube-system", "kube-public", "kube-node-lease", "local-path-storage")
_AMBIENT = "istio.io/dataplane-mode"
_LINKERD = "linkerd.io/inject"
_KUMA = "kuma.io/sidecar-injection"
_CONSUL = "consul.hashicorp.com/connect-inject"
_YES = ("true", "enabled", "ingress")


class Mesh(Struct, frozen=True, kw_only=True):
    key: str
    off: str  # the value of `key` that opts out
    as_label: bool = False
    as_annotation: bool = False
    injects: Callable[[Namespace, Marks, Marks], bool]  # given a pod's labels and annotations
    start_first: Marks = {}  # annotations that start the proxy before the other containers
    excluded: Marks  # lists of ports that go around the proxy; `{ports}` stands for the job's own
    inherits: bool = False  # a pod that lacks one of those annotations has its namespace's


def _istio_injects(namespace: Namespace, labels: Marks, annotations: Marks) -> bool:
    if namespace.labels.get("kubernetes.io/metadata.name") in _ISTIO_IGNORES:
        return False
    # Only this exact word opts out, and the label outranks the annotation.
    if labels.get(_ISTIO, annotations.get(_ISTIO)) == "false":
        return False
    if "istio-injection" in namespace.labels:
        return namespace.labels["istio-injection"] == "enabled"
    by_revision = _ISTIO_REVISION in namespace.labels or _ISTIO_REVISION in labels
    return by_revision or labels.get(_ISTIO) == "true"


MESHES = (
    Mesh(
        key=_ISTIO,
        off="false",
        as_label=True,
        as_annotation=True,
        injects=_istio_injects,
        start_first={
            "sidecar.istio.io/nativeSidecar": "true",
            "proxy.istio.io/config": '{"holdApplicationUntilProxyStarts": true}',
        },
        excluded={_ISTIO_SKIPS_OUT: "{ports}"},
    ),
    Mesh(
        key=_LINKERD,
        off="disabled",
        as_annotation=True,
        injects=lambda ns, _, pod: pod.get(_LINKERD, ns.annotations.get(_LINKERD)) in _YES,
        start_first={"config.linkerd.io/proxy-await": "enabled"},
        excluded={
            "config.linkerd.io/skip-inbound-ports": "1-65535",
            "config.linkerd.io/skip-outbound-ports": "{ports}",
        },
        inherits=True,
    ),
    Mesh(
        key=_KUMA,
        off="disabled",
        as_label=True,
        injects=lambda ns, pod, _: pod.get(_KUMA, ns.labels.get(_KUMA)) in _YES,
        start_first={"kuma.io/wait-for-dataplane-ready": "true"},
        excluded={
            "traffic.kuma.io/exclude-inbound-ports": "{ports}",
            "traffic.kuma.io/exclude-outbound-ports": "{ports}",
        },
    ),
    Mesh(
        key=_CONSUL,
        off="false",
        as_annotation=True,
        injects=lambda _ns, _, pod: pod.get(_CONSUL) in _YES,
        excluded={
            "consul.hashicorp.com/transparent-proxy-exclude-inbound-ports": "{ports}",
            "consul.hashicorp.com/transparent-proxy-exclude-outbound-ports": "{ports}",
        },
    ),
)


class MeshDecision(Struct, frozen=True):
    """The template's labels and annotations as the pods get them, and what follows from that."""

    labels: Marks
    annotations: Marks
    expects_proxy: bool = False
    bypasses: bool = False  # Drawbar opted out of a sidecar that the pod would have had
    is_unguarded: bool = False  # there is a mesh, and no proxy sees the pod's inbound traffic
    is_ambient: bool = False
    was_overruled: bool = False  # it asked to leave, against the operator's flag


def decide_mesh(snapshot: "Snapshot", role: Role) -> MeshDecision:
    metadata, namespace = role.template.get("metadata", {}), snapshot.observed.namespace
    labels, annotations = dict(metadata.get("labels", {})), dict(metadata.get("annotations", {}))
    mode, several = snapshot.settings.mesh, snapshot.job.size > 1
    on_host = role.pod_spec.get("hostNetwork")

    def sidecars() -> list[Mesh]:
        return [] if on_host else [m for m in MESHES if m.injects(namespace, labels, annotations)]

    def is_ambient() -> bool:
        return not on_host and labels.get(_AMBIENT, namespace.labels.get(_AMBIENT)) == "ambient"

    overruled = False
    if snapshot.site.stay_in_mesh:
        dropped = _drop_opt_outs(labels, annotations)
        overruled = any(mode == "bypass" or mesh.key in dropped for mesh in sidecars())
        overruled |= _AMBIENT in dropped and is_ambient()
    if mode == "untouched" or snapshot.site.loopback:
        return MeshDecision(labels, annotations, is_ambient=is_ambient(), was_overruled=overruled)

    keeps = snapshot.site.stay_in_mesh or mode == "keep" or (mode == "auto" and not several)
    offered = sidecars()
    for mesh in () if keeps else MESHES:
        if not _sets_injection(mesh, labels, annotations):
            labels |= {mesh.key: mesh.off} if mesh.as_label else {}
            annotations |= {mesh.key: mesh.off} if mesh.as_annotation else {}
    kept = sidecars()
    has_sidecar_mesh = any(mesh.injects(namespace, {}, {}) for mesh in MESHES)
    # A mesh may inject everywhere, which no label shows. Its settings do no harm without it.
    may_inject = several and keeps and not (kept or has_sidecar_mesh)
    for mesh in MESHES if may_inject else kept:
        annotations = {**mesh.start_first, **annotations}
        if several:
            _exclude_rank_traffic(snapshot, mesh, labels, annotations)

    if kept or (may_inject and any(pod.proxy for pod in snapshot.observed.pods.values())):
        is_unguarded = several or annotations.get(_ISTIO_INBOUND) == ""
    else:
        left_ambient = namespace.labels.get(_AMBIENT) == "ambient" and not is_ambient()
        is_unguarded = has_sidecar_mesh or left_ambient
    return MeshDecision(
        labels,
        annotations,
        expects_proxy=bool(kept) or may_inject,
        bypasses=kept != offered,
        is_unguarded=is_unguarded,
        is_ambient=is_ambient(),
        was_overruled=overruled,
    )


def _exclude_rank_traffic(
    snapshot: "Snapshot", mesh: Mesh, labels: dict[str, str], annotations: dict[str, str]
) -> None:
    """Send traffic between replicas around the proxy, and keep what was excluded already."""
    ports = _joined(*sorted({role.port for role in snapshot.job.roles if role.port}))
    if snapshot.monitored_roles:
        ports = _joined(ports, star_port(snapshot))
    inherited = snapshot.observed.namespace.annotations if mesh.inherits else {}
    excluded = {key: value.format(ports=ports) for key, value in mesh.excluded.items()}
    if mesh.key == _ISTIO:
        if captured := _joined(annotations.setdefault(_ISTIO_INBOUND, "")):
            # Both ends must agree on a port: the caller's proxy would use mTLS for any of them.
            plain = _joined(ports, *_uncaptured_ports(snapshot, captured))
            excluded = {_ISTIO_SKIPS_IN: ports, _ISTIO_SKIPS_OUT: plain}
        else:
            # Otherwise callers use mTLS for the Services' ports, and no proxy is there to answer.
            labels.setdefault(_ISTIO_TLS, "disabled")
    for key, ours in excluded.items():
        if ours:
            annotations[key] = _joined(annotations.get(key, inherited.get(key, "")), ours)


def _uncaptured_ports(snapshot: "Snapshot", captured: str) -> list[object]:
    """The declared ports that a template's own list of inbound ports leaves out."""
    declared = (port for role in snapshot.job.roles for port in role.trainer.get("ports") or ())
    numbers = (port.get("containerPort", "") for port in declared if captured != "*")
    return [number for number in numbers if str(number) not in captured.split(",")]


def _joined(*lists: object) -> str:
    """One comma-separated list, with no entry twice."""
    entries = (entry.strip() for each in lists for entry in str(each).split(","))
    return ",".join(dict.fromkeys(filter(None, entries)))


def _sets_injection(mesh: Mesh, labels: Marks, annotations: Marks) -> bool:
    by_revision = mesh.key == _ISTIO and _ISTIO_REVISION in labels
    return by_revision or mesh.key in labels or mesh.key in annotations


def _drop_opt_outs(*places: dict[str, str]) -> set[str]:
    dropped = set()
    for place in places:
        for key in (_AMBIENT, *(mesh.key for mesh in MESHES)):
            if place.get(key) not in (None, *_YES, "ambient"):
                del place[key]
                dropped.add(key)
    return dropped
