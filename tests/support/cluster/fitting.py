"""Adapts a manifest to a cluster that has no registry, changing nothing about the job itself."""

import copy
import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from tests.support.cluster.images import IMAGE_PATH, NON_ROOT_USER, SHELL_IMAGE

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}  # a namespace's labels


def shell_pod(name: str, script: str, *, image=SHELL_IMAGE, **spec) -> dict:
    container = {"name": "main", "image": image, "command": ["sh", "-c", script]}
    defaults = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"containers": [container], **defaults, **spec},
    }


def fit(
    cluster,
    namespace: str,
    manifest: Path | dict,
    *,
    environment: Path | None = None,
    folder: Path | None = None,
    args: Sequence[str] = (),
    writable: Mapping[str, Path] | None = None,
    spread: bool = False,
    restricted: bool = False,
) -> dict:
    """A copy of a job, a pod or a List of them, ready for `cluster.apply(namespace, ...)`.

    Containers get the Python image, unless they name one of ours (`localhost/...`).

    environment: a virtual or conda environment, put first on PATH
    folder:      the working directory, by default that of the manifest's file
    args:        added to the arguments of each pod's first container
    writable:    folders of this machine that all pods share, by their path in the pod
    spread:      the pods are divided evenly between the nodes
    restricted:  the pods pass restricted Pod Security; folders arrive through claims
    """
    if isinstance(manifest, Path):
        folder = folder or manifest.parent
        manifest = yaml.safe_load(manifest.read_text())
    manifest = copy.deepcopy(manifest)

    mounts = {path: (source, False) for path, source in (writable or {}).items()}
    variables = {"OMP_NUM_THREADS": "1"}
    if folder:
        mounts["/app"] = (folder, True)
    if environment:
        mounts |= {str(prefix): (prefix, True) for prefix in _prefixes(environment)}
        variables["PATH"] = f"{environment}/bin:{IMAGE_PATH}"
    volumes, volume_mounts = [], []
    for index, (path, (source, read_only)) in enumerate(mounts.items()):
        volume = {"hostPath": {"path": str(source.resolve()), "type": "Directory"}}
        if restricted:
            volume = _claim(cluster, namespace, volume)
            if not read_only:
                source.chmod(0o777)
        volumes.append({"name": f"fitted-{index}", **volume})
        volume_mounts.append({"name": f"fitted-{index}", "mountPath": path, "readOnly": read_only})

    group = {"spread-group": secrets.token_hex(4)}
    for template in _templates(manifest):
        spec = template["spec"]
        # As process 1 a trainer ignores SIGTERM, and would hold every deletion up for 30 s.
        spec.setdefault("terminationGracePeriodSeconds", 2)
        _extend(spec, "volumes", volumes)
        _extend(spec["containers"][0], "args", list(args))
        for container in _containers(spec):
            if not container.get("image", "").startswith("localhost/"):
                container["image"] = cluster.python_image
            if folder:
                container.setdefault("workingDir", "/app")
            own = {variable["name"] for variable in container.get("env", [])}
            added = [{"name": k, "value": v} for k, v in variables.items() if k not in own]
            _extend(container, "env", added)
            _extend(container, "volumeMounts", volume_mounts)
        if spread:
            _spread(template, group)
    return restrict(manifest) if restricted else manifest


def restrict(manifest: dict) -> dict:
    """A copy whose pods have the security contexts that restricted Pod Security asks for."""
    manifest = copy.deepcopy(manifest)
    for template in _templates(manifest):
        template["spec"].setdefault("securityContext", {}).update(
            runAsNonRoot=True, runAsUser=NON_ROOT_USER, seccompProfile={"type": "RuntimeDefault"}
        )
        for container in _containers(template["spec"]):
            container.setdefault("securityContext", {}).update(
                allowPrivilegeEscalation=False, capabilities={"drop": ["ALL"]}
            )
    return manifest


def _templates(value):
    """Every pod and pod template, wherever the kind keeps them."""
    if isinstance(value, dict):
        if isinstance(value.get("spec"), dict) and "containers" in value["spec"]:
            return [value]
        value = list(value.values())
    if isinstance(value, list):
        # YAML anchors make one template appear under several roles.
        return list({id(found): found for each in value for found in _templates(each)}.values())
    return []


def _containers(spec):
    return [*spec.get("initContainers", []), *spec["containers"]]


def _extend(parent, key, items):
    if items:
        parent[key] = [*parent.get(key, []), *copy.deepcopy(items)]


def _prefixes(environment):
    """The environment, one that it extends, and its interpreter's unless the image has that."""
    if base := next(environment.glob("lib/python*/site-packages/base.pth"), None):
        return [environment, *_prefixes(Path(base.read_text().strip()).parents[2])]
    python = (environment / "bin/python").resolve()
    if python.exists() and python != Path(sys.executable).resolve():
        return [environment, python.parents[1]]
    return [environment]


def _claim(cluster, namespace, source):
    """Pod Security forbids a hostPath in a pod, but not behind a PersistentVolume."""
    name = f"fitted-{secrets.token_hex(4)}"
    size = {"storage": "1Gi"}
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    claim = {"namespace": namespace, "name": name}
    cluster.create(
        "/api/v1/persistentvolumes",
        {
            "metadata": {"name": name},
            "spec": {**common, **source, "capacity": size, "claimRef": claim},
        },
    )
    cluster.create(
        f"/api/v1/namespaces/{namespace}/persistentvolumeclaims",
        {"metadata": claim, "spec": {**common, "resources": {"requests": size}}},
    )
    return {"persistentVolumeClaim": {"claimName": name}}


def _spread(template, group):
    template.setdefault("metadata", {}).setdefault("labels", {}).update(group)
    constraint = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",  # so that pods can move off a lost node
        "labelSelector": {"matchLabels": group},
    }
    _extend(template["spec"], "topologySpreadConstraints", [constraint])
