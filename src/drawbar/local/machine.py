"""Sharing this machine among a job's replicas: ports, cores and GPUs."""

import contextlib
import os
import resource
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from drawbar.local.errors import Unrunnable
from drawbar.model.job import Job, Replica
from drawbar.model.resources import gpu_count, pod_amounts

# Below every system's ephemeral ports, which any connection or gloo listener could take from us.
_PORTS = range(20_000, 30_000)
_OPEN_FILES = 4096  # a replica takes four or more, and macOS starts with a limit of 256


@contextlib.contextmanager
def free_ports(count: int, size_flag: str = "--workers") -> Iterator[list[int]]:
    """Reserve TCP ports that nothing listens on, so that no other run picks them.

    The UDP port of the same number is the lock: it holds between users, does not keep the
    program from the TCP port, and is let go however this process ends.
    """
    ports: list[int] = []
    with contextlib.ExitStack() as locks:
        for offset in range(len(_PORTS)):
            if len(ports) == count:
                break
            port = _PORTS[(os.getpid() * 16 + offset) % len(_PORTS)]
            lock = socket.socket(type=socket.SOCK_DGRAM)
            try:
                lock.bind(("127.0.0.1", port))
                with socket.socket() as probe:
                    probe.bind(("", port))
            except OSError:
                lock.close()
                continue
            locks.enter_context(lock)
            ports.append(port)
        if len(ports) < count:
            raise Unrunnable(
                f"found {len(ports)} free ports from {_PORTS[0]} to {_PORTS[-1]} and needs "
                f"{count}; shrink the job with {size_flag} N"
            )
        yield ports


def allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def may_have_gpus(environ: Mapping[str, str]) -> bool:
    """Whether a program here may find a GPU that several processes can train on."""
    return bool(find_gpus(environ)) or Path("/dev/kfd").exists()  # AMD's driver


def find_gpus(environ: Mapping[str, str]) -> list[str]:
    """NVIDIA devices, named as `CUDA_VISIBLE_DEVICES` names them."""
    if (chosen := environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in chosen.split(",")]
        return [name for name in names if name and not name.startswith("-")]
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [str(number) for number in range((b"\n" + listing).count(b"\nGPU "))]


def gpus_asked(job: Job) -> dict[Replica, int]:
    return {
        replica: gpu_count(pod_amounts(role.pod_spec, "limits"))
        for role in job.roles
        for replica in role.members
    }


def share_gpus(asked: Mapping[Replica, int], gpus: Sequence[str]) -> dict[Replica, list[str]]:
    """Give each replica the GPUs that it asks for, or else an equal part, or else a shared one.

    If none asks, all get an equal part. Empty means that there is nothing to divide.
    """
    if not any(asked.values()):
        asked = dict.fromkeys(asked, len(gpus) // len(asked))
    askers = sum(map(bool, asked.values()))
    if not gpus or not askers:
        return {}
    most = len(gpus) if sum(asked.values()) <= len(gpus) else max(1, len(gpus) // askers)
    shares, given = {}, 0
    for replica, count in asked.items():
        shares[replica] = [gpus[(given + n) % len(gpus)] for n in range(min(count, most))]
        given += len(shares[replica])
    return shares
