"""Which volume holds a path in a container, and whether its files outlast the pod."""

import posixpath
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from drawbar.model.kind import Manifest

_ENDS_WITH_POD = {
    "emptyDir",
    "ephemeral",
    "configMap",
    "secret",
    "downwardAPI",
    "projected",
    "image",
}


class Mount(NamedTuple):
    mount: Manifest
    volume: Manifest

    @property
    def path(self) -> PurePosixPath:
        return normal_path(self.mount["mountPath"])

    @property
    def is_lasting(self) -> bool:
        """A volume with only a name is an `emptyDir`."""
        return bool(self.volume.keys() - _ENDS_WITH_POD - {"name"})

    @property
    def is_on_node(self) -> bool:
        return "hostPath" in self.volume

    @property
    def is_read_only(self) -> bool:
        sources = (each for each in self.volume.values() if isinstance(each, dict))
        return any(each.get("readOnly") for each in (self.mount, *sources))


def normal_path(path: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath(f"/{path.lstrip('/')}"))


def mounts_of(pod: Manifest, container: Manifest) -> list[Mount]:
    volumes = {volume.get("name"): volume for volume in pod.get("volumes") or ()}
    mounts = (m for m in container.get("volumeMounts") or () if m.get("mountPath"))
    return [
        Mount(each, volumes[each.get("name")]) for each in mounts if each.get("name") in volumes
    ]


def lasting_mount(mounts: Iterable[Mount], path: PurePosixPath) -> Mount | None:
    """The innermost mount that holds the path, if its files outlast the pod."""
    holders = (each for each in mounts if path.is_relative_to(each.path))
    holder = max(holders, key=lambda each: len(each.path.parts), default=None)
    return holder if holder and holder.is_lasting else None
