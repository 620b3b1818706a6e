"""Code that is sent with a job in a ConfigMap, and how pods mount it.

The working directory is an `emptyDir` with the files mounted into it. So the program can write
beside them, they are plain files and not a ConfigMap's links, and the image needs no tool.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from drawbar.model.job import Job
from drawbar.model.kind import Manifest

CODE = "drawbar/code"  # an annotation of the job that is not a setting
FOLDER = "/code"
MAX_FILES = 500  # each is listed in every pod
MAX_MOUNTS = 100  # each slows a container's start, so beyond this whole folders are mounted
_VOLUME = "drawbar-code"
_WORKING_VOLUME = "drawbar-work"
_TOP = "files"  # a volume's paths may not start with `..`, which a file's name may


class Code(Struct, frozen=True, rename="camel", omit_defaults=True):
    config_map: str
    # From the folder, with `/` between the parts.
    paths: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_FILES)]
    executable: tuple[int, ...] = ()  # indexes into `paths`

    @property
    def annotation(self) -> dict[str, str]:
        """For a job that has no pod template of its own to mount it in."""
        return {CODE: msgspec.json.encode(self).decode()}

    def obstacle(self, trainer: Manifest) -> str:
        """The path of a mount of the container's own that is in the code's way, or ""."""
        ours = {mount["mountPath"] for mount in self._mounts()}
        for mount in _not_ours(trainer.get("volumeMounts", ())):
            path = PurePosixPath(mount.get("mountPath", ""))
            hides_code = path != PurePosixPath("/") and any(
                PurePosixPath(each).is_relative_to(path) for each in ours
            )
            if hides_code or ours.difference([FOLDER]).intersection(map(str, path.parents)):
                return str(path)
        return ""

    def mount(self, pod: Manifest, trainer: Manifest) -> None:
        """Set fields of a pod's spec and its training container, which must be copies."""
        items = [
            {"key": key_of(number, path), "path": f"{_TOP}/{path}"}
            | ({"mode": 0o755} if number in self.executable else {})
            for number, path in enumerate(self.paths)
        ]
        # A job that was saved from a cluster brings the mounts of its old code along.
        theirs = _not_ours(trainer.get("volumeMounts", ()))
        trainer.update(workingDir=FOLDER, volumeMounts=[*self._mounts(), *theirs])
        pod["volumes"] = [
            *_not_ours(pod.get("volumes", ())),
            {"name": _WORKING_VOLUME, "emptyDir": {}},
            {"name": _VOLUME, "configMap": {"name": self.config_map, "items": items}},
        ]

    def _mounts(self) -> list[Manifest]:
        files = (
            {"name": _VOLUME, "mountPath": f"{FOLDER}/{path}", "subPath": f"{_TOP}/{path}"}
            for path in mounted_paths(self.paths)
        )
        return [{"name": _WORKING_VOLUME, "mountPath": FOLDER}, *files]


def annotated_code(job: Job) -> Code | None:
    """The code that the job's annotation names, if it has one that can be read."""
    try:
        return msgspec.json.decode(job.annotations.get(CODE, ""), type=Code)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def config_map_of(job: Job) -> str | None:
    """The name of the ConfigMap that has the job's code."""
    volumes = (volume for role in job.roles for volume in role.pod_spec.get("volumes") or ())
    ours = (volume.get("configMap") or {} for volume in volumes if volume.get("name") == _VOLUME)
    named = code.config_map if (code := annotated_code(job)) else None
    return next((source.get("name") for source in ours), named)


def mounted_paths(paths: Sequence[str]) -> list[str]:
    if len(paths) <= MAX_MOUNTS:
        return list(paths)
    return list(dict.fromkeys(path.partition("/")[0] for path in paths))


def key_of(number: int, path: str) -> str:
    """A file's key in the ConfigMap."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", path.rpartition("/")[2])
    return f"{number}-{name[-40:]}"


def _not_ours(entries: Sequence[Manifest]) -> list[Manifest]:
    return [entry for entry in entries if entry.get("name") not in (_VOLUME, _WORKING_VOLUME)]
