"""Lays a job over its runtime: first `runtimePatches` in order, then `trainer` and `initializer`.

Nothing is changed in place, since a job's fields are shared between readings.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from drawbar.frameworks.trainjob import api
from drawbar.jobs.kind import Manifest
from drawbar.jobs.model import Problem
from drawbar.jobs.schema import shown, suggest

_KEYS = {
    "replicatedJobs": "name",
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "imagePullSecrets": "name",
    "schedulingGates": "name",
}
_WHOLE = ("env", "volumes")  # an entry has one source, so two must not be mixed


def merged(base: Any, patch: Any, field: str = "") -> Any:
    """Maps merge by key and the lists above by their keys. Any other list is replaced."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: merged(base.get(key), value, key) for key, value in patch.items()}
    if not (field in _KEYS and isinstance(base, list) and isinstance(patch, list)):
        return patch
    key, entries = _KEYS[field], list(base)
    for new in patch:
        same = [at for at, old in enumerate(entries) if old.get(key) == new.get(key)]
        for at in same:
            entries[at] = new if field in _WHOLE else merged(entries[at], new)
        if not same:
            entries.append(new)
    return entries


def patched(template: Manifest, patches: Sequence[Manifest], problems: list[Problem]) -> Manifest:
    """A patch that names a role or a container which is not there is left out whole."""
    for index, entry in enumerate(patches):
        patch = entry.get("trainingRuntimeSpec", {}).get("template", {})
        path = f"spec.runtimePatches[{index}].trainingRuntimeSpec.template.spec.replicatedJobs"
        if faults := list(_patch_faults(template, patch, path)):
            problems += faults
        else:
            template = merged(template, patch)
    return template


def pod_of(role: Manifest) -> Manifest:
    pod: Manifest = role.get("template", {}).get("spec", {}).get("template", {}).get("spec", {})
    return pod


def _patch_faults(template: Manifest, patch: Manifest, path: str) -> Iterator[Problem]:
    roles = {role["name"]: role for role in template.get("spec", {}).get("replicatedJobs", ())}
    for index, role in enumerate(patch.get("spec", {}).get("replicatedJobs", ())):
        name, here = role["name"], f"{path}[{index}]"
        if name not in roles:
            message = f"got {shown(name)}, which is not a role of the runtime"
            yield Problem(f"{here}.name", f"{message}; {suggest(name, roles)}")
            continue
        for field in ("containers", "initContainers"):
            names = [each.get("name", "") for each in pod_of(roles[name]).get(field, ())]
            for at, container in enumerate(pod_of(role).get(field, ())):
                if container["name"] not in names:
                    remedy = suggest(container["name"], names) if names else "it has none"
                    yield Problem(
                        f"{here}.template.spec.template.spec.{field}[{at}].name",
                        f"got {shown(container['name'])}, which the runtime's role {name} does "
                        f"not have among its {field}; {remedy}",
                    )


def trainer_fields(trainer: Manifest, *, runs_command: bool) -> Manifest:
    """What `spec.trainer` puts in a container. MPI's nodes keep their own image and command."""
    fields = {"resources": trainer.get("resourcesPerNode"), "env": trainer.get("env")}
    if runs_command:
        fields |= {key: trainer.get(key) for key in ("image", "command", "args")}
    return {k: v for k, v in fields.items() if v or (k == "args" and v is not None)}


def with_initializer(container: Manifest, initializer: Manifest) -> Manifest:
    uri = initializer.get("storageUri")
    env = [*([{"name": "STORAGE_URI", "value": uri}] if uri else []), *initializer.get("env", ())]
    changed: Manifest = merged({"env": [], **container}, {"env": env})
    if secret := initializer.get("secretRef"):
        changed["envFrom"] = [*container.get("envFrom", ()), {"secretRef": secret}]
    return changed


def with_port(container: Manifest) -> Manifest:
    ports = container.get("ports", [])
    if any(port["containerPort"] == api.PORT for port in ports):
        return container
    return {**container, "ports": [*ports, {"containerPort": api.PORT}]}
