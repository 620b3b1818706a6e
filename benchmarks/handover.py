"""The time from a leader's end to the first job that its standby serves, on a real API server.

    .venv/bin/python -m benchmarks.handover

The leader gets SIGTERM or SIGKILL while settled jobs exist. The clock runs from the signal until
the pod of a job submitted after it is seen. The exit status is 1 if any run misses its target.
"""

import argparse
import os
import random
import signal
import statistics
import sys
import time

from tests.operator.users import User, pytorch
from tests.support.apiserver import ApiServer
from tests.support.operator import Operator, install_crds
from tests.support.waiting import eventually

TARGET_SECONDS = {signal.SIGTERM: 2, signal.SIGKILL: 20}


def hand_over(user, leader, number, name):
    time.sleep(random.uniform(0, 2))  # anywhere between two renewals
    began = time.monotonic()
    leader.process.send_signal(number)
    # A job submitted any sooner could still be served by the old leader.
    eventually(lambda: not leader.is_running, interval=0.005)
    user.server.create(user.path("").rstrip("/"), pytorch(name, workers=0))
    eventually(lambda: user.server.find(f"{user.core}/pods/{name}-master-0"), 60, interval=0.02)
    return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=5, help="for each signal")
    parser.add_argument("--jobs", type=int, default=100, help="settled jobs, of four pods each")
    args = parser.parse_args()
    is_met = True
    with ApiServer() as server:
        install_crds(server)
        user = User(server)
        options = {"env": {"MY_POD_NAMESPACE": user.namespace}}
        with (
            Operator(server, "--leader-elect", **options) as leader,
            Operator(server, "--leader-elect", **options) as standby,
        ):
            for count in range(args.jobs):
                server.create(user.path("").rstrip("/"), pytorch(f"settled-{count}", workers=3))
            eventually(lambda: len(user.names("services")) == 4 * args.jobs, 300, interval=1)
            for number, target in TARGET_SECONDS.items():
                times = []
                for run in range(args.runs):
                    times.append(hand_over(user, leader, number, f"{number.name.lower()}-{run}"))
                    leader, standby = standby, leader.start()
                is_met &= max(times) < target
                print(
                    f"{number.name}: median {statistics.median(times):.2f} s, "
                    f"{min(times):.2f} to {max(times):.2f} s (target: under {target} s)"
                )
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
