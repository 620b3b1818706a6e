"""A node stops reporting while it holds a worker of each job."""

import pytest

from drawbar.report.monitor import NOT_STARTED
from tests.cluster.troubles import on, pytorch, report, settled, shell

pytestmark = pytest.mark.cluster

ON_NODE2 = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node2"]}
PREFERENCE = {"weight": 100, "preference": {"matchExpressions": [ON_NODE2]}}
AFFINITY = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [PREFERENCE]}}
# Kubernetes would otherwise wait five minutes before it evicts the pod.
IMPATIENT = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 1,
}


def job(*tolerations, **settings):
    worker = shell(pod={"affinity": AFFINITY, "tolerations": list(tolerations)})
    return pytorch(shell(pod=on("node1")), worker, settings=settings, policy={"backoffLimit": 0})


@pytest.fixture(scope="module")
def jobs(drawbar_cluster, submit):
    jobs = {
        "patient": submit(job()),
        "evicted": submit(job(IMPATIENT)),
        "timed": submit(job(**{"lost-node-timeout": "2s"})),
    }
    for each in jobs.values():
        each.wait_for("Running")
        assert each.pods()["worker-0"]["spec"]["nodeName"] == "node2"
    with drawbar_cluster.node2_frozen():
        yield jobs


def test_a_node_is_lost_and_comes_back(drawbar_cluster, jobs):
    """One test, since losing a node takes long and its return ends the loss for every job."""
    the_node_is_named_and_its_pod_is_left_alone(jobs)
    with_a_time_out_the_job_moves_at_no_cost_in_retries(jobs)
    without_one_it_waits_for_the_old_pod_and_then_moves(jobs)
    a_node_that_comes_back_costs_nothing(drawbar_cluster, jobs)


def the_node_is_named_and_its_pod_is_left_alone(jobs):
    job = jobs["patient"]
    (finding,) = settled(job, "NodeUnreachable", restarts=0)["findings"]
    assert (finding["message"], finding["pods"]) == (
        "Node node2 has stopped reporting.",
        ["job-worker-0"],
    )
    told = report(job)
    assert [row["state"] for row in told["replicas"]] == ["Running", "NodeLost"]
    assert "kubectl taint node node2 node.kubernetes.io/out-of-service" in told["remedy"]
    # The image has no Python, which is noted once the job has run for a while.
    assert [note for note in told["unread"] if note != NOT_STARTED] == [
        "Cannot read the output of job-worker-0: node node2 has stopped reporting"
    ]


def with_a_time_out_the_job_moves_at_no_cost_in_retries(jobs):
    job = jobs["timed"]
    status = settled(job, "", ready="2/2", attempt=1, disruptions=1)
    assert [(f["reason"], f["node"]) for f in status["failures"]] == [("NodeLost", "node2")]
    assert job.pods()["worker-0"]["spec"]["nodeName"] == "node1"


def without_one_it_waits_for_the_old_pod_and_then_moves(jobs):
    job = jobs["evicted"]
    job.wait_for_finding("NodeUnreachable", "cannot finish terminating")
    settled(job, "NodeUnreachable NodeLost", disruptions=1)
    job.until(lambda: list(job.pods()) == ["worker-0"])
    job.kubectl("delete", "pod", "job-worker-0", "--force")
    settled(job, "", ready="2/2", attempt=1, restarts=1)


def a_node_that_comes_back_costs_nothing(drawbar_cluster, jobs):
    settled(jobs["patient"], "NodeUnreachable")
    drawbar_cluster.thaw_node2()
    settled(jobs["patient"], "", ready="2/2", restarts=0)
