"""What a cluster needs from this machine, and the programs that are fetched for its nodes."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import cached, conda_env, unavailable

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_CONDA = ["kubernetes-node 1.34.*", "coredns", "cni-plugins", "runc"]
_DEBIAN = [
    "busybox-static",
    "catatonit",  # a static init, which also serves as a pod's `pause`
    "containerd",
    "iproute2",
    "iptables",
    # What the last two link to, beyond the libraries that apt itself needs.
    "libbpf1",
    "libbsd0",
    "libcap2",
    "libelf1",
    "libmnl0",
    "libnetfilter-conntrack3",
    "libnfnetlink0",
    "libnftnl11",
    "libxtables12",
]


def why_no_cluster() -> str | None:
    """Why this machine can never run a cluster, or None if it can."""
    if sys.platform != "linux":
        return "a cluster needs Linux"
    if os.geteuid() != 0:
        return "a cluster needs root, to make namespaces and cgroups"
    if Path("/sys/fs/cgroup/cgroup.controllers").exists():
        return "the test cluster needs cgroup v1, and this machine has only v2"
    if not shutil.which("apt-get"):
        return "the test cluster takes containerd and iptables from Debian, so it needs apt-get"
    probe = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True)
    if probe.returncode:
        return f"a cluster needs to make namespaces: {probe.stderr.strip()}"
    return None


def node_programs() -> Path:
    """The prefix that holds kubelet, kube-proxy, CoreDNS, runc and the CNI plugins."""
    return conda_env("kubernetes-node", _CONDA)


def debian_root() -> Path:
    """Debian's packages, unpacked and not installed. `wrappers/` runs those with libraries."""
    return cached("debian", [*_DEBIAN, platform.freedesktop_os_release()["PRETTY_NAME"]], _unpack)


def debian_program(name: str) -> Path:
    return _find(debian_root(), name)


def debian_tool(package: str, name: str) -> Path:
    """A program that needs only the C library, from a package that no cluster needs."""
    if not shutil.which("apt-get"):
        pytest.skip(f"{name} comes from Debian")
    inputs = [platform.freedesktop_os_release()["PRETTY_NAME"]]
    return _find(cached(package, inputs, lambda root: _download(root, [package])), name)


def debian_libraries() -> Path:
    return _libraries(debian_root())


def _find(root, name):
    # Debian has been moving programs into /usr, one release after another.
    places = (root / folder[1:] / name for folder in SYSTEM_PATH.split(":"))
    return next(place for place in places if place.is_file())


def _libraries(root):
    return root / f"usr/lib/{platform.machine()}-linux-gnu"


def _download(root, packages):
    # Lists of our own, so that the machine's are neither needed nor changed.
    work = root / "apt"
    (work / "partial").mkdir(parents=True)
    settings = [f"Dir::State::Lists={work}", f"Dir::Cache={work}", "APT::Sandbox::User=root"]
    apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    # One unreachable source fails the update, though the download may not need it.
    update = subprocess.run([*apt, "update"], capture_output=True, text=True)
    done = subprocess.run([*apt, "download", *packages], cwd=work, capture_output=True, text=True)
    if done.returncode:
        unavailable(f"cannot download Debian's packages: {update.stderr}{done.stderr}")
    for package in work.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    shutil.rmtree(work)


def _unpack(root):
    _download(root, _DEBIAN)
    libraries = _libraries(root)
    search = f"{libraries}:{root / 'lib' / libraries.name}"
    variables = f'LD_LIBRARY_PATH="{search}" XTABLES_LIBDIR="{libraries}/xtables"'
    commands = {"ip": f'"{_find(root, "ip")}"'}
    for name in ("iptables", "iptables-save", "iptables-restore"):
        commands[name] = f'"{_find(root, "xtables-nft-multi")}" {name}'
    (root / "wrappers").mkdir()
    for name, command in commands.items():
        wrapper = root / "wrappers" / name
        wrapper.write_text(f'#!/bin/sh\n{variables} exec {command} "$@"\n')
        wrapper.chmod(0o755)
