"""An install on a cluster that has Kueue's CRDs. Kueue itself does not run."""

import json

import pytest

from drawbar.install import jobset
from drawbar.model.kueue import GROUP, QUEUE_LABEL
from scripts.generate_deploy import CHART, DEPLOY
from tests.checks.people import CRDS, Person, as_file, said
from tests.install.printed import IMAGE, invoke, printed
from tests.install.test_access import allowed
from tests.operator.users import User, pytorch
from tests.support.apiserver import ApiServer
from tests.support.operator import Operator, install_crds
from tests.support.trainjob import API, trainjob
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

JOBSET_CRD = f"{CRDS}/{jobset.CRD_NAME}"
JOBSETS = f"/apis/{jobset.GROUP}/v1alpha2/namespaces/default/jobsets"
KUEUE = f"/apis/{GROUP}/v1beta1"
ACCOUNT = "system:serviceaccount:drawbar-system:drawbar"


def open_crd(group, version, kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    plural = f"{kind.lower()}s"
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return {**head, "metadata": {"name": f"{plural}.{group}"}, "spec": spec}


def groups(server):
    return [group["name"] for group in server.get("/apis")["groups"]]


@pytest.fixture(scope="module")
def kueue_server():
    with ApiServer() as server:
        install_crds(server)
        server.kubectl("apply", "-f", "-", input=printed("--no-crds"))
        for kind in ("Workload", "LocalQueue"):
            server.create(CRDS, open_crd(GROUP, "v1beta1", kind))
        eventually(lambda: len(server.get(KUEUE)["resources"]) == 2)
        yield server


@pytest.fixture
def server(kueue_server):
    """With no JobSet CRD."""
    kueue_server.kubectl("delete", "crd", jobset.CRD_NAME, "--ignore-not-found")
    eventually(lambda: jobset.GROUP not in groups(kueue_server))
    return kueue_server


def operator_with_shipped_rights(server, tmp_path):
    token = {"token": server.token_for("drawbar-system", "drawbar")}
    return Operator(server, kubeconfig=server.write_kubeconfig(tmp_path / "config", user=token))


def test_no_stream_for_kubectl_apply_holds_the_jobset_crd():
    assert f"group: {jobset.GROUP}" in invoke("--jobset-crd").stdout
    assert f"group: {jobset.GROUP}" not in printed()
    assert invoke("--jobset-crd", "--crds").exit_code == 2


def test_the_operator_adds_a_jobset_crd_that_takes_no_jobset(server, tmp_path):
    admin = Person(server, "default")
    [(level, message)] = said(admin.results("doctor"), "kueue")
    assert level == "error" and "no JobSet CRD" in message

    with operator_with_shipped_rights(server, tmp_path):
        assert eventually(lambda: server.find(JOBSETS))["items"] == []
    eventually(lambda: said(admin.results("doctor"), "kueue")[0][0] == "ok")
    head = {"apiVersion": f"{jobset.GROUP}/v1alpha2", "kind": "JobSet", "metadata": {"name": "a"}}
    refused = server.kubectl("create", "-f", "-", input=json.dumps(head), check=False)
    assert "JobSet is not installed" in refused.stderr
    unnamed = [
        f"{verb} customresourcedefinitions.apiextensions.k8s.io" for verb in ("create", "patch")
    ]
    assert allowed(server, ACCOUNT, "", unnamed) == []

    # As the refusal advises.
    real = json.dumps(open_crd(jobset.GROUP, "v1alpha2", "JobSet"))
    server.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input=real)
    eventually(lambda: server.create(JOBSETS, head))


def test_a_real_jobset_crd_is_never_replaced(server, packager):
    real = server.create(CRDS, open_crd(jobset.GROUP, "v1alpha2", "JobSet"))
    placeholder = invoke("--jobset-crd").stdout
    # The operator's write, had it lost a race with JobSet's install.
    for verb in (["create"], ["apply", "--server-side", "--field-manager=drawbar"]):
        assert server.kubectl(*verb, "-f", "-", input=placeholder, check=False).returncode
    assert jobset.CRD_NAME not in rendered_hooks(server, packager)
    assert server.get(JOBSET_CRD)["spec"] == real["spec"]


def helm(server, packager, verb, *args):
    values = ["--set", f"image={IMAGE},namespaced=true,kinds={{TrainJob}}", "--take-ownership"]
    chart = [DEPLOY / CHART, *values] if verb != "uninstall" else []
    return packager("helm", f"--kubeconfig={server.kubeconfig}", verb, "drawbar", *chart, *args)


def rendered_hooks(server, packager):
    release = json.loads(helm(server, packager, "install", "--dry-run=server", "-o=json").stdout)
    return [hook["name"] for hook in release.get("hooks", [])]


@pytest.mark.long
def test_the_chart_adds_it_for_an_operator_that_may_not_and_leaves_it(server, packager):
    helm(server, packager, "install")
    uid = server.get(JOBSET_CRD)["metadata"]["uid"]
    helm(server, packager, "upgrade")
    helm(server, packager, "uninstall")
    assert server.get(JOBSET_CRD)["metadata"]["uid"] == uid


def test_doctor_names_the_stored_jobs_that_a_newer_kueue_cannot_decode(server):
    admin, place = Person(server, "default"), server.create_namespace()
    jobs = f"/apis/{API}/namespaces/{place}/trainjobs"
    for name, processes in (("counted", 2), ("worded", "auto")):
        server.create(jobs, trainjob(name=name, numProcPerNode=processes))
    [(level, message)] = said(admin.results("doctor"), "trainjobs")
    assert level == "warning" and f"{place}/worded" in message and "counted" not in message
    server.kubectl("delete", "trainjobs", "--all", "-n", place)
    assert said(admin.results("doctor"), "trainjobs") == []


def queued(name, queue="vision", **policy):
    job = pytorch(name, **policy)
    job["metadata"]["labels"] = {QUEUE_LABEL: queue}
    return job


def test_a_jobs_status_follows_its_workload(server, tmp_path):
    user = User(server)
    with operator_with_shipped_rights(server, tmp_path):
        user.apply(queued("job", suspend=True))
        job = server.get(user.path())
        owner = {key: job[key] for key in ("apiVersion", "kind")}
        owner |= {"name": "job", "uid": job["metadata"]["uid"], "controller": True}
        condition = {"type": "QuotaReserved", "status": "False", "reason": "Inadmissible"}
        workloads = f"{KUEUE}/namespaces/{user.namespace}/workloads"
        workload = {
            "apiVersion": f"{GROUP}/v1beta1",
            "kind": "Workload",
            "metadata": {"name": "w", "ownerReferences": [owner]},
            "status": {"conditions": [{**condition, "message": "LocalQueue vision doesn't exist"}]},
        }
        server.create(workloads, workload)
        user.wait_for_finding("QueueUnavailable: Kueue says: LocalQueue vision doesn't exist")
        server.patch(f"{workloads}/w", {"spec": {"active": False}})
        user.wait_for_finding("WorkloadDeactivated: The Workload w has")


def test_check_and_submit_catch_a_missing_queue(server):
    admin = Person(server, server.create_namespace())
    for name in ("audio", "vision"):
        admin.create("localqueues", name, KUEUE, apiVersion=f"{GROUP}/v1beta1", kind="LocalQueue")
    typo = queued("job", "visoin", suspend=True)
    [(level, message)] = said(admin.check(typo), "queue")
    assert level == "error" and "no LocalQueue visoin; it has vision and audio" in message
    done = admin.run("submit", "-", input=as_file(typo))
    assert done.exit_code == 2 and "no LocalQueue visoin" in done.stderr
    assert not server.find(f"/apis/kubeflow.org/v1/namespaces/{admin.namespace}/pytorchjobs/job")

    assert said(admin.check(queued("job", suspend=True)), "queue") == []
    # No webhook suspends it here, as with the kind's integration off.
    [(level, message)] = said(admin.check(queued("job")), "queue")
    assert level == "warning" and "add kubeflow.org/pytorchjob" in message
    # One who may not read queues is not stopped.
    researcher = admin.researcher()
    eventually(lambda: researcher.run("submit", "-", input=as_file(typo)).exit_code == 0)
