"""Fits the remedy for a failure to its error and to the job's template.

Each function returns nothing if it knows no better than the general remedy for the reason.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from drawbar.common.text import head
from drawbar.findings.catalogue import Reason
from drawbar.findings.logs import Cause, fatal_cause, read_cause, unresolved_name
from drawbar.findings.logs.exits import SIGBUS, SIGKILL, SIGNALS, SIGTERM
from drawbar.model.job import Role
from drawbar.model.kind import Manifest
from drawbar.model.resources import gpu_count, pod_amounts
from drawbar.model.status import Failure

_QUOTED_PATH = re.compile(r"""['"](/[^'"\s]{1,200})['"]|(?<=[ :])(/[^\s:'"]{1,200}): """)
_HUB = re.compile(r"hugging|hfhub|gated|/api/(?:models|datasets)|/resolve/", re.IGNORECASE)
_BAD_GPU_CODE = re.compile("illegal memory access|device-side assert|launch failure|misaligned")
_NO_PIP, _NO_INDEX = 10, 11  # exit codes of `installer/install.py`
_SECRET_NAMES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")


class Facts(Struct, frozen=True):
    failure: Failure
    cause: Cause | None
    role: Role | None  # if its training container is the one that failed, on a cluster
    earlier: Sequence[Failure]
    is_local: bool

    @property
    def said(self) -> str:
        return f"{self.cause.error} {self.cause.caused_by}" if self.cause else ""

    @property
    def path(self) -> str:
        """The absolute path that the error names."""
        match = _QUOTED_PATH.search(self.said)
        return match[1] or match[2] if match else ""


def fitted(
    reason: Reason, failures: Sequence[Failure], role: Role | None, *, is_local: bool
) -> str | None:
    """The remedy for the last of a job's failures."""
    if not failures or failures[-1].reason != reason.name or reason not in _FITTERS:
        return None
    *earlier, failure = failures
    facts = Facts(failure, fatal_cause(failure.exit_code, failure.output), role, earlier, is_local)
    return _FITTERS[reason](facts)


def _program(facts: Facts) -> str | None:
    cause, code = facts.cause, facts.failure.exit_code or 0
    signal = code - 128 if code - 128 in SIGNALS else cause.signal if cause else None
    if signal and (not cause or cause.signal):
        return _signal(signal, facts)
    if not cause:
        is_unsure = read_cause(facts.failure.output)
        return "The log does not show what ended the program. Read its end." if is_unsure else None
    if "SignalException" in cause.error:
        return _signal(SIGTERM, facts)
    if _BAD_GPU_CODE.search(cause.error):
        return (
            "Run with CUDA_LAUNCH_BLOCKING=1 to find the call that fails; an index or a label out "
            "of range is the usual cause. If it fails on only one node, suspect that node's GPU."
        )
    if "No such file or directory" in cause.error and not facts.is_local:
        return _missing_file(facts)
    return None


def _signal(signal: int, facts: Facts) -> str:
    if signal == SIGKILL:
        who = "someone" if facts.is_local else "a liveness probe or someone on the node"
        return f"The program was killed, by the kernel for lack of memory or by {who}."
    if signal == SIGTERM:
        return "The program was told to stop. Look for what sent it SIGTERM."
    if signal == SIGBUS:
        return "SIGBUS most often means that /dev/shm is full, or that a mapped file was cut short."
    where = "Set PYTHONFAULTHANDLER=1 to see where, and check"
    return (
        f"Native code crashed. {'Check' if facts.cause and facts.cause.file else where} that the "
        "libraries' builds match one another and the hardware."
    )


def _missing_file(facts: Facts) -> str:
    if volume := _volume_at(facts.role, facts.path):
        return f"Check the path, and that the volume {volume['name']} holds that file."
    if facts.path and facts.role:
        return (
            f"No volume is mounted where {facts.path} would be. Correct the path, mount the volume "
            "that has it, or add it to the image."
        )
    return "Check the path against the container's workingDir, its volumes and the image."


def _shared_memory(facts: Facts) -> str | None:
    volume = _volume_at(facts.role, "/dev/shm")
    if not volume:
        return None
    fewer = "or use fewer data loader workers or a smaller prefetch_factor."
    folder = volume.get("emptyDir") or {}
    if limit := folder.get("sizeLimit"):
        return f"Raise the sizeLimit of the volume {volume['name']}, which is now {limit}, {fewer}"
    if folder.get("medium") == "Memory":
        return f"/dev/shm can grow only to the pod's memory limit. Raise that, {fewer}"
    return f"Make the volume {volume['name']} an emptyDir with medium: Memory, {fewer}"


def _disk(facts: Facts) -> str | None:
    fewer = "or write less, for example by keeping fewer checkpoints."
    volume = _volume_at(facts.role, facts.path)
    if claim := (volume.get("persistentVolumeClaim") or {}).get("claimName"):
        return f"Free space on the claim {claim} or enlarge it, {fewer}"
    if limit := (volume.get("emptyDir") or {}).get("sizeLimit"):
        return f"Raise the sizeLimit of the volume {volume['name']}, which is now {limit}, {fewer}"
    if facts.role and facts.path and (not volume or "emptyDir" in volume):
        return f"{facts.path} is on the node's own disk. Write to a volume with room, {fewer}"
    return None


def _permission(facts: Facts) -> str | None:
    if not (role := facts.role):
        return None
    mount = _mount_at(role, facts.path)
    context = {
        **(role.pod_spec.get("securityContext") or {}),
        **(role.trainer.get("securityContext") or {}),
    }
    user = f"User {context['runAsUser']}" if "runAsUser" in context else "The container's user"
    if "read-only" in facts.said.lower():
        if mount.get("readOnly"):
            return f"Write elsewhere, or remove readOnly from the mount at {mount['mountPath']}."
        if mount:
            return f"The volume {mount.get('name')} is read-only. Write elsewhere."
        if context.get("readOnlyRootFilesystem"):
            return "The container has readOnlyRootFilesystem. Mount an emptyDir where it writes."
        return None
    if mount:
        group = "" if "fsGroup" in context else "Set securityContext.fsGroup, or "
        return f"{user} may not use that path in the volume {mount.get('name')}. " + (
            f"{group}have its owner or mode changed."
            if group
            else "Have its owner or mode changed."
        )
    folder = role.trainer.get("workingDir")
    here = f"the working directory, {folder}" if folder else "the working directory"
    return (
        f"{user} may not write to {facts.path or here}, which is part of the image. Mount an "
        "emptyDir or another writable volume, and point workingDir, HOME or the output path at it."
    )


def _gpu_fault(facts: Facts) -> str | None:
    node = facts.failure.node
    if facts.is_local or not node:
        return None
    faults = [each for each in facts.earlier if each.reason == facts.failure.reason]
    nodes = sorted({node, *(each.node for each in faults if each.node)})
    lead = f"All {len(faults) + 1} such failures were on {node}. " if faults else ""
    return (
        f"{lead if len(nodes) == 1 else ''}Report {' and '.join(nodes)} to your cluster's "
        "administrator. Until the GPU is repaired, avoid its node with a nodeAffinity of "
        f"kubernetes.io/hostname NotIn [{', '.join(nodes)}]."
    )


def _gpu_unavailable(facts: Facts) -> str | None:
    if re.search("ordinal|Duplicate GPU", facts.said):
        return "Start no more processes in a pod than it has GPUs, and choose one by LOCAL_RANK."
    if (
        re.search("kernel image|insufficient|too old|not compiled", facts.said)
        and not facts.is_local
    ):
        return "Use a build of the framework that fits this GPU and its driver."
    if facts.role and not gpu_count(pod_amounts(facts.role.pod_spec)):
        return "The template asks for no GPU. Add one to resources.limits, as in nvidia.com/gpu: 1."
    if facts.role:
        return "The pod asks for a GPU, so show the error to your cluster's administrator."
    return None


def _has_token(role: Role | None) -> bool:
    variables = (role.trainer.get("env") if role else None) or ()
    return any(each.get("name") in _SECRET_NAMES for each in variables)


def _access(facts: Facts) -> str | None:
    if not _HUB.search(facts.said):
        return None
    check = "the repository's name, and that the token's account has been granted access to it."
    if _has_token(facts.role):
        return f"The template sets a token. Check that it is still valid, {check}"
    source = "" if facts.is_local else " from a Secret"
    return f"Set HF_TOKEN{source}, if the job has no token yet. Check {check}"


def _rate_limit(facts: Facts) -> str | None:
    if not _has_token(facts.role):
        return None
    return "Download once, to a volume that the replicas share, and not in every process."


def _peer(facts: Facts) -> str | None:
    names = (unresolved_name(line) for line in reversed(facts.failure.output.split("\n")))
    name = next(filter(None, names), None)
    if not name or "connect" not in facts.said.lower():
        return None
    return (
        f"The name {head(name, 100)} did not resolve. If it is a replica's, see why that one was "
        "not running. If not, take the address from the job's variables, such as MASTER_ADDR."
    )


def _requirements(facts: Facts) -> str | None:
    if facts.failure.exit_code == _NO_PIP:
        return "Use an image that has pip, or put the packages in the image."
    if facts.failure.exit_code == _NO_INDEX:
        return (
            "Name an index that pods can reach with --env PIP_INDEX_URL=URL, or a proxy with --env "
            "HTTPS_PROXY=URL. With neither, put the packages in the image, or as wheels on a "
            "--volume with --env PIP_FIND_LINKS=PATH --env PIP_NO_INDEX=1."
        )
    return None


def _mount_at(role: Role | None, path: str) -> Manifest:
    mounts = (role.trainer.get("volumeMounts") if role and path else None) or ()
    above = (m for m in mounts if PurePosixPath(path).is_relative_to(m.get("mountPath") or "-"))
    return max(above, key=lambda mount: len(mount["mountPath"]), default={})


def _volume_at(role: Role | None, path: str) -> Manifest:
    name = _mount_at(role, path).get("name")
    volumes = (role.pod_spec.get("volumes") if role and name else None) or ()
    return next((volume for volume in volumes if volume.get("name") == name), {})


_FITTERS: dict[Reason, Callable[[Facts], str | None]] = {
    Reason.ReplicaFailed: _program,
    Reason.RequirementsFailed: _requirements,
    Reason.SharedMemoryFull: _shared_memory,
    Reason.DiskFull: _disk,
    Reason.PermissionDenied: _permission,
    Reason.GPUFault: _gpu_fault,
    Reason.GPUUnavailable: _gpu_unavailable,
    Reason.AccessDenied: _access,
    Reason.RateLimited: _rate_limit,
    Reason.PeerTimeout: _peer,
    Reason.PeerLost: _peer,
}
