"""`drawbar doctor` against a real API server, on which tests play the Deployments' controller."""

import copy
import json
from contextlib import ExitStack

import pytest

from drawbar.apis.registry import APIS
from drawbar.checks.doctor.webhooks import trial_job
from drawbar.install import objects
from drawbar.install.choices import Install
from tests.checks.people import CRDS, RBAC, Person, apply_crd, apply_crds, is_served, said
from tests.support import kubeflow
from tests.support.apiserver import RequestFailed, free_ports
from tests.support.operator import Operator
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

APPS = "/apis/apps/v1"
HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
WEBHOOK = "validator.training-operator.kubeflow.org"


@pytest.fixture
def undo():
    with ExitStack() as stack:
        yield stack.callback


def mark_ready(admin, name, undo):
    path = f"{APPS}/namespaces/{admin.namespace}/deployments/{name}"
    admin.server.patch(f"{path}/status", {"status": {"replicas": 1, "readyReplicas": 1}})
    undo(admin.server.delete, path)
    return path


def install(admin, undo):
    chosen = Install(
        image="registry.example/ours:1",
        apis=tuple(APIS.values()),
        namespace=admin.namespace,
        is_namespaced=True,
    )
    listing = {"apiVersion": "v1", "kind": "List", "items": objects.operator(chosen)}
    admin.server.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(listing))
    return mark_ready(admin, "drawbar", undo)


def add_webhook(server, undo, client_config):
    rule = {"apiGroups": ["kubeflow.org"], "apiVersions": ["v1"], "operations": ["CREATE"]}
    hook = {
        "name": "validator.job.training-operator.kubeflow.org",
        "clientConfig": client_config,
        "rules": [{**rule, "resources": ["pytorchjobs", "tfjobs"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    server.create(HOOKS, {"metadata": {"name": WEBHOOK}, "webhooks": [hook]})
    undo(eventually, lambda: not calls_a_webhook(server))  # or the next test would meet it
    undo(server.delete, f"{HOOKS}/{WEBHOOK}")
    eventually(lambda: calls_a_webhook(server))


def calls_a_webhook(server):
    path = "/apis/kubeflow.org/v1/namespaces/default/pytorchjobs?dryRun=All"
    try:
        server.create(path, trial_job(APIS["PyTorchJob"].kind))
    except RequestFailed as error:
        if "failed calling webhook" not in error.text:
            raise
        return True
    return False


def test_a_bare_cluster_lacks_crds_and_an_operator(server):
    errors = {r["check"]: r for r in server.when_bare if r["severity"] == "error"}
    assert set(errors) == {"crds", "operator"}
    assert errors["crds"]["remedy"] == "run `drawbar manifests --crds | kubectl apply -f -`"


def test_a_sound_install_passes_until_it_loses_a_right_or_its_pod(admin, undo):
    deployment = install(admin, undo)
    eventually(lambda: admin.run("doctor").exit_code == 0)
    *lines, summary = admin.run("doctor").stdout.splitlines()
    assert summary == "Found no problems."
    assert [line.split()[0] for line in lines] == ["ok"] * 8

    role = f"{RBAC}/namespaces/{admin.namespace}/roles/drawbar-operator"
    rules = [rule for rule in admin.server.get(role)["rules"] if rule["resources"] != ["pods/log"]]
    admin.server.patch(role, {"rules": rules})
    admin.server.patch(f"{deployment}/status", {"status": {"readyReplicas": 0}})
    eventually(lambda: "may not get pods/log" in str(admin.results("doctor")))
    results = admin.results("doctor")
    lack = f"ServiceAccount {admin.namespace}/drawbar may not get pods/log"
    assert said(results, "operator-rights") == [("error", lack)]
    assert said(results, "operator")[0][1].endswith("has no ready pod")


def test_a_take_over_left_half_done(admin, undo):
    server = admin.server
    install(admin, undo)
    labels = {"control-plane": "kubeflow-training-operator"}
    pod = {"containers": [{"name": "training-operator", "image": "registry.example/theirs:1"}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    admin.create("deployments", "training-operator", APPS, spec=spec)
    theirs = mark_ready(admin, "training-operator", undo)
    admin.create("services", "hook", spec={"clusterIP": "None", "ports": [{"port": 443}]})
    add_webhook(server, undo, {"service": {"namespace": admin.namespace, "name": "hook"}})
    old = copy.deepcopy(APIS["JAXJob"].definitions()[0])
    del old["spec"]["versions"][0]["additionalPrinterColumns"]
    undo(apply_crds, server, "TFJob", "JAXJob")
    apply_crd(server, old)
    apply_crd(server, kubeflow.loose_crd("TFJob"))

    results = admin.results("doctor")
    _, (level, foreign), (old_level, outdated) = said(results, "crds")
    assert (level, old_level) == ("error", "warning")
    assert foreign.startswith("TFJob: from Kubeflow's Training Operator")
    assert outdated.startswith("JAXJob: from another version of Drawbar")
    assert [level for level, _ in said(results, "rivals")] == ["error"]
    (hook,) = (each for each in results if each["check"] == "webhooks")
    assert (hook["severity"], "has no endpoints" in hook["message"]) == ("error", True)
    assert hook["remedy"].endswith(f"`kubectl delete validatingwebhookconfiguration {WEBHOOK}`")

    server.patch(theirs, {"spec": {"replicas": 0}})
    server.patch(f"{theirs}/status", {"status": {"replicas": 0, "readyReplicas": 0}})
    assert [level for level, _ in said(admin.results("doctor"), "rivals")] == ["ok"]


def test_a_researcher_is_told_what_was_not_checked_and_still_meets_a_dead_webhook(admin, undo):
    researcher = admin.researcher()
    add_webhook(admin.server, undo, {"url": f"https://127.0.0.1:{free_ports(1)[0]}/validate"})
    eventually(lambda: "failed calling webhook" in researcher.run("doctor").stdout)
    results = researcher.results("doctor")
    assert said(results, "webhooks")[0][1].startswith("a dry run of PyTorchJob and TFJob ends in")
    unchecked = {each["check"] for each in results if each["severity"] == "unchecked"}
    assert unchecked == {"crds", "operator", "rivals", "webhooks", "operator-rights", "nodes"}
    ((level, message),) = said(results, "user-rights")
    assert (level, "may not list/watch pods, nor get pods/log" in message) == ("warning", True)


def test_mpi_operators_crd_is_named_even_to_those_who_cannot_read_it(admin, undo):
    server, theirs = admin.server, kubeflow.loose_crd("MPIJob")
    theirs["spec"]["versions"][0]["name"] = "v2beta1"
    path = f"{CRDS}/mpijobs.kubeflow.org"

    def replace_with(create):
        server.delete(path)
        eventually(lambda: server.find(path) is None)
        create()

    replace_with(lambda: apply_crd(server, theirs))
    undo(replace_with, lambda: apply_crds(server, "MPIJob"))
    eventually(lambda: is_served(server, theirs["spec"]))
    for person in (admin, admin.researcher()):
        assert "MPIJob: the CRD belongs to MPI Operator" in person.run("doctor").stdout


def test_an_operator_on_a_laptop_shows_by_its_lease(admin):
    flags = "--leader-elect", f"--namespace={admin.namespace}", "--enable-scheme=JAXJob"
    with Operator(admin.server, *flags, kubeconfig=admin.kubeconfig) as operator:
        eventually(lambda: "renews its Lease" in admin.run("doctor").stdout)
        operator.stop()  # which gives the Lease up
    assert [level for level, _ in said(admin.results("doctor"), "operator")] == ["error"]


def test_a_namespace_that_does_not_exist_is_named(server):
    results = Person(server, "nowhere").results("doctor")
    assert said(results, "namespace") == [("error", "the cluster has no namespace nowhere")]


@pytest.mark.parametrize("name", APIS)
def test_a_trial_job_gets_as_far_as_the_webhooks(server, name):
    kind = APIS[name].kind
    path = f"/apis/{kind.api_version}/namespaces/default/{kind.plural}?dryRun=All"
    assert server.create(path, trial_job(kind))["kind"] == name
