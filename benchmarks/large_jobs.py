"""The operator's memory with few and with many jobs near the size limit.

    .venv/bin/python -m benchmarks.large_jobs [--few 60] [--many 300]

On a real API server, each job is suspended and has 610 kB of variables. The peak is taken once all
have a status, and again from an operator that starts with them there. The exit status is 1 if a
further job costs more than the target.
"""

import argparse
import asyncio
import sys

from benchmarks.controllers.usage import at_rest, megabytes
from tests.operator.users import User, large_pytorch
from tests.support.apiserver import ApiServer
from tests.support.operator import Operator, install_crds

JOB_BYTES = 610_000
TARGET_MB = 0.61  # a job's own size


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--few", type=int, default=60, help="enough to fill a page of a list")
    parser.add_argument("--many", type=int, default=300)
    args = parser.parse_args()
    peaks, made = [], 0
    with ApiServer() as server:
        install_crds(server)
        user = User(server)
        for count in (args.few, args.many):
            with Operator(server) as operator:
                for name in (f"job-{number}" for number in range(made, count)):
                    job = large_pytorch(name, JOB_BYTES, suspend=True)
                    server.create(user.path("").rstrip("/"), job)
                    user.wait_for("Suspended", name)
                made, serving = count, peak(operator)
            with Operator(server) as operator:
                restarted = peak(operator)
            peaks.append(max(serving, restarted))
            print(f"{count} jobs: {serving:.0f} MB, and {restarted:.0f} MB after a restart")
    each = (peaks[1] - peaks[0]) / (args.many - args.few)
    print(f"{peaks[1] / peaks[0]:.2f} times: {each:.2f} MB a job (target: under {TARGET_MB})")
    return 0 if each < TARGET_MB else 1


def peak(operator):
    asyncio.run(at_rest(operator.process.pid, seconds=3, limit=600))
    return megabytes(operator.process.pid, peak=True)


if __name__ == "__main__":
    sys.exit(main())
