"""For how long reading and keeping logs holds a restart up, on the test cluster.

    sudo .venv/bin/python -m benchmarks.log_hold

A job of two ranks, each with 1 MB of log, loses its worker to SIGKILL. The time runs from the API
server's report of that exit to its report of the first pod's deletion. The exit status is 1 if a
restart is held up for more than a second longer than one in which no log is read.
"""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import time

from tests.cluster.troubles import on
from tests.support.apiserver import kubernetes_bin
from tests.support.cluster.cluster import Cluster
from tests.support.cluster.installed import install_drawbar
from tests.support.cluster.machine import why_no_cluster
from tests.support.cluster.submitted import Submitted, shell_job, shell_role

TARGET_SECONDS = 1
UNREAD, READ, SILENT = "no log is read", "both logs are read", "the lead's node does not answer"
SCRIPT = f"yes '{'loss 0.25 ' * 10}' | head -n 10000; echo ready; sleep 3600 & wait"
FIELDS = "{.status.containerStatuses[0].state.terminated.exitCode},{.metadata.deletionTimestamp}"


def measure(cluster, case):
    namespace = cluster.create_namespace()
    private = {"terminationMessagePolicy": "File"} if case == UNREAD else {}
    roles = [shell_role(SCRIPT, 1, "ExitCode", pod=on(n), **private) for n in ("node2", "node1")]
    job = Submitted(cluster, namespace, shell_job(*roles))
    job.until(lambda: "ready" in job.logs("worker-0") and "ready" in job.logs("master-0"))
    job.wait_for("Running")
    watch = [kubernetes_bin() / "kubectl", f"--kubeconfig={cluster.kubeconfig}", "-n", namespace]
    watch += [
        "get",
        "pods",
        "--watch",
        "--request-timeout=60s",
        "-o",
        f'jsonpath={FIELDS}{{"\\n"}}',
    ]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(watch, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        next(process.stdout)
        if case == SILENT:  # and Kubernetes has not noticed yet, or no read would be tried
            kubelet = cluster.processes["kubelet-node2"].pid
            os.killpg(kubelet, signal.SIGSTOP)
            stack.callback(os.killpg, kubelet, signal.SIGCONT)
        cluster.signal(namespace, f"{job.name}-worker-0")
        exited = next(time.monotonic() for line in process.stdout if line.startswith("137"))
        deleted = next(time.monotonic() for line in process.stdout if not line.endswith(",\n"))
    cluster.delete_namespace(namespace)
    job.until(lambda: not job.pods())
    return deleted - exited


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3, help="of each case (default: 3)")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error(f"--runs: got {runs}, must be at least 1")
    if reason := why_no_cluster():
        parser.error(reason)

    times = {UNREAD: [], READ: [], SILENT: []}
    with Cluster() as cluster:
        install_drawbar(cluster)
        for _ in range(runs):
            for case, seconds in times.items():  # in turn, so that all meet the same load
                seconds.append(measure(cluster, case))
                print(f"{seconds[-1]:5.2f} s, at load {os.getloadavg()[0]:.1f}: {case}", flush=True)

    medians = {case: statistics.median(seconds) for case, seconds in times.items()}
    is_met = max(medians.values()) - medians[UNREAD] <= TARGET_SECONDS
    print(f"\nMedians on {os.cpu_count()} cores:")
    print(*(f"{seconds:5.2f} s: {case}" for case, seconds in medians.items()), sep="\n")
    print(f"Target: held up by at most {TARGET_SECONDS} s: {'met' if is_met else 'missed'}.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
