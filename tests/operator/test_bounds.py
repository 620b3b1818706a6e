"""How far one job can lead the operator: in size, beyond its namespace, and in rights."""

import contextlib

import pytest

from drawbar.model.job import MAX_REPLICAS
from tests.operator.users import WRITES, User, large_pytorch, pytorch, role, variables
from tests.operator.webhooks import PROBE
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def mpi(**launcher):
    roles = {"Launcher": role(container="mpi", **launcher), "Worker": role(2, container="mpi")}
    return {**pytorch(), "kind": "MPIJob", "spec": {"mpiReplicaSpecs": roles}}


def test_the_largest_job_is_taken_and_one_more_replica_is_refused(user):
    refused = user.apply(pytorch("role", workers=MAX_REPLICAS + 1), check=False)
    assert "Worker.replicas" in refused.stderr and str(MAX_REPLICAS) in refused.stderr
    user.apply(pytorch("sum", workers=MAX_REPLICAS))
    assert str(MAX_REPLICAS) in user.wait_for("Failed", "sum")["conditions"][-1]["message"]
    assert user.names("pods") == []

    user.apply(pytorch(workers=MAX_REPLICAS - 1))
    try:
        user.kubelet.pod("job-worker-0")
        eventually(lambda: user.status()["ready"] == f"0/{MAX_REPLICAS}")
    finally:
        user.server.delete(user.path())


def test_a_large_job_is_read_again_once_others_have_taken_its_place_in_memory(user):
    jobs = user.path("").rstrip("/")
    user.server.create(jobs, large_pytorch("job", 50_000))
    user.kubelet.start("job-master-0")
    assert variables(user.kubelet.pod("job-master-0"))["V01000"] == "000000001000"
    user.wait_for("Running")

    def was_read_again():
        return ("get", user.path()) in [(r["verb"], r["requestURI"]) for r in user.requests()]

    # Any pass over the job, such as a timer's, makes it a recent one again. So try a few times.
    for turn in range(5):
        for name in (f"{letter}{turn}" for letter in "abcde"):
            other = pytorch(name, workers=0, suspend=True)
            template = other["spec"]["pytorchReplicaSpecs"]["Master"]["template"]
            template["spec"]["containers"][0]["args"] = ["x" * 1_000_000]
            user.server.create(jobs, other)
            user.wait_for("Suspended", name)
        woken = {"metadata": {"labels": {"turn": str(turn)}}}
        user.server.patch(f"{user.core}/pods/job-master-0", woken)
        with contextlib.suppress(AssertionError):
            if eventually(was_read_again, 5):
                break
    user.kubelet.exit("job-master-0")
    assert user.wait_for("Succeeded")["replicaStatuses"]["Master"]["succeeded"] == 1
    assert was_read_again()
    user.kubectl("delete", "pytorchjobs", "--all")


def test_a_template_cannot_choose_its_pods_namespace_name_or_owner(user):
    server, other, job = user.server, User(user.server), pytorch(workers=0, cleanPodPolicy="All")
    owner = {"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "1", "controller": True}
    job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["metadata"] = {
        "namespace": other.namespace,
        "name": "chosen",
        "ownerReferences": [owner],
        "labels": {"training.kubeflow.org/job-name": "another"},
    }
    uid = server.create(user.path("").rstrip("/"), job)["metadata"]["uid"]
    metadata = user.kubelet.pod("job-master-0")["metadata"]
    assert [each["uid"] for each in metadata["ownerReferences"]] == [uid]
    assert metadata["labels"]["training.kubeflow.org/job-name"] == "job"

    # Nor is a copy in another namespace the job's, though it says so.
    claims = {key: metadata[key] for key in ("name", "labels", "ownerReferences")}
    copy = server.create(f"{other.core}/pods", {**PROBE, "metadata": claims})
    user.kubelet.start("job-master-0")
    user.kubelet.exit("job-master-0")
    user.wait_for("Succeeded")
    user.wait_for_pods()
    assert other.kubelet.pods()["job-master-0"]["metadata"] == copy["metadata"]
    assert [request for request in other.requests() if request["verb"] in WRITES] == []


def test_a_launcher_may_enter_its_own_workers_and_no_pod_that_only_has_such_a_name(user):
    server, rbac = user.server, f"{RBAC}/namespaces/{user.namespace}"
    server.create(f"{user.core}/pods", {**PROBE, "metadata": {"name": "job-worker-1"}})
    user.apply(mpi())
    [binding] = eventually(lambda: server.get(f"{rbac}/rolebindings")["items"])
    account = {"kind": "ServiceAccount", "name": "job-launcher", "namespace": user.namespace}
    assert binding["subjects"] == [account]
    # The Role begins empty, and is filled in while the binding is being made.
    rules = eventually(lambda: server.get(f"{rbac}/roles/{binding['roleRef']['name']}")["rules"])
    assert {(*r["resources"], *r["verbs"], *r["resourceNames"]) for r in rules} == {
        ("pods", "get", "job-worker-0"),
        ("pods/exec", "create", "get", "job-worker-0"),
    }


def test_a_job_is_never_bound_to_a_role_that_only_has_the_right_name(user):
    server, rbac = user.server, f"{RBAC}/namespaces/{user.namespace}"
    rules = [{"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"]}]
    theirs = server.create(f"{rbac}/roles", {"metadata": {"name": "job-launcher"}, "rules": rules})
    user.apply(mpi())

    def tries():
        asked = [(r["verb"], r["objectRef"]["resource"]) for r in user.requests()]
        return asked.count(("create", "roles"))

    eventually(lambda: tries() >= 3)
    assert user.status(plural="mpijobs")["reason"] == "NameTaken"
    assert server.get(f"{rbac}/rolebindings")["items"] == []
    assert server.get(f"{rbac}/roles/job-launcher") == theirs
