"""Pytest's view of the cluster: fixtures, and a report of its state when a test fails."""

import pytest

from tests.support.cluster.cluster import Cluster
from tests.support.cluster.mesh import MESHED


@pytest.fixture
def new_namespace(cluster):
    """`new_namespace(labels)` names a new namespace, which is removed after the test."""
    names = []

    def create(labels=None):
        names.append(cluster.create_namespace(labels=labels))
        return names[-1]

    yield create
    for name in names:
        cluster.delete_namespace(name)


@pytest.fixture
def cluster_namespace(new_namespace):
    return new_namespace()


@pytest.fixture
def meshed_namespace(mesh, new_namespace):
    return new_namespace(MESHED)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    cluster = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and isinstance(cluster, Cluster):
        try:
            report.sections.extend(describe(cluster))
        except Exception as error:  # a broken cluster must not hide the test's own failure
            report.sections.append(("cluster", f"cannot be described: {error}"))
    return report


def describe(cluster):
    """Titled texts: the nodes, then the pods, events and logs of each namespace in use."""

    def kubectl(*args):
        done = cluster.kubectl("--request-timeout=5s", *args, check=False)
        return done.stdout + done.stderr

    for name, process in cluster.processes.items():
        if process.poll() is not None:
            yield f"{name} has exited", (cluster.folder / f"{name}.log").read_text()[-2000:]
    yield "nodes", kubectl("get", "nodes")
    for namespace in cluster.get("/api/v1/namespaces")["items"]:
        name = namespace["metadata"]["name"]
        pods = cluster.pods(name)
        query = "fieldSelector=involvedObject.kind!=Node"
        events = cluster.get(f"/api/v1/namespaces/{name}/events?{query}")["items"]
        if namespace["status"]["phase"] != "Active" or not (pods or events):
            continue
        yield f"pods in {name}", kubectl("get", "pods", "-n", name, "-o", "wide")
        yield f"events in {name}", kubectl("events", "-n", name)[-6000:]
        for pod in list(pods)[:12]:
            options = ["--all-containers", "--prefix", "--ignore-errors", "--tail=30"]
            yield f"logs of {name}/{pod}", kubectl("logs", "-n", name, pod, *options)
