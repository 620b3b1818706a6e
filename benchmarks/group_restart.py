"""The operator's CPU for one group restart, in a job of 500 pods against one of 50.

    .venv/bin/python -m benchmarks.group_restart

On a real API server, a worker of a running job fails. The harness plays the kubelets: it stops and
removes the old pods, and starts the new ones. The operator's CPU is counted from the failure until
the job is Running again. The exit status is 1 if the target is missed.
"""

import argparse
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.operator.users import User, pytorch
from tests.support.apiserver import ApiServer
from tests.support.kubelet import Kubelet, is_gated
from tests.support.operator import Operator, install_crds
from tests.support.waiting import eventually

TARGET_RATIO = 1.2  # of CPU for each pod
PATIENCE_SECONDS = 600
QUIET_SECONDS = 3.5  # longer than a status is held
# Pods that report one after another wake the operator most often.
PACES = {"together": 16, "one by one": 1}


class Cost(NamedTuple):
    cpu_seconds: float
    passes: float


class OnePod(Kubelet):
    """Sees only this pod."""

    def __init__(self, user, pod):
        super().__init__(user.server, user.namespace)
        self._pod = pod

    def pods(self):
        return {self._pod["metadata"]["name"]: self._pod}


def cpu_seconds(operator):
    """Of all its threads, to the nanosecond: a small job uses few clock ticks."""
    threads = Path(f"/proc/{operator.process.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def cpu_at_rest(operator):
    while True:
        before = cpu_seconds(operator)
        time.sleep(QUIET_SECONDS)
        if (after := cpu_seconds(operator)) - before < 0.01:
            return after


def wait_for(user, condition):
    def holds():
        return condition(user.status())

    eventually(holds, PATIENCE_SECONDS, interval=0.5)


def start_pods(user, pool, size, attempt):
    def exist():
        pods = user.kubelet.pods().values()
        return sum(p["metadata"]["labels"]["drawbar/attempt"] == str(attempt) for p in pods) == size

    def are_open():
        return not any(map(is_gated, user.kubelet.pods().values()))

    eventually(exist, PATIENCE_SECONDS, interval=0.5)
    user.kubelet.start("job-master-0")
    eventually(are_open, PATIENCE_SECONDS, interval=0.5)
    list(pool.map(user.kubelet.start, (f"job-worker-{n}" for n in range(size - 1))))
    wait_for(user, lambda status: status["ready"] == f"{size}/{size}")


def restart(user, operator, size, writers):
    attempt = user.status()["attempt"]
    passes = operator.metric("controller_runtime_reconcile_total")
    before = cpu_at_rest(operator)
    user.kubelet.exit("job-worker-0", 1)
    eventually(lambda: len(user.kubelet.terminating()) == size - 1, PATIENCE_SECONDS, interval=0.5)
    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(lambda p: OnePod(user, p).finish_deletions(), user.kubelet.pods().values()))
        start_pods(user, pool, size, attempt + 1)
    cpu = cpu_at_rest(operator) - before
    return Cost(cpu, operator.metric("controller_runtime_reconcile_total") - passes)


def measure(server, operator, size, rounds):
    """The median CPU, by pace."""
    user = User(server)
    user.apply(pytorch(workers=size - 1, policy="OnFailure"))
    with ThreadPoolExecutor(max(PACES.values())) as pool:
        start_pods(user, pool, size, 0)
    medians = {}
    for pace, writers in PACES.items():
        costs = [restart(user, operator, size, writers) for _ in range(rounds)]
        cpu, passes = map(statistics.median, zip(*costs, strict=True))
        print(f"{size} pods, {pace}: {cpu:.2f} s of CPU in {passes:.0f} passes", flush=True)
        medians[pace] = cpu
    return medians


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--small", type=int, default=50, help="pods (default: 50)")
    parser.add_argument("--large", type=int, default=500, help="pods (default: 500)")
    parser.add_argument("--rounds", type=int, default=2, help="at each size and pace (default: 2)")
    args = parser.parse_args()
    if min(args.small, args.large) < 2 or args.rounds < 1:
        parser.error("a job needs at least 2 pods, and --rounds must be at least 1")
    with ApiServer() as server:
        install_crds(server, "PyTorchJob")
        with Operator(server) as operator:
            small = measure(server, operator, args.small, args.rounds)
            large = measure(server, operator, args.large, args.rounds)
    target = TARGET_RATIO * args.large / args.small
    ratios = {pace: large[pace] / small[pace] for pace in PACES}
    for pace, ratio in ratios.items():
        print(f"ratio, {pace}: {ratio:.1f} (target: at most {target:g})")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    return 0 if max(ratios.values()) <= target else 1


if __name__ == "__main__":
    sys.exit(main())
