"""The time from a rank's death to the next attempt's ranks being connected, on the test cluster.

    sudo .venv/bin/python -m benchmarks.recovery

A new job of two ranks, one on each node, loses its worker to SIGKILL. It runs with PyTorch, whose
import time is measured and taken off, and with shell scripts, which import nothing. Pods have the
default grace period of 30 s. The exit status is 1 if the target is missed.
"""

import argparse
import os
import statistics
import sys
import time
from datetime import datetime

from tests.support.cluster.cluster import Cluster
from tests.support.cluster.fitting import fit
from tests.support.cluster.installed import install_drawbar
from tests.support.cluster.machine import why_no_cluster
from tests.support.cluster.submitted import Submitted, shell_job, shell_role
from tests.support.environments import environment
from tests.support.jobs import role

TARGET_SECONDS = 10
RANKS = ("master-0", "worker-0")
GRACE = {"terminationGracePeriodSeconds": 30}

PYTORCH = """
import time
print("began", flush=True)
import torch, torch.distributed as dist
print("imported", flush=True)
dist.init_process_group("gloo")
dist.barrier()
print("connected", flush=True)
while True:
    dist.all_reduce(torch.ones(1))
    time.sleep(0.1)
"""
SHELL = """
trap 'exit 143' TERM; echo began; echo imported
if [ $RANK = 0 ]; then nc -l -p $MASTER_PORT -e true
else until nc $MASTER_ADDR $MASTER_PORT -e true; do sleep 0.1; done; fi
echo connected; sleep 3600 & wait
"""


def job_for(cluster, namespace, program):
    if program == "shell":
        roles = [shell_role(SHELL, 1, "OnFailure", pod=GRACE) for _ in RANKS]
        return fit(cluster, namespace, shell_job(*roles), spread=True)
    roles = [role(1, "OnFailure", pod=GRACE, command=["python", "-c", PYTORCH]) for _ in RANKS]
    return fit(cluster, namespace, shell_job(*roles), environment=environment("torch"), spread=True)


def stamps(job, rank, attempt):
    """When the container runtime saw each line, once the rank of this attempt has connected."""

    def is_connected():
        labels = job.pods()[rank]["metadata"]["labels"]
        return labels["drawbar/attempt"] == str(attempt) and "connected" in job.logs(rank)

    job.until(is_connected)
    log = job.kubectl("logs", "--timestamps", f"{job.name}-{rank}").stdout
    lines = (line.partition(" ") for line in log.splitlines())
    return {text: datetime.fromisoformat(stamp).timestamp() for stamp, _, text in lines}


def measure(cluster, program):
    """The whole time, and the part of it that the last rank to be ready spent importing."""
    namespace = cluster.create_namespace()
    job = Submitted(cluster, namespace, job_for(cluster, namespace, program))
    for rank in RANKS:
        stamps(job, rank, 0)
    job.wait_for("Running")
    killed = time.time()
    cluster.signal(namespace, f"{job.name}-worker-0")
    ranks = [stamps(job, rank, 1) for rank in RANKS]
    cluster.delete_namespace(namespace)
    job.until(lambda: not job.pods())
    last = max(ranks, key=lambda rank: rank["imported"])
    return max(rank["connected"] for rank in ranks) - killed, last["imported"] - last["began"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3, help="of each program (default: 3)")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error(f"--runs: got {runs}, must be at least 1")
    if reason := why_no_cluster():
        parser.error(reason)

    times, loads = {"PyTorch": [], "shell": []}, []
    with Cluster() as cluster:
        install_drawbar(cluster)
        for _ in range(runs):
            for program, seconds in times.items():  # in turn, so that both meet the same load
                whole, importing = measure(cluster, program)
                seconds.append(whole - importing)
                loads.append(os.getloadavg()[0])
                print(
                    f"{program:<8} {seconds[-1]:5.1f} s, and {importing:4.1f} s of imports, "
                    f"at load {loads[-1]:.1f}",
                    flush=True,
                )

    pytorch, shell = map(statistics.median, times.values())
    is_met = max(pytorch, shell) < TARGET_SECONDS
    print(
        f"\nMedians on {os.cpu_count()} cores, at load {min(loads):.1f} to {max(loads):.1f}: "
        f"{pytorch:.1f} s with PyTorch, {shell:.1f} s with shell scripts.\n"
        f"Target: under {TARGET_SECONDS} s: {'met' if is_met else 'missed'}."
    )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
