"""One cluster serves a worker's tests here. It then goes, as even an idle one takes CPU."""

import pytest

from tests.support.cluster.cluster import Cluster
from tests.support.cluster.installed import install_drawbar
from tests.support.cluster.machine import why_no_cluster
from tests.support.cluster.mesh import install_mesh


@pytest.fixture(scope="package")
def cluster():
    if reason := why_no_cluster():
        pytest.skip(reason)
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def drawbar_cluster(cluster):
    """The `cluster`, with the operator serving every namespace from now on."""
    install_drawbar(cluster)
    return cluster


@pytest.fixture(scope="package")
def mesh(cluster):
    """From now on, the stand-in for Istio injects the pods that Istio would."""
    install_mesh(cluster)
