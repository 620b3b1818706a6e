"""The scheduler really moves pods off a node on which failures begin, unless they must stay."""

import subprocess

import pytest

from tests.cluster.troubles import FOREVER, on, pytorch, report, settled, shell, why
from tests.support.operator import DRAWBAR

pytestmark = pytest.mark.cluster

NODE = [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
ECC = "echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered'; exit 1"
# Without Drawbar's preference, each new pod would come back here.
ON_NODE2 = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node2"]}
PREFERENCE = {"weight": 10, "preference": {"matchExpressions": [ON_NODE2]}}
AFFINITY = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [PREFERENCE]}}


def failing_on_node2(failure):
    script = f"if [ $NODE = node2 ]; then {failure}; fi; {FOREVER}"
    return shell(script, env=NODE, pod={"affinity": AFFINITY})


def test_pods_leave_a_bad_node(drawbar_cluster, submit):
    once = f"if [ $DRAWBAR_ATTEMPT = 0 ]; then {ECC}; fi; {FOREVER}"
    alone = submit(pytorch(failing_on_node2(ECC)))
    repeated = submit(pytorch(shell(pod=on("node1")), failing_on_node2("exit 139")))
    pinned = submit(pytorch(shell(pod=on("node1")), shell(once, pod=on("node2"))))

    for job, pod, retries, node in (
        (alone, "master-0", 1, "node1"),
        (pinned, "worker-0", 1, "node2"),
        (repeated, "worker-0", 3, "node1"),
    ):
        job.until(lambda: job.status()["retries"] >= retries)  # noqa: B023
        job.until(lambda: "training" in job.logs(pod))  # noqa: B023
        job.wait_for("Running")
        assert (job.pods()[pod]["spec"]["nodeName"], job.status()["retries"]) == (node, retries)
    repeated.wait_for_finding("NodeAvoided", "3 failures in a row began on node2")
    assert settled(pinned, "NodeAvoided")["findings"][0]["pods"] == ["job-worker-0"]
    text = why(alone).stdout
    assert "A GPU failed on node2" in text and "since the last checkpoint is not seen" in text
    goodput = report(repeated)["goodput"]
    assert goodput["seconds"]["restarting"] >= 1 + 2 + 4  # the back-offs
    assert goodput["seconds"]["unknown"] == 0

    command = [*DRAWBAR, "doctor", f"--kubeconfig={drawbar_cluster.kubeconfig}"]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert "jobs began on node node2 (GPUFault" in said, said
