"""The time from a late lead listening to its worker being connected, on the real test cluster.

    sudo .venv/bin/python -m benchmarks.start_gate

The same job runs under Drawbar twice: with the start gate, and with an init container in its place
that polls DNS every 2 s, as Kubeflow's does. A scheduling gate holds the lead back until the worker
has waited 6 s, as a node that is still booting would. Both times are the container runtime's stamps
on lines of output. The exit status is 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
import time
from datetime import datetime

from tests.support.cluster.cluster import Cluster
from tests.support.cluster.images import SHELL_IMAGE
from tests.support.cluster.installed import install_drawbar
from tests.support.cluster.machine import why_no_cluster
from tests.support.cluster.submitted import Submitted, shell_job, shell_role

LATE_SECONDS = 6
TARGET_SECONDS = 3
TARGET_RATIO = 8

LEAD = "echo listening; nc -l -p $MASTER_PORT -e true"
WORKER = "until nc $MASTER_ADDR $MASTER_PORT -e true; do sleep 0.1; done; echo connected"


def job_for(namespace, *, gate):
    lead = shell_role(LEAD, pod={"schedulingGates": [{"name": "example.com/late"}]})
    if gate:
        return shell_job(lead, WORKER)
    poll = f"until nslookup -type=a job-master-0.{namespace}.svc.cluster.local; do sleep 2; done"
    poller = {"name": "poll-dns", "image": SHELL_IMAGE, "command": ["sh", "-c", poll]}
    worker = shell_role(WORKER, pod={"initContainers": [poller]})
    return shell_job(lead, worker, settings={"start-gate": "false"})


def printed_at(job, pod, word):
    for line in job.kubectl("logs", "--timestamps", f"{job.name}-{pod}").stdout.splitlines():
        stamp, _, text = line.partition(" ")
        if text == word:
            return datetime.fromisoformat(stamp).timestamp()
    raise RuntimeError(f"{pod} never printed {word!r}")


def measure(cluster, *, gate):
    namespace = cluster.create_namespace()
    job = Submitted(cluster, namespace, job_for(namespace, gate=gate))
    job.wait_for_container("worker-0", "drawbar-gate" if gate else "poll-dns")
    time.sleep(LATE_SECONDS)
    lead = f"/api/v1/namespaces/{namespace}/pods/{job.name}-master-0"
    cluster.patch(lead, {"spec": {"schedulingGates": None}})
    job.wait_for("Succeeded")
    seconds = printed_at(job, "worker-0", "connected") - printed_at(job, "master-0", "listening")
    job.delete()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3, help="of each way to wait (default: 3)")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error(f"--runs: got {runs}, must be at least 1")
    if reason := why_no_cluster():
        parser.error(reason)

    times, loads = {"start gate": [], "DNS polling": []}, []
    with Cluster() as cluster:
        install_drawbar(cluster)
        for _ in range(runs):
            for way, seconds in times.items():  # in turn, so that both meet the same load
                seconds.append(measure(cluster, gate=way == "start gate"))
                loads.append(os.getloadavg()[0])
                print(f"{way:<12} {seconds[-1]:5.1f} s   at load {loads[-1]:.1f}", flush=True)

    gated, polled = map(statistics.median, times.values())
    is_met = gated < TARGET_SECONDS and polled / gated >= TARGET_RATIO
    print(
        f"\nMedians on {os.cpu_count()} cores, at load {min(loads):.1f} to {max(loads):.1f}: "
        f"{gated:.1f} s against {polled:.1f} s, {polled / gated:.1f} times faster.\n"
        f"Target: under {TARGET_SECONDS} s and {TARGET_RATIO} times faster: "
        f"{'met' if is_met else 'missed'}."
    )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
