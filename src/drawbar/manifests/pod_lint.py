"""Finds the mistakes in a job's pod templates that their schema accepts."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import structs

from drawbar.apis.fields import pod_template
from drawbar.apis.schema import conform, may_be_newer, walk
from drawbar.common.diagnostics import Diagnostic
from drawbar.common.quantities import parse_quantity
from drawbar.common.spelling import shown, suggest
from drawbar.manifests.pod_rules import pod_faults
from drawbar.manifests.pod_values import CONTAINER, metadata_faults, select
from drawbar.manifests.script_lint import denied_writes, hidden_failures, is_writable
from drawbar.model.job import Job, Role
from drawbar.model.kind import Manifest

_LONG_DASH_FLAG = re.compile("(?:^|\\s)([\u2013\u2014]-?[a-z][\\w-]*)")
# Choices that no release of Kubernetes has added to in years.
_CLOSED_ENUMS = (
    *("imagePullPolicy", "pullPolicy", "terminationMessagePolicy", "dnsPolicy", "protocol"),
    *("scheme", "effect", "whenUnsatisfiable", "fsGroupChangePolicy", "mountPropagation"),
    *("accessModes", "type"),
)
_OTHER_OPERATORS = ("Equal", "Equals", "NotEqual", "In", "NotIn")  # mixed up between two fields
_DEFAULT_SHM_BYTES = 64 * 2**20
_SLOW_START_SECONDS = 300  # loading a model or its data often takes minutes


def pod_errors(
    job: Job, completed: Callable[[Role], Manifest] = lambda role: role.template
) -> Iterator[Diagnostic]:
    """Why the API server would refuse the job, or its pods.

    `completed` gives a role's template with what the job's kind adds to it. Only the command line
    asks this: for a stored job the API server itself decides.
    """
    yield from metadata_faults({"labels": job.labels, "annotations": job.annotations}, "metadata")
    for role in job.roles:
        yield from (problem for problem in _unlisted_choices(role) if problem.is_error)
        mistyped: list[Diagnostic] = []
        template = conform(role.template, pod_template(), "", mistyped)
        if not mistyped:  # reading the file has reported those
            yield from pod_faults(template, completed(role), f"{role.path}.template")


def without_mistyped_fields(job: Job) -> Job:
    """The job as warnings may read it. Reading its file has reported what is left out."""
    roles = (
        structs.replace(role, template=conform(role.template, pod_template(), "", []))
        for role in job.roles
    )
    return structs.replace(job, roles=tuple(roles))


def pod_warnings(job: Job) -> Iterator[Diagnostic]:
    """What would be accepted, and is unlikely to do what was meant."""
    for role in job.roles:
        yield from (problem for problem in _unlisted_choices(role) if not problem.is_error)
        written = role.pod_spec.get("restartPolicy")
        if written and written != role.restart_policy:
            yield Diagnostic(
                f"{role.path}.template.spec.restartPolicy",
                f"{shown(written)} is overridden by the role's policy, {role.restart_policy}; "
                "move it up, beside `replicas`",
            )
        for container, path in select(role.pod_spec, CONTAINER, f"{role.path}.template.spec"):
            yield from _command_warnings(container, path)
            yield from denied_writes(role.pod_spec, container, path)
            yield from _size_warnings(container.get("resources", {}), f"{path}.resources")
            if "restartPolicy" in container and container in role.pod_spec["containers"]:
                yield Diagnostic(
                    f"{path}.restartPolicy",
                    "is refused or ignored on a container before Kubernetes 1.35; "
                    "to restart a replica that fails, use the role's policy",
                )
            names = Counter(variable["name"] for variable in container.get("env", ()))
            for name in (name for name, count in names.items() if count > 1):
                yield Diagnostic(f"{path}.env", f"sets {name} twice, and the last wins; remove one")
        for container, path in select(
            role.pod_spec, "initContainers.*", f"{role.path}.template.spec"
        ):
            if container.get("restartPolicy") != "Always":
                yield from hidden_failures(container, path)
        yield from _small_shared_memory(role)
        if not role.is_idle:
            yield from hidden_failures(role.trainer, role.trainer_path)
            yield from _trainer_warnings(role)
    gang = job.policy.scheduling.min_available
    if job.roles and gang and gang > job.size:
        yield Diagnostic(
            "spec.runPolicy.schedulingPolicy.minAvailable",
            f"got {gang}, so a gang scheduler would wait for ever; write {job.size} or less",
        )


def _unlisted_choices(role: Role) -> Iterator[Diagnostic]:
    """Errors and warnings for enum values that the schema accepts in case they are new."""
    for here, key, word, inner, _ in walk(role.template, pod_template(), f"{role.path}.template"):
        is_unlisted = inner and isinstance(word, str) and word not in inner.get("enum", [word])
        if inner and is_unlisted and may_be_newer(word, inner):
            is_wrong = key in _CLOSED_ENUMS or (key == "operator" and word in _OTHER_OPERATORS)
            note = "" if is_wrong else ", which only a newer Kubernetes could accept"
            message = f"got {shown(word)}{note}; {suggest(word, inner['enum'])}"
            yield Diagnostic(here, message, "error" if is_wrong else "warning")


def _trainer_warnings(role: Role) -> Iterator[Diagnostic]:
    trainer, path = role.trainer, role.trainer_path
    if (probe := trainer.get("livenessProbe")) and not trainer.get("startupProbe"):
        checks = (probe.get("failureThreshold") or 3) * (probe.get("periodSeconds") or 10)
        if (seconds := probe.get("initialDelaySeconds", 0) + checks) < _SLOW_START_SECONDS:
            yield Diagnostic(
                f"{path}.livenessProbe",
                f"kills a trainer that takes over {seconds} s to start, as when it loads a model; "
                "add a startupProbe, or use the annotation drawbar/stall-timeout instead",
            )
    is_read_only = trainer.get("securityContext", {}).get("readOnlyRootFilesystem")
    mounts = [m for m in trainer.get("volumeMounts", ()) if not m["mountPath"].startswith("/dev/")]
    if is_read_only and not any(is_writable(role.pod_spec, mount) for mount in mounts):
        yield Diagnostic(
            f"{path}.securityContext.readOnlyRootFilesystem",
            "leaves the program nowhere to write, not even temporary files; "
            "mount an emptyDir at /tmp",
        )


def _small_shared_memory(role: Role) -> Iterator[Diagnostic]:
    mounts = role.trainer.get("volumeMounts", ())
    names = [mount["name"] for mount in mounts if mount["mountPath"].rstrip("/") == "/dev/shm"]
    for volume, path in select(role.pod_spec, "volumes.*", f"{role.path}.template.spec"):
        size = volume.get("emptyDir", {}).get("sizeLimit", 0)
        if volume["name"] in names and 0 < parse_quantity(size) <= _DEFAULT_SHM_BYTES:
            yield Diagnostic(
                f"{path}.emptyDir.sizeLimit",
                f"got {size}, so /dev/shm is no larger than the default 64 MiB, which NCCL and "
                "data loaders outgrow; raise it to 1Gi or more",
            )


def _size_warnings(resources: Manifest, path: str) -> Iterator[Diagnostic]:
    for side in ("limits", "requests"):
        for name in ("memory", "ephemeral-storage"):
            size = str(resources.get(side, {}).get(name, ""))
            if size.endswith("m") and parse_quantity(size) < 2**20:
                message = f"got {size}, where m means thousandths of a byte; write {size[:-1]}Mi"
                yield Diagnostic(f"{path}.{side}.{name}", message)


def _command_warnings(container: Manifest, path: str) -> Iterator[Diagnostic]:
    command = container.get("command", ())
    if command and " " in command[0].strip():
        yield Diagnostic(
            f"{path}.command[0]",
            "has a space, and would be taken whole as a program's name; "
            "give each word its own item, or start with `sh`, `-c`",
        )
    for field in ("command", "args"):
        for index, word in enumerate(container.get(field, ())):
            if flag := _LONG_DASH_FLAG.search(word):
                message = f"{shown(flag[1])} starts with a long dash; retype it as --"
                yield Diagnostic(f"{path}.{field}[{index}]", message)
