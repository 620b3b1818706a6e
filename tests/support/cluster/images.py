"""Container images made from files on this machine, with no registry and no image builder."""

import hashlib
import io
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from tests.support.cluster.machine import SYSTEM_PATH, debian_program
from tests.support.tools import cached

PAUSE_IMAGE = "localhost/pause:1"
SHELL_IMAGE = "localhost/shell:1"
NO_SHELL_IMAGE = "localhost/no-shell:1"
PYTHON_IMAGE = "localhost/python:1"

IMAGE_PATH = f"/usr/local/bin:{SYSTEM_PATH}"
NON_ROOT_USER = 65532
PYTHON = Path(sys.executable).resolve()

# What binary wheels take for granted.
_SYSTEM_LIBRARIES = re.compile(
    r"/\S+/lib(anl|crypt|dl|gcc_s|gomp|m|nss_dns|nss_files|pthread|quadmath|resolv|rt|stdc\+\+"
    r"|util|z)\.so\.\d+$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Link:
    target: str


# By path in the image: a file or folder to copy, the text of a file, or a symbolic link.
Files = Mapping[str, Path | str | Link]


@dataclass(frozen=True)
class Image:
    """A layer is either `Files` or the path of a tar file, as from `cached_layer`."""

    name: str
    layers: Sequence[Files | Path]
    entrypoint: Sequence[str] = ()
    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    user: str = ""

    def write(self, output: BinaryIO):
        """Write the archive that `docker save` would."""
        layers = [
            layer.read_bytes() if isinstance(layer, Path) else _pack(layer) for layer in self.layers
        ]
        digests = [hashlib.sha256(layer).hexdigest() for layer in layers]
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{each}" for each in digests]},
            "config": {
                "Entrypoint": self.entrypoint,
                "Cmd": self.command,
                "Env": [f"{k}={v}" for k, v in {"PATH": IMAGE_PATH, **self.env}.items()],
                "User": self.user,
            },
        }
        manifest = [{"Config": "config.json", "RepoTags": [self.name], "Layers": digests}]
        with tarfile.open(fileobj=output, mode="w") as archive:
            for digest, layer in zip(digests, layers, strict=True):
                _add(archive, digest, layer)
            _add(archive, "config.json", json.dumps(config).encode())
            _add(archive, "manifest.json", json.dumps(manifest).encode())


def pause_image() -> Image:
    return Image(PAUSE_IMAGE, [{"/pause": debian_program("catatonit")}], ["/pause", "-P"])


def shell_image() -> Image:
    return Image(SHELL_IMAGE, [shell_layer()], command=["sh"])


def no_shell_image() -> Image:
    """It holds only `/bin/echo`, `/bin/nc` and `/bin/true`: no `sh` and no `sleep`."""
    links = {f"/bin/{name}": Link("true") for name in ("echo", "nc")}
    return Image(NO_SHELL_IMAGE, [{"/bin/true": debian_program("busybox"), **links}])


def python_image() -> Image:
    return Image(PYTHON_IMAGE, [shell_layer(), python_layer()], command=["python"])


def shell_layer() -> Files:
    busybox = debian_program("busybox")
    commands = subprocess.check_output([busybox, "--list"], text=True).split()
    return {
        **{f"/bin/{name}": Link("busybox") for name in commands},
        "/bin/busybox": busybox,
        "/usr/bin/env": Link("/bin/busybox"),
        "/etc/passwd": f"root:x:0:0::/root:/bin/sh\nuser:x:{NON_ROOT_USER}:0::/tmp:/bin/sh\n",
        "/etc/nsswitch.conf": "hosts: files dns\n",
        "/tmp/.keep": "",
    }


def python_layer() -> Path:
    """This interpreter at its own path, so that virtual environments made from it work."""

    def files(_):
        library = Path(sysconfig.get_path("stdlib"))
        unused = ("site-packages", "test", "idlelib", "tkinter", "ensurepip", "config-")
        parts = [part for part in library.iterdir() if not part.name.startswith(unused)]
        known = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
        system = [Path(match[0]) for match in _SYSTEM_LIBRARIES.finditer(known)]
        return {
            **{f"/usr/local/bin/{name}": Link(str(PYTHON)) for name in ("python", "python3")},
            **{str(path): path for path in (PYTHON, *parts, *system)},
            **libraries_of([PYTHON, *system, *library.glob("lib-dynload/*.so")]),
        }

    return cached_layer("python", [str(PYTHON), sys.version, _SYSTEM_LIBRARIES.pattern], files)


def cached_layer(name: str, inputs: Sequence[str], files) -> Path:
    """A layer of `files(scratch_folder)`, packed once for these inputs."""

    def build(folder):
        (folder / "layer.tar").write_bytes(_pack(files(folder)))

    return cached(f"layer-{name}", inputs, build) / "layer.tar"


def libraries_of(programs: Iterable[Path]) -> Files:
    """The shared libraries that these programs load, each at its path on this machine."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {os.path.normpath(path): Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


def _pack(files: Files) -> bytes:
    entries = {}
    for name, source in files.items():
        if isinstance(source, Path) and source.is_dir():
            found = (path for path in source.rglob("*") if path.is_file())
            wanted = (path for path in found if ".opt-" not in path.name)
            entries |= {PurePosixPath(name, path.relative_to(source)): path for path in wanted}
        else:
            entries[PurePosixPath(name)] = source
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        # Folders get modes of their own: the machine's may shut other users out.
        for folder in sorted({parent for name in entries for parent in name.parents[:-1]}):
            mode = 0o1777 if str(folder) == "/tmp" else 0o755
            _add(archive, folder, type=tarfile.DIRTYPE, mode=mode)
        for name, source in entries.items():
            if isinstance(source, Link):
                _add(archive, name, type=tarfile.SYMTYPE, linkname=source.target)
            elif isinstance(source, Path):
                # Python trusts a compiled module only if its source has kept its time.
                _add(archive, name, source.read_bytes(), mtime=int(source.stat().st_mtime))
            else:
                _add(archive, name, source.encode())
    return packed.getvalue()


def _add(archive, name, content=b"", **attributes):
    entry = tarfile.TarInfo(str(name).lstrip("/"))
    for attribute, value in {"size": len(content), "mode": 0o755, **attributes}.items():
        setattr(entry, attribute, value)
    archive.addfile(entry, io.BytesIO(content))
