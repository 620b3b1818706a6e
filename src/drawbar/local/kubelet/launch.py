"""Works out the command, variables and folder of the process that stands in for a container."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from drawbar.lifecycle.objects.monitor_command import unwrap
from drawbar.local.errors import Unrunnable
from drawbar.local.interpreter import PROGRAM, search_path, without_image_paths
from drawbar.local.kubelet.store import Store
from drawbar.local.kubelet.variables import Downward, container_variables, expand
from drawbar.local.kubelet.volumes import Volumes, rewrite
from drawbar.local.machine import memory_bytes
from drawbar.local.options import Options
from drawbar.local.process.execs import Execs
from drawbar.local.process.processes import Launch
from drawbar.model.kind import Manifest

_SHELLS = ("sh", "bash", "dash", "zsh", "ash")
_MESSAGE_BYTES = 4096  # as much as a kubelet reads


class Host(Struct, frozen=True, kw_only=True):
    """What all of a run's pods share."""

    options: Options
    store: Store
    python: Path
    scratch: Path
    cores: int  # for each replica
    environ: Mapping[str, str]
    execs: Execs | None = None


class Launcher:
    """Prepares the containers of one pod. It reads the pod afresh for each, as a kubelet does."""

    def __init__(self, pod: Manifest, host: Host, gpus: Sequence[str] | None) -> None:
        self._pod = pod
        self._host = host
        self._gpus = gpus
        self.execs = host.execs
        self._downward = Downward(pod, {"cpu": host.cores, "memory": memory_bytes()})
        folder: Path = host.scratch / pod["metadata"]["uid"]
        self.volumes = Volumes(self._downward, host.store, folder)
        self._message_file = folder / "termination-log"

    def prepare(self, container: Manifest, *, is_trainer: bool, verify: bool = True) -> Launch:
        """Prepare a container. Without `verify`, files may be missing until init containers run."""
        host, options = self._host, self._host.options
        skip = "" if is_trainer else f"leave the container out with --skip {container['name']}"
        if not container.get("command"):
            raise Unrunnable(
                "has no command, and the image's entrypoint is not known here; "
                + (skip or "give one after --, as in: drawbar run FILE -- python train.py")
            )
        own = container_variables(container, self._downward, host.store, options)
        paths = self.volumes.paths(container, own, options.maps)
        words = [str(word) for word in (*container["command"], *(container.get("args") or ()))]
        prefix, words = unwrap(words)
        argv = without_image_paths([rewrite(expand(word, own), paths) for word in words])
        own = {name: rewrite(value, paths) for name, value in own.items()}

        wanted = container.get("workingDir") or ""
        folder = options.folder
        if (moved := rewrite(wanted, paths)) != wanted:
            folder = Path(moved)
            folder.mkdir(parents=True, exist_ok=True)

        ours = search_path(host.python, host.scratch / "bin", argv)
        search = [*ours, own.get("PATH"), host.environ.get("PATH", os.defpath)]
        variables = {**self._defaults(own), **own, "PWD": str(folder)}
        variables["PATH"] = os.pathsep.join(filter(None, search))
        program = shutil.which(
            str(folder / argv[0]) if "/" in argv[0] else argv[0], path=variables["PATH"]
        )
        if verify and (fault := self._why_unrunnable(words[0], argv, program, folder, paths)):
            other = skip or ("" if options.is_script else "replace the command with -- COMMAND")
            raise Unrunnable(f"{fault}, or {other}" if other else fault)
        if (at := _script_position(argv)) and any(map(_is_login_flag, argv[1:at])):
            # A login shell sets PATH anew, which would lose the chosen environment.
            argv[at] = f'export PATH={shlex.quote(os.pathsep.join(ours))}:"$PATH"; {argv[at]}'
        shell = shutil.which(prefix[0], path=os.defpath) if prefix else None
        if shell and program and _can_start(program):
            self._message_file.write_bytes(b"")
            variables["DRAWBAR_MONITOR_MESSAGE"] = str(self._message_file)
            return Launch(shell, [*prefix, *argv], variables, str(folder))
        return Launch(program or argv[0], argv, variables, str(folder))

    def termination_message(self) -> str:
        """What the monitor wrote as the training container ended."""
        try:
            return self._message_file.read_bytes()[-_MESSAGE_BYTES:].decode(errors="replace")
        except OSError:
            return ""

    def _defaults(self, own: Mapping[str, str]) -> dict[str, str]:
        count = own.get("PET_NPROC_PER_NODE", "")
        processes = int(count) if count.isdecimal() else 1
        variables = {
            "OMP_NUM_THREADS": str(max(1, self._host.cores // max(1, processes))),
            "PYTHONUNBUFFERED": "1",
            **self._host.environ,
            "HOSTNAME": self._pod["spec"].get("hostname") or self._pod["metadata"]["name"],
        }
        if self._gpus is not None:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(self._gpus)
        return variables

    def _why_unrunnable(
        self, typed: str, argv: list[str], program: str | None, folder: Path, paths: dict[str, str]
    ) -> str | None:
        if program is None and "/" not in argv[0]:
            return (
                f"{Path(typed).name!r} is neither beside {self._host.python} nor on PATH; "
                "install it, or choose the environment that has it with --python PATH"
            )
        needed = _script(argv) if program else argv[0]
        if needed is None:
            return None
        if os.path.exists(folder / needed):  # noqa: PTH110 (this one takes any name, quietly)
            return None if program else f"{typed} is not an executable file; run chmod +x on it"
        if not needed.startswith("/"):
            return f"{needed} is not in {folder}, the working directory; put it there"
        for inside, here in paths.items():
            if Path(needed).is_relative_to(here):
                name = Path(inside, Path(needed).relative_to(here))
                return f"{name} is not in {here}; say where it is with --map {inside}=DIR"
        inside = needed if Path(needed).parent == Path("/") else str(Path(needed).parent)
        return (
            f"{needed} is not on this machine, and the image is not used; say where it is with "
            f"--map {inside}={'FILE' if inside == needed else 'DIR'}"
        )


def _is_login_flag(word: str) -> bool:
    return bool(re.fullmatch(r"--login|-[a-z]*l[a-z]*", word))


def _script_position(argv: Sequence[str]) -> int | None:
    """Find the index of the script in `sh -c SCRIPT`."""
    if Path(argv[0]).name in _SHELLS:
        for at, word in enumerate(argv[1:-1], 2):
            if re.fullmatch(r"-[a-z]*c[a-z]*", word):
                return next((n for n in range(at, len(argv)) if argv[n][:1] != "-"), None)
    return None


def _can_start(program: str) -> bool:
    """Whether it is a binary, or a script whose interpreter exists. A keeper explains the rest."""
    try:
        with Path(program).open("rb") as file:
            start = file.read(256)
    except OSError:
        return False
    if named := re.match(rb"#![ \t]*([^ \t\n\0]+)", start):
        return os.access(named[1], os.X_OK)
    return b"\0" in start


def _script(argv: Sequence[str]) -> str | None:
    """The file that an interpreter is asked to run, where that is beyond doubt."""
    if at := _script_position(argv):
        first = re.match(r"\s*(?:exec )?([\w ./=:,-]+)(?:$|[;&\n])", argv[at])
        return _script(first[1].split()) if first and first[1].strip() else None
    name = Path(argv[0]).name
    if name not in _SHELLS and not PROGRAM.fullmatch(name):
        return None
    for word in argv[1:]:
        if word in ("-c", "-m", "--module", "--no-python", "--no_python"):
            return None
        if not word.startswith("-") and word.endswith((".py", ".sh")):
            return word
        if not word.startswith("-") and name != "torchrun":
            return None
    return None
