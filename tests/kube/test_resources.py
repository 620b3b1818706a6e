import pytest

from drawbar.kube.errors import BadName
from drawbar.kube.resources import LEASES, NODES, PODS


@pytest.mark.parametrize(
    ("resource", "parts", "path"),
    [
        (PODS, (), "/api/v1/pods"),
        (PODS, ("team",), "/api/v1/namespaces/team/pods"),
        (PODS, ("team", "a", "status"), "/api/v1/namespaces/team/pods/a/status"),
        (PODS, ("team", "a?b#c d\n"), "/api/v1/namespaces/team/pods/a%3Fb%23c%20d%0A"),
        (NODES, ("ignored", "n1"), "/api/v1/nodes/n1"),
        (LEASES, ("team", "a"), "/apis/coordination.k8s.io/v1/namespaces/team/leases/a"),
    ],
)
def test_paths(resource, parts, path):
    assert resource.path(*parts) == path


@pytest.mark.parametrize("odd", ["", ".", "..", "../other", "a/status", "%2e%2e"])
def test_odd_names_cannot_change_the_path(odd):
    for parts in [(odd, "a"), ("team", odd), ("team", "a", odd)]:
        with pytest.raises(BadName):
            PODS.path(*parts)


def test_a_name_needs_its_namespace():
    with pytest.raises(BadName, match="needs a namespace"):
        PODS.path(None, "a")
