"""Reads a job's volumes once its pods have gone, through a short-lived pod that mounts them."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable
from pathlib import PurePosixPath

from drawbar.client.connection import Connection
from drawbar.client.containers import Container
from drawbar.client.pods import decode_pod, read_events
from drawbar.kube.errors import Forbidden, KubeError, NotFound
from drawbar.kube.resources import PODS, VOLUME_CLAIMS
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.pod import Pod
from drawbar.model.volumes import Mount

_CONTAINER = "copy"
_START_SECONDS = 600  # a node may have to be added, and to pull a large image
_POLL_SECONDS = 0.5
_LIFE_SECONDS = 24 * 3600
_SIZE = {"cpu": "500m", "memory": "256Mi"}
# What lets the job's pods be admitted, be placed, pull their image and read their files.
_POD_FIELDS = "securityContext serviceAccountName imagePullSecrets nodeSelector tolerations"
_HOPELESS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainer")
# It ends two minutes after the last tar, in case the command was killed and could not delete it.
_WAIT = """trap 'exit 0' TERM; idle=0
while [ $idle -lt 120 ]; do
  sleep 1 || exit; idle=$((idle + 1))
  for each in /proc/[0-9]*/comm; do read -r name < "$each" && [ "$name" = tar ] && idle=0; done
done 2> /dev/null; exit 0"""


def reader_pod(
    job: Job, template: Manifest, container: Manifest, mounts: list[Mount], node: str
) -> Manifest:
    """A pod that is like the job's, but small, with no GPU or Secret, and only these mounts."""
    spec, annotations = template["spec"], template.get("metadata", {}).get("annotations") or {}
    owner = {"apiVersion": job.kind.api_version, "kind": job.kind.name, "name": job.name}
    copied = ("image", "imagePullPolicy", "securityContext")
    reader = {
        **{key: container[key] for key in copied if key in container},
        "name": _CONTAINER,
        "command": ["sh", "-c", _WAIT.replace("$", "$$")],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": {"requests": _SIZE, "limits": _SIZE},
        "volumeMounts": [{**each.mount, "readOnly": True} for each in mounts],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"{job.name[:50].rstrip('.-')}-cp-{secrets.token_hex(3)}",
            "labels": {"app.kubernetes.io/name": "drawbar-cp", "sidecar.istio.io/inject": "false"},
            # GKE mounts a bucket only in a pod that asks for its sidecar.
            "annotations": {k: v for k, v in annotations.items() if k.startswith("gke-gcsfuse/")},
            "ownerReferences": [{**owner, "uid": job.uid}],
        },
        "spec": {
            **{key: spec[key] for key in (*_POD_FIELDS.split(), "runtimeClassName") if key in spec},
            **({"affinity": _on_node(node, mounts)} if node else {}),
            "containers": [reader],
            "volumes": list({each.volume["name"]: each.volume for each in mounts}.values()),
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "activeDeadlineSeconds": _LIFE_SECONDS,
            "terminationGracePeriodSeconds": 1,
        },
    }


def _on_node(node: str, mounts: list[Mount]) -> Manifest:
    """The node where the replica ran has its image, and may still have its volumes attached."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    if any(each.is_on_node for each in mounts):
        required = {"nodeSelectorTerms": [term]}
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    preferred = [{"weight": 100, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


def mounts_to_read(mounts: list[Mount], holder: Mount, path: PurePosixPath) -> list[Mount]:
    """The mount that holds the path, and the lasting ones below the path."""
    below = (m for m in mounts if m is not holder and m.path.is_relative_to(path))
    return [holder, *(m for m in below if m.is_lasting and "subPathExpr" not in m.mount)]


@contextlib.asynccontextmanager
async def running(
    connection: Connection, job: Job, manifest: Manifest, progress: Callable[[str], None]
) -> AsyncIterator[Container]:
    """Create the pod, wait until it runs, and delete it afterwards."""
    client, name = connection.client, manifest["metadata"]["name"]
    for volume in manifest["spec"]["volumes"]:
        if claim := volume.get("persistentVolumeClaim", {}).get("claimName"):
            await _require_claim(connection, job, claim)
    try:
        with connection.writing("create", PODS):
            await client.create(PODS, job.namespace, manifest)
        yield Container(await _started(connection, job, name, progress), _CONTAINER)
    finally:
        with contextlib.suppress(KubeError):  # it ends by itself, and goes with the job
            await client.delete(PODS, job.namespace, name)


async def _require_claim(connection: Connection, job: Job, claim: str) -> None:
    try:
        with contextlib.suppress(Forbidden):
            await connection.client.get(VOLUME_CLAIMS, job.namespace, claim, metadata_only=True)
    except NotFound:
        raise KubeError(f"the volume claim {claim} of {job.name} does not exist") from None


async def _started(
    connection: Connection, job: Job, name: str, progress: Callable[[str], None]
) -> Pod:
    clock = asyncio.get_running_loop().time
    began = clock()
    while True:
        with connection.reading("get", "pods", job.namespace):
            pod = decode_pod(await connection.client.get(PODS, job.namespace, name))
        if Container(pod, _CONTAINER).is_running:
            return pod
        status, cannot = pod.container(_CONTAINER), "the pod that reads the volume cannot start"
        waiting, ended = (status.state.waiting, status.last_exit) if status else (None, None)
        if ended and (ended.reason == "StartError" or ended.exit_code == 127):
            raise KubeError(f"{cannot}: its image lacks sh or sleep; try --image busybox")
        if waiting and waiting.reason.startswith(_HOPELESS):
            raise KubeError(f"{cannot}: {waiting.message or waiting.reason}; try another --image")
        event = (await read_events(connection, [pod])).found.get(name)
        gated = pod.condition("PodScheduled", "False")
        why = pod.status.message or (gated and gated.message) or (event and event.message)
        why = " ".join((why or pod.status.phase).split())
        if pod.has_ended or clock() - began > _START_SECONDS:
            raise KubeError(f"{cannot}: {why}")
        progress(f"Starting a pod to read the volume: {why.rstrip('.')}")
        await asyncio.sleep(min(_POLL_SECONDS + (clock() - began) / 20, 5))
