"""Two jobs under one quota, which has room for either and not for both."""

import pytest

from tests.cluster.troubles import event_counts, pytorch, settled, shell
from tests.support.cluster.submitted import UNTIL_RELEASED, Submitted

pytestmark = pytest.mark.cluster

SMALL = {"resources": {"limits": {"memory": "32Mi"}}}
TIDY = {"policy": {"cleanPodPolicy": "Running"}, "settings": {"finish-grace": "0"}}


def test_jobs_hold_no_half_and_run_oldest_first(drawbar_cluster, cluster_namespace):
    cluster, namespace = drawbar_cluster, cluster_namespace
    quotas = f"/api/v1/namespaces/{namespace}/resourcequotas"
    cluster.create(quotas, {"metadata": {"name": "team"}, "spec": {"hard": hard(32 * 3)}})

    def submit(name):
        roles = shell(UNTIL_RELEASED, **SMALL), shell(replicas=3, **SMALL)
        return Submitted(cluster, namespace, pytorch(*roles, name=name, **TIDY))

    first, second = submit("first"), submit("second")
    for job in (first, second):
        settled(job, "QuotaExceeded")
    first.until(lambda: not cluster.pods(namespace))

    # Were it shared out pod by pod, each job would get three of its four.
    cluster.patch(f"{quotas}/team", {"spec": {"hard": hard(32 * 6)}})
    first.wait_for("Running")
    assert "limits.memory=128Mi" in second.wait_for_finding("QuotaExceeded", "needs")["message"]
    first.release("master-0")
    second.wait_for("Running")
    second.release("master-0")
    for job in (first, second):
        assert job.wait_for("Succeeded")["restarts"] == 0
        assert event_counts(job)["QuotaExceeded"] == 1


def hard(mebibytes):
    return {"limits.memory": f"{mebibytes}Mi"}
