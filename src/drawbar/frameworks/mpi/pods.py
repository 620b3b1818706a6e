"""What an MPIJob adds to its templates: the files, kubectl, and Workers that only wait."""

from drawbar.frameworks.base import mounted_volumes
from drawbar.frameworks.mpi import files
from drawbar.model.job import Role
from drawbar.model.kind import Manifest

KUBECTL = "/opt/kube/kubectl"

_CONFIG_VOLUME = "mpi-job-config"
_KUBECTL_VOLUME = "mpi-job-kubectl"
CONFIG_MOUNT = {"name": _CONFIG_VOLUME, "mountPath": files.FOLDER}
_KUBECTL_MOUNT = {"name": _KUBECTL_VOLUME, "mountPath": "/opt/kube"}

# As the first process, a bare `sleep` would ignore SIGTERM and reap no orphans.
_IDLE = "trap 'exit 143' TERM INT; sleep 31536000 & wait $! 2>/dev/null"
# Kubernetes turns `$$` into `$`.
_DELIVER = (
    'found=$$(command -v kubectl) || {{ echo "{complaint}"; exit 1; }}; '
    f'cp "$found" {KUBECTL} && chmod 755 {KUBECTL}'
)
_NO_IMAGE = (
    "The Launcher needs kubectl, and its image has none. Add it there, or start the operator "
    "with --mpi-kubectl-delivery-image set to the image of Drawbar."
)
_WRONG_IMAGE = "The image given to --mpi-kubectl-delivery-image has no kubectl on its PATH."


def worker(role: Role, config: str) -> Manifest:
    """A Worker's template. Open MPI's daemon needs to find the agent, though it never calls it."""
    idle = {**role.trainer, "command": ["/bin/sh", "-c", _IDLE], "args": []}
    containers = [
        idle if container is role.trainer and not container.get("command") else container
        for container in role.pod_spec["containers"]
    ]
    spec = {**role.pod_spec, "containers": containers}
    volume = _config(config, items=[{"key": files.AGENT, "path": files.AGENT}])
    return {**role.template, "spec": _mount(spec, volume, CONFIG_MOUNT)}


def launcher(role: Role, config: str, account: str, kubectl_image: str | None) -> Manifest:
    """The Launcher's template. kubectl comes from the image, its own if empty; None skips that."""
    spec = _mount(role.pod_spec, _config(config), CONFIG_MOUNT)
    spec["serviceAccountName"] = account
    if kubectl_image is not None:
        spec = _mount(spec, {"name": _KUBECTL_VOLUME, "emptyDir": {}}, _KUBECTL_MOUNT)
        spec["initContainers"] = [*spec.get("initContainers", ()), _delivery(role, kubectl_image)]
        spec.setdefault("automountServiceAccountToken", True)
    elif _KUBECTL_VOLUME in mounted_volumes(spec):  # Kubeflow's Launcher always has this volume
        spec["volumes"] = [*spec["volumes"], {"name": _KUBECTL_VOLUME, "emptyDir": {}}]
    return {**role.template, "spec": spec}


def _delivery(role: Role, image: str) -> Manifest:
    script = _DELIVER.format(complaint=_WRONG_IMAGE if image else _NO_IMAGE)
    return {
        "name": "kubectl-delivery",
        **role.like_trainer,
        **({"image": image, "imagePullPolicy": "IfNotPresent"} if image else {}),
        "command": ["sh", "-c", script],
        "volumeMounts": [_KUBECTL_MOUNT],
    }


def _config(config: str, **only: list[Manifest]) -> Manifest:
    return {"name": _CONFIG_VOLUME, "configMap": {"name": config, "defaultMode": 0o555, **only}}


def mounted(container: Manifest, mount: Manifest) -> Manifest:
    """The container with the mount, unless it has something of its own at that path."""
    own, path = container.get("volumeMounts", ()), mount["mountPath"].rstrip("/")
    if any(each.get("mountPath", "").rstrip("/") == path for each in own):
        return container
    return {**container, "volumeMounts": [*own, mount]}


def _mount(spec: Manifest, volume: Manifest, mount: Manifest) -> Manifest:
    return {
        **spec,
        "volumes": [*spec.get("volumes", ()), volume],
        "containers": [mounted(container, mount) for container in spec["containers"]],
    }
