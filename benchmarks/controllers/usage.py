"""What a process uses, read from Linux's /proc."""

import asyncio
import os
import time
from pathlib import Path

_BUSY_SHARE = 0.1  # of a core; a server at rest uses less


def cpu_seconds(*pids: int) -> float:
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, *, peak: bool = False) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    line = next(each for each in lines if each.startswith("VmHWM" if peak else "VmRSS"))
    return int(line.split()[1]) * 1024 / 1e6


async def at_rest(*pids: int, seconds: float = 0.3, limit: float = 10) -> None:
    """Wait, though no longer than `limit`, until these processes have rested for `seconds`."""
    deadline = time.monotonic() + limit
    while time.monotonic() < deadline:
        before = cpu_seconds(*pids)
        await asyncio.sleep(seconds)
        if cpu_seconds(*pids) - before < _BUSY_SHARE * seconds:
            return
