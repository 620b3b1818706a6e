"""The operator as a real pod, from the printed manifests."""

import pytest

from tests.support.cluster.installed import install_drawbar, operator_log
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster


def test_the_pod_serves_with_the_rights_it_was_given(drawbar_cluster):
    log = eventually(lambda: '"serving"' in (seen := operator_log(drawbar_cluster)) and seen)
    assert 'User \\"system:serviceaccount:drawbar-system:drawbar\\" cannot' not in log


def test_an_upgrade_passes_the_lead_to_a_new_pod_and_leaves_a_standby(drawbar_cluster):
    cluster, home = drawbar_cluster, "namespaces/drawbar-system"

    def pods_once_settled():
        pods = {pod["metadata"]["name"] for pod in cluster.get(f"/api/v1/{home}/pods")["items"]}
        [lease] = cluster.get(f"/apis/coordination.k8s.io/v1/{home}/leases")["items"] or [{}]
        assert len(pods) == 2 and lease["spec"]["holderIdentity"].partition("_")[0] in pods
        budget = cluster.get(f"/apis/policy/v1/{home}/poddisruptionbudgets/drawbar")
        assert budget["status"]["disruptionsAllowed"] == 1
        return pods

    old = eventually(pods_once_settled, 60)
    install_drawbar(cluster, "--log-level=info")
    assert not old & eventually(pods_once_settled, 60)
    eventually(lambda: '"serving"' in operator_log(cluster), 60)


def test_the_service_leads_to_the_metrics(drawbar_cluster):
    service = "/api/v1/namespaces/drawbar-system/services/drawbar-metrics:metrics"
    page = eventually(lambda: drawbar_cluster.get(f"{service}/proxy/metrics"))
    assert "training_operator_jobs_created" in page
