"""Creates, updates and deletes a job's children other than pods."""

import hashlib
from collections.abc import Container, Iterable

import msgspec

from drawbar.frameworks.base import ChildSpec, Lifetime
from drawbar.lifecycle.actions import Create, Delete, Update
from drawbar.lifecycle.builder import PlanBuilder
from drawbar.lifecycle.objects.updates import with_record
from drawbar.lifecycle.snapshot import Snapshot
from drawbar.model import labels as keys
from drawbar.model.env_sources import CONFIG_MAP
from drawbar.model.job import Job, Replica
from drawbar.model.kind import Manifest

SERVICE = "Service"
FENCE = "NetworkPolicy"


def child_metadata(job: Job, name: str, labels: dict[str, str]) -> Manifest:
    owner = {
        "apiVersion": job.kind.api_version,
        "kind": job.kind.name,
        "name": job.name,
        "uid": job.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    return {"name": name, "namespace": job.namespace, "labels": labels, "ownerReferences": [owner]}


def service(snapshot: Snapshot, replica: Replica) -> Manifest:
    """A replica's headless Service. It resolves before the pod is ready, as DNS caches a miss."""
    role, labels = snapshot.roles[replica.role], snapshot.job.replica_labels(replica)
    own: Manifest = {"name": role.port_name, "containerPort": role.port}
    ports: dict[tuple[int, str], Manifest] = {}
    for port in (own, *role.trainer.get("ports", ())):
        number, protocol = port.get("containerPort", 0), port.get("protocol") or "TCP"
        name = port.get("name") or f"{protocol.lower()}-{number}"
        ports.setdefault((number, protocol), {"name": name, "port": number, "protocol": protocol})
    return {
        "apiVersion": "v1",
        "kind": SERVICE,
        "metadata": child_metadata(snapshot.job, snapshot.names[replica], labels),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": labels,
            "ports": list(ports.values()),
        },
    }


def lacks_service(snapshot: Snapshot, replica: Replica) -> bool:
    name = snapshot.names[replica]
    return snapshot.job.has_replica_services and not snapshot.observed.child(SERVICE, name)


def delete_children(snapshot: Snapshot, plan: PlanBuilder, kind: str, keep: Container[str]) -> None:
    for name, child in snapshot.observed.children.get(kind, {}).items():
        if name not in keep and child.metadata.deletion_timestamp is None:
            plan.prepare.append(Delete(kind, name, child.metadata.uid))


def sync_children(
    snapshot: Snapshot, plan: PlanBuilder, specs: Iterable[ChildSpec], *, is_active: bool = True
) -> bool:
    """Make the job's other objects exactly these. Returns whether they already were."""
    job, wanted, is_settled = snapshot.job, set(), True
    for spec in specs:
        if spec.lifetime is Lifetime.CREATE_ONLY:
            continue
        wanted.add(spec.key)
        manifest, existing = _complete(job, spec.manifest), snapshot.observed.child(*spec.key)
        digest = manifest["metadata"]["annotations"][keys.DIGEST]
        if existing is None and is_active and spec.key not in snapshot.borrowed:
            plan.prepare.append(Create(manifest))
            is_settled = False
        elif existing and existing.metadata.annotations.digest != digest:
            plan.prepare.append(Update(manifest, existing.metadata.uid))
            is_settled = False
    if snapshot.observed.children.get(CONFIG_MAP):
        wanted.add(snapshot.monitor_config_map)  # it is never updated
    spared = (SERVICE, *snapshot.framework.create_only_kinds)
    for kind in snapshot.observed.children:
        # Pods may outlive the job's end, and stay fenced.
        if kind not in spared and (is_active or kind != FENCE):
            delete_children(snapshot, plan, kind, keep={name for k, name in wanted if k == kind})
    return is_settled


def create_unwatched(snapshot: Snapshot, plan: PlanBuilder, specs: Iterable[ChildSpec]) -> None:
    for spec in specs:
        given = spec.manifest["metadata"]
        if spec.lifetime is Lifetime.CREATE_ONLY and not snapshot.observed.child(*spec.key):
            labels = {**given.get("labels", {}), **snapshot.job.pod_labels}
            ours = child_metadata(snapshot.job, given["name"], labels)
            metadata = {**ours, **given, "labels": labels}
            plan.prepare.append(Create({**spec.manifest, "metadata": metadata}))


def release_children(snapshot: Snapshot, plan: PlanBuilder) -> None:
    """Delete the children that a suspended or ended job does not keep."""
    job = snapshot.job
    specs = snapshot.framework.children(job, {}, snapshot.site) if job.roles else ()
    kept = (spec for spec in specs if spec.lifetime is not Lifetime.ACTIVE)
    sync_children(snapshot, plan, kept, is_active=False)
    monitor = snapshot.observed.child(*snapshot.monitor_config_map)
    is_unused = monitor and all(pod.has_stopped for pod in snapshot.observed.pods.values())
    if monitor and is_unused and not monitor.metadata.deletion_timestamp:
        plan.prepare.append(Delete(CONFIG_MAP, monitor.metadata.name, monitor.metadata.uid))


def _complete(job: Job, manifest: Manifest) -> Manifest:
    """Add labels, the owner and a digest, by which a cache of metadata tells what is outdated."""
    given = manifest["metadata"]
    content = msgspec.json.encode(manifest, order="sorted")
    labels = {**given.get("labels", {}), **job.pod_labels}
    digest = hashlib.sha256(content).hexdigest()[:16]
    annotations = {**given.get("annotations", {}), keys.DIGEST: digest}
    metadata = {**child_metadata(job, given["name"], labels), "annotations": annotations}
    return with_record({**manifest, "metadata": metadata})
