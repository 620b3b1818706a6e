"""The three parts of an install, each in the order in which it must be applied."""

from collections.abc import Iterable

from drawbar.apis.base import Api
from drawbar.install import monitoring, rbac, workload
from drawbar.install.choices import Install, head
from drawbar.model.kind import Manifest


def definitions(apis: Iterable[Api]) -> list[Manifest]:
    return [each for api in apis for each in api.definitions()]


def namespace(name: str) -> Manifest:
    manifest = head("v1", "Namespace", name)
    manifest["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "restricted"
    return manifest


def operator(install: Install) -> list[Manifest]:
    """Everything that can be deleted without deleting a job."""
    return [
        *rbac.operator_access(install),
        *rbac.lease_access(install),
        *rbac.user_roles(install),
        workload.metrics_service(install),
        workload.deployment(install),
        workload.disruption_budget(install),
        *(monitoring.monitors(install) if install.is_monitored else ()),
        *rbac.runtime_readers(install),
        *rbac.version_readers(install),
    ]
