"""Removes a cluster once its owner has gone: `sweeper.py FOLDER`, with a pipe as input.

The pipe closes however the owner ends. Every process of the cluster is in one of the cgroups
listed in FOLDER/cgroups, and its mounts and links vanish with the last of them.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path


def remove_cgroup(root):
    """Kill what is in this cgroup and below it, and remove whichever are empty by now."""
    for group, _, _ in os.walk(root, topdown=False):
        with contextlib.suppress(OSError):
            for pid in Path(group, "cgroup.procs").read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            Path(group).rmdir()


def main(folder):
    # Whoever stops a whole test run asks politely first. That is the moment to stay and work.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups = [Path(line) for line in (folder / "cgroups").read_text().splitlines()]
    sys.stdin.read()
    deadline = time.monotonic() + 60
    while left := [group for group in groups if group.exists()]:
        if time.monotonic() > deadline:
            sys.exit(f"cannot remove {', '.join(map(str, left))}")
        for group in left:
            remove_cgroup(group)
        time.sleep(0.05)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
