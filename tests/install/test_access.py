"""What an install lets the operator and its users do, as a real API server judges it."""

import json
import re

import pytest

from tests.install.printed import by_name, pod_spec, printed
from tests.operator.users import User, pytorch
from tests.support.operator import Operator
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

LEAD = "update leases.coordination.k8s.io"
NEVER = [
    "get secrets",
    "list secrets",
    "update configmaps",
    "get nodes",
    "create pods/exec",
    "create serviceaccounts/token",
    "deletecollection pods",
    "patch namespaces",
    "create rolebindings.rbac.authorization.k8s.io",
    "patch deployments.apps",
    "create podgroups.scheduling.volcano.sh",
    "delete customresourcedefinitions.apiextensions.k8s.io",
    "create pytorchjobs.kubeflow.org",
    "patch pytorchjobs.kubeflow.org",
    "list mxjobs.kubeflow.org",
]


def allowed(server, who, namespace, requests):
    """Those of the requests, each `verb resource[.group][/subresource]`, that are allowed."""

    def is_allowed(request):
        verb, target = request.split()
        name, _, subresource = target.partition("/")
        resource, _, group = name.partition(".")
        what = {"verb": verb, "resource": resource, "group": group, "subresource": subresource}
        spec = {"user": who, "resourceAttributes": {**what, "namespace": namespace}}
        review = server.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review["status"]["allowed"]

    return [request for request in requests if is_allowed(request)]


def test_a_namespaced_install_runs_a_job_with_only_its_role(server, tmp_path):
    user, other = User(server), server.create_namespace()
    home, account = user.namespace, f"system:serviceaccount:{user.namespace}:drawbar"
    user.kubectl("label", "namespace", home, "istio-injection=enabled")
    install = printed("--no-crds", "--namespaced", "-n", home, "--kind=PyTorchJob")
    user.apply(install)
    work = ["list pods", "create pods", "get namespaces", "list pytorchjobs.kubeflow.org", LEAD]
    eventually(lambda: allowed(server, account, home, work) == work)
    token = {"token": server.token_for(home, "drawbar")}
    kubeconfig = server.write_kubeconfig(tmp_path / "kubeconfig", user=token)
    _, *flags = pod_spec(by_name(install))["containers"][0]["args"]
    flags = [flag.replace("$(MY_POD_NAMESPACE)", home) for flag in flags]

    with Operator(server, *flags, kubeconfig=kubeconfig, env={"MY_POD_NAMESPACE": home}):
        user.run(pytorch(cleanPodPolicy="All"))
        # The fence shows that the operator could read its namespace's labels.
        fences = server.get(f"/apis/networking.k8s.io/v1/namespaces/{home}/networkpolicies")
        assert len(fences["items"]) == 1
        user.kubelet.exit("job-worker-0")
        user.kubelet.exit("job-master-0")
        user.wait_for("Succeeded")
        user.wait_for_pods()
        server.patch(user.path(), {"spec": {"runPolicy": {"ttlSecondsAfterFinished": 0}}})
        eventually(lambda: not server.find(user.path()))
        eventually(user.events)

    asked = [event for event in server.audit_events() if event["user"]["username"] == account]
    assert {"list", "create", "patch", "delete"} <= {event["verb"] for event in asked}
    assert [e["requestURI"] for e in asked if e["responseStatus"]["code"] == 403] == []

    assert allowed(server, account, home, [*work, *NEVER]) == work
    assert allowed(server, account, other, work) == []
    assert allowed(server, account, "", work) == []


def test_an_operator_without_the_monitors_rights_runs_jobs_without_it(server, tmp_path):
    user = User(server)
    home, account = user.namespace, f"system:serviceaccount:{user.namespace}:drawbar"
    install = printed("--no-crds", "--namespaced", "-n", home, "--kind=PyTorchJob")
    user.apply(re.sub(r"\b(configmaps|pods/portforward)\b", "unused", install))
    asked = ["create pods", "create configmaps", "list configmaps", "create pods/portforward"]
    eventually(lambda: allowed(server, account, home, asked) == ["create pods"])
    token = {"token": server.token_for(home, "drawbar")}
    kubeconfig = server.write_kubeconfig(tmp_path / "kubeconfig", user=token)
    job = pytorch()
    for spec in job["spec"]["pytorchReplicaSpecs"].values():
        spec["template"]["spec"]["containers"][0]["command"] = ["train"]

    flags = [f"--namespace={home}", "--enable-scheme=PyTorchJob"]
    with Operator(server, *flags, kubeconfig=kubeconfig):
        assert not user.run(job).get("findings")
        for pod in user.kubelet.pods().values():
            assert pod["spec"]["containers"][0]["command"] == ["train"]
            assert "cannot create" in pod["metadata"]["annotations"]["drawbar/monitor-fault"]
        user.kubelet.exit("job-worker-0")
        user.kubelet.exit("job-master-0")
        user.wait_for("Succeeded")
    user.kubectl("delete", "pytorchjobs", "job")


def test_a_cluster_wide_install_from_applying_it_twice_to_deleting_it(server):
    user = User(server)
    install = printed("--kind=PyTorchJob")

    def apply():
        done = server.kubectl("apply", "-f", "-", "-o", "json", input=install)
        assert done.stderr == ""  # where Pod Security would warn
        return [each["metadata"]["resourceVersion"] for each in json.loads(done.stdout)["items"]]

    assert apply() == apply()

    account = "system:serviceaccount:drawbar-system:drawbar"
    work = ["create pods", "watch namespaces", "get pods/log", "list events"]
    eventually(lambda: allowed(server, account, "drawbar-system", [*work, LEAD]) == [*work, LEAD])
    assert allowed(server, account, "", [*work, *NEVER, LEAD]) == work

    jobs = "pytorchjobs.kubeflow.org"
    read, write = [f"list {jobs}", f"get {jobs}/status"], [f"create {jobs}", f"patch {jobs}/scale"]
    asked = [*read, *write, f"patch {jobs}/status"]
    for level, expected in (("view", read), ("edit", read + write), ("admin", read + write)):
        user.kubectl("create", "rolebinding", level, f"--clusterrole={level}", f"--user={level}")
        eventually(lambda: allowed(server, level, user.namespace, asked) == expected)  # noqa: B023
        profiles = f"rbac.authorization.kubeflow.org/aggregate-to-kubeflow-{level}=true"
        found = server.get(
            f"/apis/rbac.authorization.k8s.io/v1/clusterroles?labelSelector={profiles}"
        )
        assert [role["metadata"]["name"] for role in found["items"]] == [f"drawbar-{level}"]

    user.apply(pytorch())
    uninstall = printed("--kind=PyTorchJob", "--no-crds")
    server.kubectl("delete", "--wait=false", "-f", "-", input=uninstall)
    eventually(lambda: allowed(server, account, "", work) == [])
    assert "deletionTimestamp" not in server.get(user.path())["metadata"]
