"""Drawbar installed in the cluster as a user installs it: a pod, under the shipped RBAC."""

import subprocess

import pytest

from drawbar.install.choices import NAME, OWN_NAMESPACE
from tests.support.cluster.fixtures import describe
from tests.support.operator import DRAWBAR


def manifests(*args) -> str:
    done = subprocess.run([*DRAWBAR, "manifests", *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install_drawbar(cluster, *operator_flags):
    """Return once the operator is ready. Call it again to change the operator's flags."""
    printed = manifests("--image", cluster.operator_image, "--", *operator_flags)
    wait = ["rollout", "status", f"deployment/{NAME}", "--timeout=110s"]
    cluster.kubectl("cordon", "node2")  # tests cut it off, which must not stop the operator
    try:
        cluster.kubectl("apply", "-f", "-", input=printed)
        rollout = cluster.kubectl("-n", OWN_NAMESPACE, *wait, check=False)
    finally:
        cluster.kubectl("uncordon", "node2")
    if rollout.returncode:
        state = "\n".join(f"--- {title}\n{text}" for title, text in describe(cluster))
        raise AssertionError(f"the operator did not become ready\n{state}")


def operator_log(cluster, lines=-1) -> str:
    logs = ["logs", f"deployment/{NAME}", "--all-pods", f"--tail={lines}", "--request-timeout=10s"]
    done = cluster.kubectl("-n", OWN_NAMESPACE, *logs, check=False)
    return done.stdout + done.stderr


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    cluster = getattr(item, "funcargs", {}).get("drawbar_cluster")
    if report.failed and cluster:
        report.sections.append(("the operator's log", operator_log(cluster, 300)))
    return report
