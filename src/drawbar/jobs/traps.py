"""Mistakes in any kind's pod template that its schema lets through."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from drawbar.jobs.kind import Manifest
from drawbar.jobs.model import Job, Problem, Role
from drawbar.jobs.resources import parse_quantity
from drawbar.jobs.schema import child_path, closest, shown

_LONG_DASH_FLAG = re.compile("(?:^|\\s)([\u2013\u2014]-?[a-z][\\w-]*)")
_IMAGE = re.compile(r"(?!.*://)[\w.:/@+\[\]-]+", re.ASCII)
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)


def trainer_path(role: Role) -> str:
    index = role.pod_spec["containers"].index(role.trainer)
    return f"{role.path}.template.spec.containers[{index}]"


def refusals(job: Job) -> Iterator[Problem]:
    """Why the API server would refuse the job, or its pods."""
    yield from _label_faults(job.labels, "metadata.labels")
    for role in job.roles:
        labels = role.template.get("metadata", {}).get("labels", {})
        yield from _label_faults(labels, f"{role.path}.template.metadata.labels")
        volumes = {volume["name"] for volume in role.pod_spec.get("volumes", ())}
        for container, path in _containers(role):
            if not _IMAGE.fullmatch(container["image"]):
                remedy = "write REGISTRY/NAME:TAG, with no spaces, scheme or placeholders"
                yield Problem(f"{path}.image", f"got {shown(container['image'])}; {remedy}")
            yield from _resource_faults(container.get("resources", {}), f"{path}.resources")
            for index, mount in enumerate(container.get("volumeMounts", ())):
                if mount["name"] not in volumes:
                    close = closest(mount["name"], volumes)
                    remedy = f"did you mean {close}?" if close else "add it under `volumes`"
                    yield Problem(
                        f"{path}.volumeMounts[{index}].name",
                        f"the pod has no volume {shown(mount['name'])}; {remedy}",
                    )


def surprises(job: Job) -> Iterator[Problem]:
    """What would be accepted, and is unlikely to do what was meant."""
    for role in job.roles:
        written = role.pod_spec.get("restartPolicy")
        if written and written != role.restart_policy:
            yield Problem(
                f"{role.path}.template.spec.restartPolicy",
                f"{shown(written)} is overridden by the role's policy, {role.restart_policy}; "
                "move it up, beside `replicas`",
            )
        for container, path in _containers(role):
            yield from _command_surprises(container, path)
            yield from _size_surprises(container.get("resources", {}), f"{path}.resources")
            names = Counter(variable["name"] for variable in container.get("env", ()))
            for name in (name for name, count in names.items() if count > 1):
                yield Problem(f"{path}.env", f"sets {name} twice, and the last wins; remove one")
    gang = job.policy.scheduling.min_available
    if job.roles and gang and gang > job.size:
        yield Problem(
            "spec.runPolicy.schedulingPolicy.minAvailable",
            f"got {gang}, so a gang scheduler would wait for ever; write {job.size} or less",
        )


def _containers(role: Role) -> Iterator[tuple[Manifest, str]]:
    for field in ("initContainers", "containers"):
        for index, container in enumerate(role.pod_spec.get(field, ())):
            yield container, f"{role.path}.template.spec.{field}[{index}]"


def _label_faults(labels: Mapping[str, str], path: str) -> Iterator[Problem]:
    for key, value in labels.items():
        if not _LABEL_VALUE.fullmatch(value):
            yield Problem(
                child_path(path, key),
                f"got {shown(value)}; use at most 63 letters, digits and -_. with a letter or "
                "digit at each end, or make it an annotation",
            )


def _resource_faults(resources: Manifest, path: str) -> Iterator[Problem]:
    limits = resources.get("limits", {})
    for name, request in resources.get("requests", {}).items():
        here, limit = child_path(f"{path}.requests", name), limits.get(name)
        is_device = "/" in name and "kubernetes.io/" not in name
        if is_device and (limit is None or parse_quantity(limit) != parse_quantity(request)):
            yield Problem(here, f"a device needs an equal limit; write {request} under `limits`")
        elif limit is not None and parse_quantity(request) > parse_quantity(limit):
            yield Problem(here, f"got {request}, which is above the limit of {limit}; lower it")
    for side in ("limits", "requests"):
        if "gpu" in resources.get(side, {}):
            message = "is not a resource; name the vendor, as in nvidia.com/gpu"
            yield Problem(f"{path}.{side}.gpu", message)


def _size_surprises(resources: Manifest, path: str) -> Iterator[Problem]:
    for side in ("limits", "requests"):
        for name in ("memory", "ephemeral-storage"):
            size = str(resources.get(side, {}).get(name, ""))
            if size.endswith("m") and parse_quantity(size) < 2**20:
                message = f"got {size}, where m means thousandths of a byte; write {size[:-1]}Mi"
                yield Problem(f"{path}.{side}.{name}", message)


def _command_surprises(container: Manifest, path: str) -> Iterator[Problem]:
    command = container.get("command", ())
    if command and " " in command[0].strip():
        yield Problem(
            f"{path}.command[0]",
            "has a space, and would be taken whole as a program's name; "
            "give each word its own item, or start with `sh`, `-c`",
        )
    for field in ("command", "args"):
        for index, word in enumerate(container.get(field, ())):
            if flag := _LONG_DASH_FLAG.search(word):
                message = f"{shown(flag[1])} starts with a long dash; retype it as --"
                yield Problem(f"{path}.{field}[{index}]", message)
