"""What identifies a kind of object. How a kind of job is read and run is up to its `Api`."""

from typing import Any, Literal

from msgspec import Struct

RestartPolicy = Literal["Never", "OnFailure", "Always", "ExitCode"]
Manifest = dict[str, Any]


def metadata_of(manifest: Manifest) -> Manifest:
    """An unchecked object's metadata; empty if that is absent or not a map."""
    metadata = manifest.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


class FieldPaths(Struct, frozen=True):
    """Where a kind's manifests have the fields that commands change and remedies name."""

    suspend: str = "spec.runPolicy.suspend"
    backoff_limit: str = "spec.runPolicy.backoffLimit"
    deadline: str = "spec.runPolicy.activeDeadlineSeconds"
    memory_limit: str = "resources.limits.memory"
    restart_policy: str = "restartPolicy"  # empty if disrupted pods always restart


class Kind(Struct, frozen=True, eq=False, kw_only=True):
    group: str
    version: str
    name: str
    namespaced: bool = True
    framework: str = ""  # the `framework` label of metrics
    paths: FieldPaths = FieldPaths()

    @property
    def singular(self) -> str:
        return self.name.lower()

    @property
    def plural(self) -> str:
        return f"{self.singular}s"

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}"

    @property
    def controller(self) -> str:
        """The `operator-name` label, which Kueue selects pods by, and the source of Events."""
        return f"{self.singular}-controller"
