"""The job that runs a script. The same manifest serves this machine and a cluster."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from drawbar.apis.kubeflow_v1.kinds import PYTORCH_JOB
from drawbar.client.submit import accelerate
from drawbar.common.text import literal
from drawbar.model.kind import Manifest

_LONGEST_NAME = 44  # leaves room in a pod's name for a number, the role and the index
_SETTINGS = {
    # Or the kubelet would run a lone replica again before the retries were counted.
    "drawbar/restart": "group",
    "drawbar/stop-at-end": "true",
}


class Volume(Struct, frozen=True):
    claim: str
    path: str
    is_read_only: bool = False


class Script(Struct, frozen=True, kw_only=True):
    path: str  # from the working directory; empty for a module that is installed
    module: str = ""  # the name under which to run it, as `python -m` does
    interpreter: Sequence[str] = ()  # of a script that starts its own processes; else torchrun
    launches_accelerate: bool = False  # it has the words `accelerate launch`
    arguments: Sequence[str] = ()
    name: str
    image: str
    nodes: int = 1
    processes: int | None = None
    gpus: int = 0  # among `resources`
    resources: Mapping[str, str] = {}  # of each node
    shared_memory: str | None = None
    volumes: Sequence[Volume] = ()
    secrets: Sequence[str] = ()
    retries: int = 0


def name_for(file_name: str) -> str:
    """A valid name for a job, as close to the script's as can be."""
    return valid_name(file_name.rpartition(".")[0] or file_name)


def valid_name(text: str, longest: int = _LONGEST_NAME) -> str:
    name = re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
    return (name if name[:1].isalpha() else f"job-{name}")[:longest].rstrip("-")


def script_job(script: Script, finds_gpus: bool | None = None) -> Manifest:
    """Build the manifest. All replicas are Workers, so that `worker-N` is the node of rank N."""
    limit = {"sizeLimit": script.shared_memory} if script.shared_memory else {}
    # A container's own /dev/shm has 64 MiB, too little for data loader workers and for NCCL.
    volumes: list[Manifest] = [{"name": "shm", "emptyDir": {"medium": "Memory", **limit}}]
    mounts: list[Manifest] = [{"name": "shm", "mountPath": "/dev/shm"}]
    names: dict[str, str] = {}
    for volume in script.volumes:
        if volume.claim not in names:  # a claim that is listed twice hangs the pod
            names[volume.claim] = f"volume-{len(names)}"
            source = {"persistentVolumeClaim": {"claimName": volume.claim}}
            volumes.append({"name": names[volume.claim], **source})
        mount: Manifest = {"name": names[volume.claim], "mountPath": volume.path}
        mounts.append(mount | ({"readOnly": True} if volume.is_read_only else {}))
    container: Manifest = {
        "name": PYTORCH_JOB.container,
        "image": script.image,
        "command": list(map(literal, _command(script))),
    }
    if script.secrets:
        container["envFrom"] = [{"secretRef": {"name": name}} for name in script.secrets]
    if script.resources:
        container["resources"] = {"limits": dict(script.resources)}
    has_gpus = bool(script.gpus) if finds_gpus is None else finds_gpus
    if not has_gpus and script.nodes * (script.processes or 1) > 1:
        container["env"] = [accelerate.ON_CPUS]
    pod = {"containers": [{**container, "volumeMounts": mounts}], "volumes": volumes}
    template: Manifest = {"spec": pod}
    if script.launches_accelerate and (script.nodes > 1 or script.processes):
        template = accelerate.with_launch_flags(template, script.gpus)
    return {
        "apiVersion": PYTORCH_JOB.api_version,
        "kind": PYTORCH_JOB.name,
        "metadata": {"name": script.name, "annotations": dict(_SETTINGS)},
        "spec": {
            "nprocPerNode": str(script.processes or ("auto" if script.gpus else 1)),
            "runPolicy": {"backoffLimit": script.retries},
            PYTORCH_JOB.replica_field: {
                "Worker": {
                    "replicas": script.nodes,
                    "restartPolicy": "OnFailure",
                    "template": template,
                }
            },
        },
    }


def _command(script: Script) -> list[str]:
    path = f"./{script.path}" if script.path.startswith("-") else script.path
    if script.interpreter:
        return [*script.interpreter, path, *script.arguments]
    # Without `--`, torchrun refuses a script's `--log` as an ambiguous flag of its own.
    launcher = ["torchrun", "--module", "--"] if script.module else ["torchrun", "--"]
    return [*launcher, *map(literal, [script.module or path, *script.arguments])]
