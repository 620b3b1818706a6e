"""The operator's memory with few and with many jobs near the size limit.

    .venv/bin/python -m benchmarks.large_jobs [--few 60] [--many 120]

On a real API server, each job is suspended and has 610 kB of variables. An operator starts with
them there, and its peak is taken once all have a status. The exit status is 1 if a further job
costs more than the target.
"""

import argparse
import sys
import time

from benchmarks.controllers.usage import megabytes
from tests.operator.users import User, large_pytorch
from tests.support.apiserver import ApiServer
from tests.support.operator import Operator, install_crds
from tests.support.waiting import eventually

JOB_BYTES = 610_000
TARGET_MB = 0.61  # a job's own size


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--few", type=int, default=60, help="enough to fill a page of a list")
    parser.add_argument("--many", type=int, default=120)
    args = parser.parse_args()
    peaks, made = [], 0
    with ApiServer() as server:
        install_crds(server, "PyTorchJob")
        user = User(server)
        for count in (args.few, args.many):
            for name in (f"job-{number}" for number in range(made, count)):
                job = large_pytorch(name, JOB_BYTES, suspend=True)
                server.create(user.path("").rstrip("/"), job)
            made, began = count, time.monotonic()
            with Operator(server) as operator:
                eventually(lambda: has_settled(operator, count), 1800, interval=1)  # noqa: B023
                peaks.append(megabytes(operator.process.pid, peak=True))
            print(f"{count} jobs: {peaks[-1]:.0f} MB, settled in {time.monotonic() - began:.0f} s")
    each = (peaks[1] - peaks[0]) / (args.many - args.few)
    print(f"{peaks[1] / peaks[0]:.2f} times: {each:.2f} MB a job (target: under {TARGET_MB})")
    return 0 if each < TARGET_MB else 1


def has_settled(operator, count):
    passes = operator.metric("controller_runtime_reconcile_total", result="success")
    return passes >= count and operator.metric("drawbar_jobs", state="Suspended") == count


if __name__ == "__main__":
    sys.exit(main())
