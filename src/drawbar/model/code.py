"""Code that is sent with a job in ConfigMaps, and how pods mount it and install its requirements.

The working directory is an `emptyDir`, so the program can write there. Code that fits one ConfigMap
is mounted into it file by file, and so needs no tool in the image. Larger code is an archive in
several ConfigMaps, which an init container unpacks.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from drawbar.common.text import literal
from drawbar.model.job import Job
from drawbar.model.kind import Manifest
from drawbar.model.resources import neutral_resources

CODE = "drawbar/code"  # an annotation of the job that is not a setting
FOLDER = "/code"
MAX_PLAIN_FILES = 500  # each is listed in every pod
MAX_MOUNTS = 100  # each slows a container's start, so beyond this whole folders are mounted
MAX_PARTS = 20
PART_KEY = "part"
INSTALLER = ".drawbar/install.py"  # among the code's files
INSTALL_CONTAINER = "drawbar-requirements"
UNPACK_CONTAINER = "drawbar-unpack"
_VOLUME = "drawbar-code"
_WORKING_VOLUME = "drawbar-work"
_ENVIRONMENT_VOLUME = "drawbar-requirements"
_OURS = (_VOLUME, _WORKING_VOLUME, _ENVIRONMENT_VOLUME, UNPACK_CONTAINER, INSTALL_CONTAINER)
_TOP = "files"  # a volume's paths may not start with `..`, which a file's name may
_PARTS = "/drawbar-code"
_ENVIRONMENT = "/drawbar-requirements"
_IN_ENVIRONMENT = f"{_ENVIRONMENT}/run"  # the installer writes it
# Minimal images of Red Hat and Amazon have Python and no tar.
_UNPACK = (
    f"cd {FOLDER} && cat {_PARTS}/* > .drawbar.tgz && "
    "{ tar -xzf .drawbar.tgz || python3 -m tarfile -e .drawbar.tgz .; } && rm .drawbar.tgz"
)
_INSTALL = 'command -v python3 > /dev/null && exec python3 "$@"; exec python "$@"'
_LIKE_TRAINER = ("image", "imagePullPolicy", "securityContext")
_VARIABLES = ("env", "envFrom")


class Code(Struct, frozen=True, rename="camel", omit_defaults=True):
    """It has either `paths` or `parts`. With parts, `config_map` is empty, and only owns them."""

    config_map: str
    # From the folder, with `/` between the parts.
    paths: Annotated[tuple[str, ...], Meta(max_length=MAX_PLAIN_FILES)] = ()
    executable: tuple[int, ...] = ()  # indexes into `paths`
    parts: Annotated[int, Meta(ge=0, le=MAX_PARTS)] = 0
    requirements: str = ""  # the path of the file to install
    has_program: bool = True  # or it is only what pip needs, and the program is the image's

    @property
    def annotation(self) -> dict[str, str]:
        """For a job that has no pod template of its own to mount it in."""
        return {CODE: msgspec.json.encode(self).decode()}

    @property
    def part_names(self) -> list[str]:
        return [f"{self.config_map}-part-{number + 1}" for number in range(self.parts)]

    def obstacle(self, trainer: Manifest, *, is_idle: bool) -> str:
        """Why the container cannot have this code, with the remedy, or ""."""
        ours = {mount["mountPath"] for mount in self._mounts()}
        for mount in _not_ours(trainer.get("volumeMounts", ())):
            path = PurePosixPath(mount.get("mountPath", ""))
            hides_code = path != PurePosixPath("/") and any(
                PurePosixPath(each).is_relative_to(path) for each in ours
            )
            if hides_code or ours.difference([FOLDER]).intersection(map(str, path.parents)):
                return f"mounts a volume at {path}, where the code goes; mount it elsewhere"
        if self.requirements and is_idle:
            return "has ranks that mpirun starts without the requirements; put them in the image"
        if self.requirements and not trainer.get("command"):
            return "has no command to run with the requirements; write the entry point as `command`"
        return ""

    def mount(self, pod: Manifest, trainer: Manifest) -> None:
        """Set fields of a pod's spec and its training container, which must be copies."""
        # A job that was saved from a cluster brings the mounts of its old code along.
        theirs = _not_ours(trainer.get("volumeMounts", ()))
        in_code = {"workingDir": FOLDER, "volumeMounts": [*self._mounts(), *theirs]}
        trainer |= in_code if self.has_program else {"volumeMounts": [self._mounts()[-1], *theirs]}
        if trainer.get("command"):
            trainer["command"] = own_command(trainer["command"])
        pod["volumes"] = [*_not_ours(pod.get("volumes", ())), *self._volumes()]
        steps = _not_ours(pod.get("initContainers"))
        if self.parts:
            mounts = [self._mounts()[0], {"name": _VOLUME, "mountPath": _PARTS}]
            steps.append(_step(UNPACK_CONTAINER, pod, trainer, _UNPACK) | {"volumeMounts": mounts})
        if self.requirements and (command := trainer.get("command")):
            words = ["sh", INSTALLER, literal(self.requirements), _ENVIRONMENT, command[0]]
            step = _step(INSTALL_CONTAINER, pod, trainer, _INSTALL, *words)
            steps.append(
                step | {key: trainer[key] for key in _VARIABLES if key in trainer} | in_code
            )
            trainer["command"] = [_IN_ENVIRONMENT, *command]
        if steps or pod.get("initContainers"):
            pod["initContainers"] = steps

    def _volumes(self) -> list[Manifest]:
        items = [
            {"key": key_of(number, path), "path": f"{_TOP}/{path}"}
            | ({"mode": 0o755} if number in self.executable else {})
            for number, path in enumerate(self.paths)
        ]
        source: Manifest = {"configMap": {"name": self.config_map, "items": items}}
        if self.parts:
            parts = [
                {"configMap": {"name": name, "items": [{"key": PART_KEY, "path": f"{number:02}"}]}}
                for number, name in enumerate(self.part_names)
            ]
            source = {"projected": {"sources": parts}}
        empty = [_WORKING_VOLUME, *([_ENVIRONMENT_VOLUME] if self.requirements else [])]
        return [*({"name": name, "emptyDir": {}} for name in empty), {"name": _VOLUME, **source}]

    def _mounts(self) -> list[Manifest]:
        mounts: list[Manifest] = [{"name": _WORKING_VOLUME, "mountPath": FOLDER}]
        mounts += (
            {"name": _VOLUME, "mountPath": f"{FOLDER}/{path}", "subPath": f"{_TOP}/{path}"}
            for path in mounted_paths(self.paths)
        )
        if self.requirements:
            mounts.append({"name": _ENVIRONMENT_VOLUME, "mountPath": _ENVIRONMENT})
        return mounts


def own_command(command: Sequence[str]) -> list[str]:
    """A training container's command, without the word that `Code.mount` may put before it."""
    return list(command[1:] if command and command[0] == _IN_ENVIRONMENT else command)


def with_command(trainer: Manifest, command: Sequence[str]) -> list[str]:
    """Another command for a training container, which runs with the same requirements."""
    return [_IN_ENVIRONMENT] * (_IN_ENVIRONMENT in trainer.get("command", ())[:1]) + list(command)


def annotated_code(job: Job) -> Code | None:
    """The code that the job's annotation names, if it has one that can be read."""
    try:
        code = msgspec.json.decode(job.annotations.get(CODE, ""), type=Code)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return code if bool(code.paths) != bool(code.parts) else None


def code_of(job: Job) -> Code | None:
    """The code that was sent with the job, by this release or an earlier one."""
    mounted = (_mounted_code(role.pod_spec) for role in job.roles)
    return annotated_code(job) or next(filter(None, mounted), None)


def config_map_of(job: Job) -> str | None:
    """The name of the ConfigMap that has the job's code, or that owns its parts."""
    return code.config_map if (code := code_of(job)) else None


def _mounted_code(pod: Manifest) -> Code | None:
    requirements = ""
    match _named(pod.get("initContainers"), INSTALL_CONTAINER):
        case {"command": [*_, str(path), _, _]}:
            requirements = path.replace("$$", "$")
    match _named(pod.get("volumes"), _VOLUME):
        case {"configMap": {"name": str(name), "items": [*items]}}:
            paths = tuple(item.get("path", "").removeprefix(f"{_TOP}/") for item in items)
            executable = tuple(number for number, item in enumerate(items) if item.get("mode"))
            return Code(name, paths, executable)
        case {"projected": {"sources": [{"configMap": {"name": str(name)}}, *more]}}:
            owner = name.removesuffix("-part-1")
            mounts = (each.get("volumeMounts") for each in pod.get("containers", ()))
            is_used = any(_named(each, _WORKING_VOLUME) for each in mounts)
            return Code(owner, parts=1 + len(more), requirements=requirements, has_program=is_used)
    return None


def mounted_paths(paths: Sequence[str]) -> list[str]:
    if len(paths) <= MAX_MOUNTS:
        return list(paths)
    return list(dict.fromkeys(path.partition("/")[0] for path in paths))


def key_of(number: int, path: str) -> str:
    """A file's key in the ConfigMap."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", path.rpartition("/")[2])
    return f"{number}-{name[-40:]}"


def _step(name: str, pod: Manifest, trainer: Manifest, script: str, *words: str) -> Manifest:
    """An init container that leaves the pod's size and admission as they are."""
    same = {key: trainer[key] for key in _LIKE_TRAINER if key in trainer}
    command = ["sh", "-c", script, *words]
    return {"name": name, **same, "command": command, "resources": neutral_resources(pod)}


def _named(entries: Sequence[Manifest] | None, name: str) -> Manifest:
    return next((entry for entry in entries or () if entry.get("name") == name), {})


def _not_ours(entries: Sequence[Manifest] | None) -> list[Manifest]:
    return [entry for entry in entries or () if entry.get("name") not in _OURS]
