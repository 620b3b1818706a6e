"""The rules of `doctor`, over facts written out here."""

import pytest
from msgspec import structs

from drawbar.apis.registry import APIS
from drawbar.checks.doctor import operators, webhooks
from drawbar.checks.doctor.crds import judge_definitions
from drawbar.checks.doctor.operators import JobEvidence, OperatorFacts, read_operator
from drawbar.checks.doctor.rules import judge_version
from drawbar.checks.results import Unknown
from drawbar.install import workload
from drawbar.install.choices import Install

NOW = 1000.0
HIDDEN = Unknown("no right")


def ours(**changes):
    install = Install(image="x:1", apis=tuple(APIS.values()))
    return structs.replace(read_operator(workload.deployment(install)), **{"ready": 1, **changes})


def deployed(image, *args):
    pod = {"containers": [{"image": image, "args": args}]}
    return read_operator(
        {"metadata": {"name": "a", "namespace": "b"}, "spec": {"template": {"spec": pod}}}
    )


def levels(judge, **facts):
    return [each.severity for each in judge(OperatorFacts(namespace="ml", now=NOW, **facts))]


@pytest.mark.parametrize(
    ("version", "level"),
    [("v1.30.0", "ok"), ("v1.31.2-eks-7f", "ok"), ("v1.9.1", "error"), ("?", "unchecked")],
)
def test_version(version, level):
    assert judge_version(version).severity == level


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"operators": [ours()]}, ["ok"]),
        ({"operators": [ours(ready=0, wanted=0)]}, ["error"]),
        ({"operators": [ours(scope="other")]}, ["error"]),
        ({"unknown": HIDDEN}, ["unchecked"]),
        ({"leaders": [("ml", "laptop")]}, ["ok"]),
        ({"jobs": [JobEvidence("j", "TFJob", status_time=NOW - 5)]}, ["ok"]),
        ({"jobs": [JobEvidence("j", "TFJob", status_time=NOW - 600)]}, ["warning"]),
        ({"unknown": HIDDEN, "jobs": [JobEvidence("j", "TFJob", NOW - 600)]}, ["error"]),
        ({"operators": [ours()], "jobs": [JobEvidence("j", "TFJob", NOW - 5)]}, ["ok"]),
        (
            {"operators": [ours()], "jobs": [JobEvidence("j", "TFJob", NOW - 600)]},
            ["ok", "error"],
        ),
    ],
)
def test_a_live_operator(facts, expected):
    assert levels(operators.judge_operator, **facts) == expected


KUBEFLOW = "kubeflow/training-operator:v1-5170a36"


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([ours(), deployed(KUBEFLOW)], "error"),
        ([deployed(KUBEFLOW)], "error"),
        ([ours(scope="ml"), deployed(KUBEFLOW, "-namespace", "old")], "ok"),
        ([ours(), deployed(KUBEFLOW, "--namespace=old")], "error"),
        ([ours(kinds=frozenset(["JAXJob"])), deployed(KUBEFLOW, "--enable-scheme=tfjob")], "ok"),
        ([ours(), deployed("kubeflow/trainer/trainer-controller-manager:v2")], "error"),
        ([ours(), deployed("mpioperator/mpi-operator:0.8.2")], "warning"),
        ([ours(kinds=frozenset(["JAXJob"])), deployed("mpioperator/mpi-operator")], "ok"),
        ([ours(), ours(name="second")], "ok"),
        ([ours(), ours(namespace="elsewhere")], "error"),
        ([ours(lease="", wanted=2)], "error"),
    ],
)
def test_rivals(found, expected):
    assert levels(operators.judge_other_operators, operators=found) == [expected]


def test_other_deployments_are_no_operators():
    assert deployed("nginx:1", "operator") is None


def test_a_config_map_that_keeps_drawbar_off_a_kind_is_named():
    markers = [("TrainJob", "kubeflow/kubeflow-trainer-public")]
    assert levels(operators.judge_other_operators, operators=[ours()], markers=markers) == [
        "warning"
    ]


@pytest.mark.parametrize(
    ("manager", "age", "is_held"),
    [("drawbar", 5, True), ("drawbar", 99, False), ("manager", 5, False)],
)
def test_only_a_fresh_lease_of_drawbars_counts(manager, age, is_held):
    fields = [{"manager": manager, "fieldsV1": {"f:spec": {"f:renewTime": {}}}}]
    spec = {
        "holderIdentity": "a_1",
        "renewTime": "1970-01-01T00:00:00Z",
        "leaseDurationSeconds": 15,
    }
    lease = {"metadata": {"namespace": "ml", "managedFields": fields}, "spec": spec}
    assert operators.held_lease(lease, age) == (("ml", "a") if is_held else None)


@pytest.mark.parametrize(
    ("change", "served", "level", "words"),
    [
        (lambda crd: None, APIS, "error", "not installed"),
        (lambda crd: None, None, "warning", "not installed"),
        (lambda crd: None, ["TFJob"], "ok", "left out"),
        (
            lambda crd: {"spec": {**crd["spec"], "names": {}}},
            APIS,
            "error",
            "Kubeflow Trainer",
        ),
    ],
)
def test_trainjobs_crd(change, served, level, words):
    crds = {c["metadata"]["name"]: c for each in APIS.values() for c in each.definitions()}
    crds["trainjobs.trainer.kubeflow.org"] = change(crds["trainjobs.trainer.kubeflow.org"])
    versions = {name: [each.kind.version] for name, each in APIS.items()}
    sound, result = judge_definitions(crds, versions, served)
    assert (sound.severity, result.severity) == ("ok", level)
    assert result.message.startswith("TrainJob: ")
    assert words in result.message


@pytest.mark.parametrize(
    ("name", "group", "resource", "policy", "answers", "level"),
    [
        ("policy", "*", "*", "Fail", False, "error"),
        ("policy", "*", "*", "Ignore", False, "ok"),
        ("policy", "*", "*", "Fail", True, "ok"),
        ("policy", "*", "*", "Fail", HIDDEN, "unchecked"),
        ("mesh", "", "pods", "Fail", False, "warning"),
        ("other", "apps", "*", "Fail", False, "ok"),
        ("validator.training-operator.kubeflow.org", "kubeflow.org", "*", "Fail", True, "warning"),
    ],
)
def test_webhooks(name, group, resource, policy, answers, level):
    rule = {"apiGroups": [group], "resources": [resource], "operations": ["CREATE"]}
    client = {"service": {"namespace": "a", "name": "b"}}
    hook = {"clientConfig": client, "rules": [rule], "failurePolicy": policy}
    hooks = webhooks.read_hooks("Hooks", {"metadata": {"name": name}, "webhooks": [hook]})
    facts = webhooks.WebhookFacts(hooks, {("a", "b"): answers}, {})
    results = webhooks.judge_webhooks(facts, frozenset(APIS))
    assert [each.severity for each in results] == [level]
