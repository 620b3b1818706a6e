"""Parses a `kubeflow.org/v1` manifest into a `Job`.

Parsing never raises. A faulty field takes its default and yields a `Diagnostic`, and a known role
is kept wherever it can be, because a job that already runs must still be reconciled.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import structs

from drawbar.apis import fields
from drawbar.apis.kubeflow_v1.kinds import V1Kind
from drawbar.apis.kubeflow_v1.versions import upgrade
from drawbar.apis.names import DNS_LABEL, SERVICE_NAME, SERVICE_NAME_RULE
from drawbar.apis.schema import ANY_OBJECT, STRING, as_written, child_path, conform, fault, record
from drawbar.common.diagnostics import Diagnostic
from drawbar.common.spelling import shown, suggest
from drawbar.frameworks.base import RoleKind
from drawbar.model.job import MANAGED_BY_KUEUE, MAX_REPLICAS, Job, Role, RunPolicy, SchedulingPolicy
from drawbar.model.kind import Kind, Manifest
from drawbar.model.status import Condition, Status

_METADATA = record(
    name=STRING, namespace=STRING, uid=STRING, labels=fields.STRINGS, annotations=fields.STRINGS
)
_ROLE = record(
    replicas=fields.REPLICAS, restartPolicy=fields.RESTART_POLICY, template=fields.TEMPLATE_OUTLINE
)


def parse_head(kind: Kind, manifest: Manifest, *, names_services: bool) -> Job:
    """Parse the metadata into a `Job` that has no roles or status yet."""
    problems: list[Diagnostic] = []
    written = _object(manifest.get("metadata"), "metadata", problems)
    wanted = {key: written.get(key) for key in _METADATA["properties"]}
    metadata = conform(wanted, _METADATA, "metadata", problems)
    if not any(problem.path in ("metadata", "metadata.name") for problem in problems):
        problems += _name_problems(metadata, names_services)
    _object(manifest.get("spec"), "spec", problems)
    return Job(
        kind=kind,
        name=metadata.get("name", ""),
        namespace=metadata.get("namespace") or "default",
        uid=metadata.get("uid", ""),
        created=_seconds(written.get("creationTimestamp")),
        edited=_edit_time(written.get("managedFields")),
        deleting=bool(written.get("deletionTimestamp")),
        labels=metadata.get("labels", {}),
        annotations=metadata.get("annotations", {}),
        problems=tuple(problems),
    )


def parse_job(kind: V1Kind, manifest: Manifest) -> Job:
    problems: list[Diagnostic] = []
    manifest = _object(manifest, "manifest", problems)
    head = parse_head(kind, manifest, names_services=kind.names_services)
    problems += head.problems
    upgraded = upgrade(kind, manifest)
    spec, origins = upgraded.spec, upgraded.origins
    problems += upgraded.problems
    roles = _roles(kind, spec.get(kind.replica_field), problems)
    policy = _policy(kind, spec.get("runPolicy"), problems)
    given = {key: spec.get(key) for key in kind.options}
    options = conform(given, record(**kind.options), "spec", problems)
    if origins:
        roles = [structs.replace(role, path=as_written(role.path, origins)) for role in roles]
    return structs.replace(
        head,
        roles=tuple(roles),
        roles_path=f"spec.{kind.replica_field}",
        naming=kind.naming,
        empty_roles=tuple(as_written(path, origins) for path in _empty_roles(kind, spec)),
        policy=policy,
        options=options,
        problems=tuple(Diagnostic(as_written(p.path, origins), p.message) for p in problems),
        status=parse_status(manifest.get("status")),
    )


def parse_status(written: Any) -> Status:
    """Parse the valid parts of a status. Others write to it too, and an ended job stays ended."""
    if not isinstance(written, dict) or isinstance(written.get("replicaStatuses"), list):
        return Status()
    if "phase" in written and "conditions" not in written:
        return Status()
    try:
        return msgspec.convert(written, Status)
    except (ValueError, OverflowError):
        pass
    written = conform(written, {}, "status", [])
    conditions = written.get("conditions")
    written["conditions"] = [
        _valid_fields(condition, Condition, {"type": "", "status": ""})
        for condition in (conditions if isinstance(conditions, list) else ())
        if isinstance(condition, dict) and isinstance(condition.get("type"), str)
    ]
    return msgspec.convert(_valid_fields(written, Status, {}), Status)


def _valid_fields(written: Manifest, struct: type, base: Manifest) -> Manifest:
    kept = dict(base)
    for key, value in written.items():
        try:
            msgspec.convert({**base, key: value}, struct)
        except (ValueError, OverflowError):
            continue
        kept[key] = value
    return kept


def _edit_time(writes: object) -> float:
    entries = writes if isinstance(writes, list) else ()
    edits = (each for each in entries if isinstance(each, dict))
    times = (_seconds(each.get("time")) for each in edits if each.get("subresource") != "status")
    return max(times, default=0.0)


def _seconds(written: object) -> float:
    try:
        return msgspec.convert(written, datetime).timestamp()
    except (ValueError, OverflowError):
        return 0.0


def _object(value: Any, path: str, problems: list[Diagnostic]) -> Manifest:
    if isinstance(value, dict):
        return value
    if value is not None:
        problems.append(Diagnostic(path, fault(value, ANY_OBJECT) or ""))
    return {}


def _name_problems(metadata: Manifest, names_services: bool) -> Iterator[Diagnostic]:
    if not (name := metadata.get("name")):
        yield Diagnostic("metadata.name", "is missing; give the job a name")
    elif names_services:
        yield from service_name_problems(name)
    elif not all(map(DNS_LABEL.fits, name.split("."))):
        yield Diagnostic("metadata.name", f"got {shown(name)}; {DNS_LABEL.remedy}")
    yield from DNS_LABEL.faults(metadata.get("namespace"), "metadata.namespace")


def service_name_problems(name: str) -> Iterator[Diagnostic]:
    if not SERVICE_NAME.fits(name):
        message = f"got {shown(name)}, which cannot name a Service; {SERVICE_NAME_RULE}"
        yield Diagnostic("metadata.name", message)


def _policy(kind: V1Kind, written: Any, problems: list[Diagnostic]) -> RunPolicy:
    path = "spec.runPolicy"
    policy = conform(_object(written, path, problems), kind.run_policy, path, problems)
    scheduling = policy.get("schedulingPolicy", {})
    return RunPolicy(
        clean_pod_policy=policy.get("cleanPodPolicy", "None"),
        ttl_seconds=policy.get("ttlSecondsAfterFinished"),
        deadline_seconds=policy.get("activeDeadlineSeconds"),
        backoff_limit=policy.get("backoffLimit"),
        suspend=policy.get("suspend", False),
        managed_elsewhere=policy.get("managedBy") == MANAGED_BY_KUEUE,
        scheduling=SchedulingPolicy(
            min_available=scheduling.get("minAvailable"),
            queue=scheduling.get("queue"),
            min_resources=scheduling.get("minResources"),
            priority_class=scheduling.get("priorityClass"),
            schedule_timeout_seconds=scheduling.get("scheduleTimeoutSeconds"),
        ),
    )


def _roles(kind: V1Kind, written: Any, problems: list[Diagnostic]) -> list[Role]:
    path = f"spec.{kind.replica_field}"
    before = len(problems)
    written = _object(written, path, problems)
    keys = _role_keys(kind, written, path, problems)
    roles: list[Role] = []
    for role_kind in kind.roles:
        key = keys.get(role_kind.name)
        role = key and _role(kind, role_kind, written[key], f"{path}.{key}", problems)
        if role:
            # Roles often have one template, which is most of the memory that a job takes.
            same = (other.template for other in roles if other.template == role.template)
            roles.append(structs.replace(role, template=next(same, role.template)))
        elif role_kind.required:
            problems.append(Diagnostic(path, f"has no {role_kind.name}; add one, with replicas: 1"))
    if not roles and len(problems) == before:
        names = " or ".join(role.name for role in kind.roles[:3])
        message = f"has no replicas; add a {names}, with replicas: 1 or more"
        problems.append(Diagnostic(path, message))
    if (size := sum(role.replicas for role in roles)) > MAX_REPLICAS:
        message = f"has {size} replicas, where a job may have {MAX_REPLICAS}; ask for fewer"
        problems.append(Diagnostic(path, message))
    return roles


def _empty_roles(kind: V1Kind, spec: Manifest) -> list[str]:
    written = spec.get(kind.replica_field)
    return [
        child_path(f"spec.{kind.replica_field}", key)
        for key, role in (written.items() if isinstance(written, dict) else ())
        if isinstance(role, dict) and role.get("replicas") == 0
    ]


def _role_keys(
    kind: V1Kind, written: Manifest, path: str, problems: list[Diagnostic]
) -> dict[str, str]:
    """The key that each role is written under."""
    names = {role.name.lower(): role.name for role in kind.roles}
    keys = {name: name for name in names.values() if written.get(name) is not None}
    for key, value in written.items():
        if key in keys or value is None:
            continue
        name = names.get(str(key).lower())
        if name in keys:
            problems.append(Diagnostic(child_path(path, key), f"repeats {keys[name]}; keep one"))
            continue
        if name:
            keys[name] = key
        if not (name and kind.any_case_roles):
            message = f"is not a role of {kind.name}; {suggest(str(key), names.values())}"
            problems.append(Diagnostic(child_path(path, key), message))
    return keys


def _role(
    kind: V1Kind, role_kind: RoleKind, written: Any, path: str, problems: list[Diagnostic]
) -> Role | None:
    found: list[Diagnostic] = []
    role = conform(written, _ROLE, path, found) or {}
    replicas = role.get("replicas", role_kind.default_replicas)
    if role_kind.single and replicas > 1:
        message = f"got {replicas}, must be 1; add Workers instead"
        found.append(Diagnostic(f"{path}.replicas", message))
        replicas = 1
    problems += found
    if not replicas:
        return None
    template = role.get("template", {})
    pod = template.setdefault("spec", {})
    containers = pod.setdefault("containers", [])
    # What `conform` removed is already reported, and has shifted the indexes.
    reported = {problem.path for problem in found}
    missing = list(container_problems(pod, f"{path}.template.spec"))
    trainer = _trainer(kind, containers, f"{path}.template.spec.containers", missing)
    problems += (each for each in missing if not _is_reported(each.path, reported))
    ports = (p for p in trainer.get("ports", ()) if kind.port_name == p.get("name", ""))
    return Role(
        name=role_kind.name,
        replicas=replicas,
        template=template,
        restart_policy=role.get("restartPolicy") or kind.restart_policy,
        container=trainer.get("name") or kind.container or "",
        port=next((port["containerPort"] for port in ports), kind.port),
        path=path,
        port_name=kind.port_name or "",
        is_idle=role_kind.idle,
    )


def _is_reported(path: str, reported: set[str]) -> bool:
    """Whether the field, one above it or its first item is known to be faulty."""
    above = (path[: dot.start()] for dot in re.finditer(r"\.", path))
    return not reported.isdisjoint((path, f"{path}[0]", *above))


def container_problems(pod: Manifest, path: str) -> Iterator[Diagnostic]:
    """Also gives a container that has no name an empty one."""
    if not pod["containers"]:
        yield Diagnostic(f"{path}.containers", "is missing; add a container with an image")
    names = set()
    for field in ("initContainers", "containers"):
        for index, container in enumerate(pod.get(field, ())):
            here = f"{path}.{field}[{index}]"
            name = container.setdefault("name", "")
            if not name:
                yield Diagnostic(f"{here}.name", "is missing; give the container a name")
            elif name in names:
                message = f"got {shown(name)}, which another container has; rename one"
                yield Diagnostic(f"{here}.name", message)
            else:
                yield from DNS_LABEL.faults(name, f"{here}.name")
            names.add(name)
            if not container.get("image", "").strip():
                yield Diagnostic(f"{here}.image", "is missing; name the image to run")


def _trainer(
    kind: V1Kind, containers: list[Manifest], path: str, problems: list[Diagnostic]
) -> Manifest:
    for container in containers:
        if container["name"] == kind.container:
            return container
    if kind.container and len(containers) > 1:
        message = f"has none named {kind.container}; give that name to the one that trains"
        problems.append(Diagnostic(path, message))
    return containers[0] if containers else {}
