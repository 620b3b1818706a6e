"""The operator as a real pod, from the printed manifests."""

import pytest

from tests.support.cluster.installed import operator_log
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster


def test_the_pod_serves_with_the_rights_it_was_given(drawbar_cluster):
    log = eventually(lambda: '"serving"' in (seen := operator_log(drawbar_cluster)) and seen)
    assert 'User \\"system:serviceaccount:drawbar-system:drawbar\\" cannot' not in log


def test_the_service_leads_to_the_metrics(drawbar_cluster):
    service = "/api/v1/namespaces/drawbar-system/services/drawbar-metrics:metrics"
    page = eventually(lambda: drawbar_cluster.get(f"{service}/proxy/metrics"))
    assert "training_operator_jobs_created" in page
