"""What every job whose `mpirun` uses SSH needs: a key pair, and Open MPI's settings."""

from collections.abc import Iterator

from drawbar.common.diagnostics import Diagnostic
from drawbar.frameworks.base import Variable
from drawbar.frameworks.mpi.files import FOLDER, HOSTFILE
from drawbar.model.job import Role
from drawbar.model.kind import Manifest
from drawbar.model.labels import SSH_PRIVATE_KEY, SSH_PUBLIC_KEY, SSH_SECRET

ROOT_FOLDER = "/root/.ssh"
OPTIONS = "-o ConnectionAttempts=10"


def open_mpi_variables(slots: int, *, launcher_is_host: bool) -> Iterator[Variable]:
    """Open MPI 4 reads OMPI_MCA_*, and Open MPI 5 reads PRTE_MCA_*, which Kubeflow does not set."""
    for prefix, shell, added in (
        ("OMPI_MCA_orte", "OMPI_MCA_plm_rsh", False),
        ("PRTE_MCA_prte", "PRTE_MCA_plm_ssh", True),
    ):
        yield Variable(f"{prefix}_default_hostfile", f"{FOLDER}/{HOSTFILE}", drawbar_only=added)
        # With this, Open MPI 5 would not know its own machine's full name, and would dial it.
        if not (added and launcher_is_host):
            yield Variable(f"{prefix}_keep_fqdn_hostnames", "true", drawbar_only=added)
        yield Variable(f"{prefix}_set_default_slots", slots, drawbar_only=added)
        yield Variable(f"{shell}_args", OPTIONS, forced=False, drawbar_only=added)


def secret(name: str) -> Manifest:
    """The SSH Secret. The back end adds the keys, which need randomness and must stay private."""
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": SSH_SECRET}


def key_volume(name: str, secret_name: str, role: Role, folder: str) -> Manifest:
    """The volume that gives a role the job's keys, to be mounted at `folder`."""
    items = [
        {"key": SSH_PRIVATE_KEY, "path": "id_rsa", "mode": _key_mode(role, folder)},
        {"key": SSH_PUBLIC_KEY, "path": "id_rsa.pub", "mode": 0o644},
        {"key": SSH_PUBLIC_KEY, "path": "authorized_keys", "mode": 0o644},
    ]
    return {"name": name, "secret": {"secretName": secret_name, "items": items}}


def unusable_key(role: Role, folder: str) -> Iterator[Diagnostic]:
    """What `check` warns of in the role that logs in to the others."""
    if _has_fs_group(role) and _is_root(role, folder):
        yield Diagnostic(
            f"{role.path}.template.spec.securityContext.fsGroup",
            "lets that group read the job's private key, and ssh run as root then refuses the "
            "key; remove fsGroup, or run as another user",
        )


def _key_mode(role: Role, folder: str) -> int:
    """The private key's mode. root owns it, and ssh checks the mode only for its owner."""
    if _has_fs_group(role):
        return 0o640  # the kubelet would add the group's bit in any case
    return 0o600 if _is_root(role, folder) else 0o644


def _has_fs_group(role: Role) -> bool:
    return "fsGroup" in role.pod_spec.get("securityContext", {})


def _is_root(role: Role, folder: str) -> bool:
    context = role.pod_spec.get("securityContext", {}) | role.trainer.get("securityContext", {})
    if "runAsUser" in context:
        return bool(context["runAsUser"] == 0)
    # Where the image chooses the user, the folder tells whose home it is.
    return not context.get("runAsNonRoot") and f"{folder}/".startswith("/root/")
