"""MPIJobs beside objects that others made: Kubeflow's leftovers, and MPI Operator's CRD."""

import pytest

from tests.operator.users import User, pytorch, role
from tests.support.apiserver import ApiServer
from tests.support.operator import Operator, install_crds
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

RBAC = "rbac.authorization.k8s.io"
ROLES = {"Launcher": role(container="mpi"), "Worker": role(2, container="mpi")}
JOB = {
    "apiVersion": "kubeflow.org/v1",
    "kind": "MPIJob",
    "metadata": {"name": "job"},
    "spec": {"mpiReplicaSpecs": ROLES},
}


def as_kubeflow_leaves_them(user):
    """A running job's children. Only its pods carry the label that Drawbar watches."""
    uid = user.server.get(user.path(plural="mpijobs"))["metadata"]["uid"]
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "MPIJob", "name": "job", "uid": uid}

    def child(kind, name, labels=None, **fields):
        owners = [{**owner, "controller": True}]
        metadata = {"name": name, "labels": labels or {"app": "job"}, "ownerReferences": owners}
        version = f"{RBAC}/v1" if kind.startswith("Role") else "v1"
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}

    every_pod = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}
    files = {"hostfile": "", "kubexec.sh": "", "discover_hosts.sh": ""}
    yield child("ConfigMap", "job-config", data=files)
    yield child("ServiceAccount", "job-launcher")
    yield child("Role", "job-launcher", rules=[every_pod])
    yield child(
        "RoleBinding",
        "job-launcher",
        roleRef={"apiGroup": RBAC, "kind": "Role", "name": "job-launcher"},
        subjects=[{"kind": "ServiceAccount", "name": "job-launcher", "namespace": user.namespace}],
    )
    for name in ("launcher", "worker-0", "worker-1"):
        labels = {
            "training.kubeflow.org/job-name": "job",
            "training.kubeflow.org/operator-name": "mpijob-controller",
            "training.kubeflow.org/replica-type": name.partition("-")[0],
        }
        spec = {**ROLES["Worker"]["template"]["spec"], "restartPolicy": "Never"}
        yield child("Pod", f"job-{name}", labels, spec=spec)


def test_a_running_job_carries_on_with_the_objects_that_kubeflow_made(lone_user, shared_operator):
    user, rbac = lone_user, f"/apis/{RBAC}/v1/namespaces/{lone_user.namespace}"

    def uids():
        kinds = "pods,configmaps,serviceaccounts,roles,rolebindings"
        return user.kubectl("get", kinds, "-o", "jsonpath={.items[*].metadata.uid}").stdout

    def is_current():
        files = user.server.get(f"{user.core}/configmaps/job-config")["data"]
        rules = user.server.get(f"{rbac}/roles/job-launcher")["rules"]
        binding = user.server.get(f"{rbac}/rolebindings/job-launcher")
        assert files["hostfile"] == "job-worker-0 slots=1\njob-worker-1 slots=1\n"
        assert [r.get("resourceNames") for r in rules] == [["job-worker-0", "job-worker-1"]] * 2
        return "training.kubeflow.org/operator-name" in binding["metadata"]["labels"]

    user.apply(JOB)
    user.apply(*as_kubeflow_leaves_them(user))
    user.kubelet.start("job-launcher", "job-worker-0", "job-worker-1")
    before = uids()
    shared_operator.start()
    eventually(is_current)
    assert not user.wait_for("Running", plural="mpijobs").get("findings")
    assert uids() == before

    user.kubelet.exit("job-launcher")
    user.wait_for("Succeeded", plural="mpijobs")
    eventually(lambda: not user.kubectl("get", "roles,rolebindings", "-o", "name").stdout)


def test_an_account_that_exists_is_tried_once_and_then_left_alone(user):
    user.kubectl("create", "serviceaccount", "team")
    launcher = role(container="mpi", serviceAccountName="team")
    user.apply({**JOB, "spec": {"mpiReplicaSpecs": {**ROLES, "Launcher": launcher}}})
    user.kubelet.start("job-worker-0", "job-worker-1", "job-launcher")
    assert not user.wait_for("Running", plural="mpijobs").get("findings")
    asked = [e["verb"] for e in user.requests() if e["objectRef"]["resource"] == "serviceaccounts"]
    assert asked == ["create", "get"]


def test_a_v2beta1_job_waits_for_an_earlier_jobs_keys_to_go(user):
    user.kubectl("create", "secret", "generic", "job-ssh")
    user.apply({**JOB, "apiVersion": "kubeflow.org/v2beta1"})
    eventually(lambda: user.status(plural="mpijobs")["reason"] == "NameTaken")
    assert not user.kubelet.pods()
    user.kubectl("delete", "secret", "job-ssh")
    user.kubelet.start("job-worker-0", "job-worker-1", "job-launcher")
    assert not user.wait_for("Running", plural="mpijobs").get("findings")
    keys = user.server.get(f"{user.core}/secrets/job-ssh")["data"]
    assert sorted(keys) == ["ssh-privatekey", "ssh-publickey"]


def test_mpi_operators_crd_is_skipped_with_a_message_and_the_rest_is_served():
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v2beta1", "served": True, "storage": True}
    crd = {
        "metadata": {"name": "mpijobs.kubeflow.org"},
        "spec": {
            "group": "kubeflow.org",
            "scope": "Namespaced",
            "names": {"kind": "MPIJob", "plural": "mpijobs"},
            "versions": [{**version, "schema": {"openAPIV3Schema": schema}}],
        },
    }
    with ApiServer() as server:
        install_crds(server, "PyTorchJob")
        server.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
        eventually(lambda: server.find("/apis/kubeflow.org/v2beta1"))
        user = User(server)
        user.apply({**JOB, "apiVersion": "kubeflow.org/v2beta1"})
        with Operator(server, "--enable-scheme=PyTorchJob", "--enable-scheme=MPIJob") as operator:
            user.run(pytorch("torch"))
            assert sorted(user.kubelet.pods()) == ["torch-master-0", "torch-worker-0"]
            (said,) = (r for r in operator.records() if r["level"].lower() == "warning")
            assert "skipping MPIJob" in str(said)
            assert "belongs to MPI Operator" in str(said)
