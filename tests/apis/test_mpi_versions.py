"""One CRD serves MPIJob at `v1` and `v2beta1`, and a job keeps the version that it was made at."""

import json

import pytest

from drawbar.apis.registry import APIS, read_job
from tests.support.apiserver import ApiServer, RequestFailed
from tests.support.mpi import mpi
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

VERSIONS = ("v1", "v2beta1")
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
OWN_FIELDS = {"v1": {"mainContainer": "mpi"}, "v2beta1": {"mpiImplementation": "MPICH"}}


def jobs_at(version, namespace):
    return f"/apis/kubeflow.org/{version}/namespaces/{namespace}/mpijobs"


def create(server, namespace, version, name="job", **spec):
    job = mpi(spec={**OWN_FIELDS[version], **spec})
    job |= {"apiVersion": f"kubeflow.org/{version}", "metadata": {"name": name}}
    return server.create(jobs_at(version, namespace), job)


def assert_is(server, namespace, version, name="job"):
    for through in VERSIONS:
        stored = server.get(f"{jobs_at(through, namespace)}/{name}")
        job = read_job(stored)
        assert (job.kind.version, job.problems) == (version, ())
        assert OWN_FIELDS[version].items() <= stored["spec"].items()
        assert "ignored" not in job.options


@pytest.mark.parametrize("version", VERSIONS)
def test_patches_through_either_version_keep_it(server, namespace, version):
    create(server, namespace, version)
    for number, through in enumerate(VERSIONS):
        path = f"{jobs_at(through, namespace)}/job"
        server.patch(path, {"spec": {"runPolicy": {"backoffLimit": number}}})
        server.patch(path, [{"op": "add", "path": "/spec/runPolicy/suspend", "value": True}])
        server.patch(f"{path}/status", {"status": {"retries": number}})
        applied = {
            "apiVersion": f"kubeflow.org/{through}",
            "kind": "MPIJob",
            "metadata": {"name": "job", "labels": {"through": through}},
            "spec": {"slotsPerWorker": 1},
        }
        server.kubectl("-n", namespace, "apply", "--server-side", "-f-", input=json.dumps(applied))
        assert_is(server, namespace, version)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("through", VERSIONS)
def test_a_typed_clients_whole_update_keeps_it(server, namespace, version, through):
    """Through the other version it would drop that job's own fields too, so it is refused."""
    create(server, namespace, version)
    path = f"{jobs_at(through, namespace)}/job"
    job = server.get(path)
    known = {"mpiReplicaSpecs", "runPolicy", *OWN_FIELDS[through]}
    job["spec"] = {key: value for key, value in job["spec"].items() if key in known}
    job = {**job, "metadata": server.replace(f"{path}/status", job | {"status": {}})["metadata"]}
    if through == version:
        server.replace(path, job)
    else:
        with pytest.raises(RequestFailed, match=r"writtenAs.*cannot be changed"):
            server.replace(path, job)
    assert_is(server, namespace, version)


def test_a_saved_copy_is_created_as_what_it_was(server, namespace):
    create(server, namespace, "v2beta1")
    saved = json.loads(server.kubectl("-n", namespace, "get", "mpijob/job", "-ojson").stdout)
    assert saved["apiVersion"] == "kubeflow.org/v1"
    server.create(jobs_at("v1", namespace), saved | {"metadata": {"name": "copy"}})
    assert_is(server, namespace, "v2beta1", "copy")


def test_each_version_keeps_its_own_rules(server, namespace):
    create(server, namespace, "v1", "1.dotted")
    server.patch(f"{jobs_at('v2beta1', namespace)}/1.dotted", {"spec": {"slotsPerWorker": 2}})
    with pytest.raises(RequestFailed, match="cannot name a Service"):
        create(server, namespace, "v2beta1", "2.dotted")
    create(server, namespace, "v2beta1", slotsPerWorker=0)
    with pytest.raises(RequestFailed, match="slotsPerWorker"):
        create(server, namespace, "v1", "idle", slotsPerWorker=0)


@pytest.mark.long
@pytest.mark.parametrize("version", VERSIONS)
def test_a_job_that_was_stored_under_a_crd_of_one_version_keeps_it(version):
    (ours,) = APIS["MPIJob"].definitions()
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    only = {"name": version, "served": True, "storage": True, "schema": schema}
    with ApiServer() as server:
        namespace = server.create_namespace()
        server.create(CRDS, {**ours, "spec": {**ours["spec"], "versions": [only]}})
        before = eventually(lambda: create(server, namespace, version))["metadata"]
        server.kubectl("apply", "-f-", input=json.dumps(ours))
        eventually(lambda: assert_is(server, namespace, version) is None)
        assert server.get(f"{jobs_at(version, namespace)}/job")["metadata"] == before
        for through in VERSIONS:
            server.patch(f"{jobs_at(through, namespace)}/job/status", {"status": {"retries": 1}})
            server.patch(f"{jobs_at(through, namespace)}/job", {"spec": {"slotsPerWorker": 2}})
            assert_is(server, namespace, version)
