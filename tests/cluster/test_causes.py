"""Failures whose cause is not the exit that a real kubelet reports, side by side."""

import pytest

from tests.cluster.troubles import pytorch, report, shell
from tests.support.cluster.images import SHELL_IMAGE

pytestmark = pytest.mark.cluster

HOG = "dd if=/dev/zero of=/dev/null bs=64M count=4"
SMALL = {"limits": {"memory": "24Mi"}}
SHARED = [{"name": "shared", "mountPath": "/shared"}]
CACHE = {
    "name": "cache",
    "image": SHELL_IMAGE,
    "command": ["sh", "-c", f"touch /shared/up; exec {HOG}"],
    "resources": SMALL,
    "volumeMounts": SHARED,
}


def raises(error):
    lines = ("Traceback (most recent call last):", '  File "/app/fit.py", line 9, in step', error)
    return "; ".join(f"echo '{line}'" for line in lines)


def once(script, **more):
    return shell(script, restart="Never", **more)


# Each with the job's ending, its first finding, and words of that finding.
CASES = {
    "sidecar": (
        pytorch(
            once(
                "until [ -e /shared/up ]; do sleep 1; done; sleep 6; "
                f"{raises('OSError: gone')}; exit 1",
                volumeMounts=SHARED,
                pod={"containers": [CACHE], "volumes": [{"name": "shared", "emptyDir": {}}]},
            )
        ),
        ("Failed", "SidecarOOMKilled", "24Mi"),
    ),
    "probe": (
        pytorch(once("sleep 600", livenessProbe={"tcpSocket": {"port": 9}, "periodSeconds": 1})),
        ("Failed", "ProbeFailed", "connection refused"),
    ),
    "oom": (
        pytorch(once(f"{HOG}; sleep 2", resources=SMALL)),
        ("Succeeded", "OOMKilled", "code 0"),
    ),
    "tee": (
        pytorch(once(f"({raises('ValueError: no rows')}; exit 1) | tee /tmp/log")),
        ("Succeeded", "TracebackBeforeSuccess", "ValueError: no rows"),
    ),
    "slow exit": (
        pytorch(
            once(f"nc -l -p 23456; {raises('RuntimeError: Connection closed by peer')}; exit 1"),
            once(
                f"{raises('ValueError: no rows')}; sleep 3; "
                "until echo | nc -w 1 $MASTER_ADDR 23456; do sleep 1; done; sleep 600"
            ),
        ),
        ("Failed", "ReplicaFailed", "job-worker-0"),
    ),
}


@pytest.fixture(scope="module")
def jobs(submit):
    return {name: submit(manifest) for name, (manifest, _) in CASES.items()}


@pytest.mark.parametrize("name", CASES)
def test_the_status_and_why_give_the_true_cause(jobs, name):
    job, (state, reason, words) = jobs[name], CASES[name][1]
    job.wait_for(state)
    finding = job.wait_for_finding(reason, words)
    assert job.status()["reason"] == reason
    assert report(job)["cause"] == finding["message"]
