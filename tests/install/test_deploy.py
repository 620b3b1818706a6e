"""The Helm chart and the kustomize base install what `drawbar manifests` does."""

import json
import os
import shutil

import pytest

from drawbar.apis.registry import APIS
from scripts.generate_deploy import CHART, DEPLOY, NO_IMAGE, stale, write
from tests.install.printed import IMAGE, by_name, expected, pod_spec
from tests.operator.users import User, pytorch


def test_deploy_is_up_to_date():
    assert stale() == [], "run `make generate`"


def test_drift_is_noticed_and_mended(tmp_path):
    shutil.copytree(DEPLOY, tmp_path, dirs_exist_ok=True)
    drifted = [f"{CHART}/files/crds/gone.json", "kustomize/namespace.yaml"]
    for name in drifted:
        (tmp_path / name).write_text("{}")
    assert set(drifted) <= set(stale(tmp_path))
    write(tmp_path)
    assert stale(tmp_path) == []


@pytest.fixture
def template(packager, tmp_path):
    def run(values, check=True):
        (tmp_path / "values.json").write_text(json.dumps({"image": IMAGE, **values}))
        args = ["drawbar", DEPLOY / CHART, "-n", "team", "-f", tmp_path / "values.json"]
        return packager("helm", "template", *args, check=check)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "args"),
    [
        ({}, ""),
        ({"namespaced": True, "kinds": ["pytorchjob"]}, "--namespaced --kind=PyTorchJob"),
        (
            {"crds": False, "kinds": ["MXJob", "PyTorchJob", "mxjob"]},
            "--no-crds --kind=MXJob,PyTorchJob",
        ),
        (
            {"crds": False, "flags": ["--gang-scheduler-name=kai-scheduler"]},
            "--no-crds -- --gang-scheduler-name=kai-scheduler",
        ),
        (
            {"crds": False, "flags": ["--gang-scheduler-name=Volcano", "--stay-in-mesh"]},
            "--no-crds -- --gang-scheduler-name=Volcano --stay-in-mesh",
        ),
        (
            {"crds": False, "namespaced": True, "flags": ["--gang-scheduler-name=other"]},
            "--no-crds --namespaced -- --gang-scheduler-name=other",
        ),
        ({"crds": False, "monitor": False}, "--no-crds -- --monitor=false"),
        ({"crds": False, "imagePullSecrets": [{"name": "a"}]}, "--no-crds --image-pull-secret=a"),
        (
            {"crds": False, "monitoring": {"enabled": True}, "flags": ["--leader-elect"]},
            "--no-crds --monitoring -- --leader-elect",
        ),
    ],
)
def test_the_chart_gives_what_the_command_does(template, values, args):
    assert by_name(template(values).stdout) == expected("-n", "team", *args.split())


@pytest.mark.slow
def test_the_chart_places_and_sizes_the_pod(template):
    placing = {"tolerations": [{"operator": "Exists"}], "priorityClassName": "high"}
    resources = {"requests": {"memory": "2Gi"}, "limits": None}
    values = {"crds": False, "nodeSelector": {"pool": "a"}, "resources": resources, **placing}
    values |= {"replicas": 3, "monitoring": {"enabled": True, "labels": {"release": "stack"}}}
    objects = by_name(template(values).stdout)
    assert objects["Deployment/drawbar"]["spec"]["replicas"] == 3
    for kind in ("ServiceMonitor", "PrometheusRule"):
        assert objects[f"{kind}/drawbar"]["metadata"]["labels"]["release"] == "stack"
    pod = pod_spec(objects)
    assert placing.items() <= pod.items()
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "a"}
    assert pod["containers"][0]["resources"] == {"requests": {"cpu": "100m", "memory": "2Gi"}}


@pytest.mark.slow
def test_the_chart_adds_labels_annotations_and_variables_to_the_pod(template):
    labels = {"team": "ml", "sidecar.istio.io/inject": "true", "empty": ""}
    env = [
        {"name": "CUSTOM_CLUSTER_DOMAIN", "value": "lab.example"},
        {"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}},
    ]
    values = {"crds": False, "podLabels": labels, "podAnnotations": {"a/b": "1"}, "env": env}
    wanted = expected("-n", "team", "--no-crds")
    metadata = wanted["Deployment/drawbar"]["spec"]["template"]["metadata"]
    metadata["labels"] |= labels
    metadata["annotations"]["a/b"] = "1"
    pod_spec(wanted)["containers"][0]["env"] += env
    assert by_name(template(values).stdout) == wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": ""}, "--set image=IMAGE"),
        ({"kinds": ["CronJob"]}, 'got "CronJob"; write one of PyTorchJob'),
        ({"flags": ["--namespace=a"]}, "--namespace cannot be set"),
        ({"flags": ["--gang-scheduler-name", "volcano"]}, "flags"),
        ({"flags": ["--gang-scheduler-name"]}, "--gang-scheduler-name=NAME"),
        ({"flags": ["--leader-elect=false"]}, "cannot be turned off"),
        ({"namespace": "a"}, "namespace"),
        ({"podLabels": {"app.kubernetes.io/name": "a"}}, "podLabels: app.kubernetes.io/name"),
        ({"podAnnotations": {"a": True}}, "podAnnotations"),
        ({"env": [{"name": "OWN_IMAGE", "value": "a"}]}, "env: OWN_IMAGE"),
        ({"env": [{"name": "A", "value": 1}]}, "value"),
    ],
)
def test_the_chart_names_a_mistake(template, values, words):
    done = template(values, check=False)
    assert done.returncode
    assert words in done.stderr


@pytest.mark.apiserver
@pytest.mark.long
def test_helm_installs_upgrades_and_rolls_back_and_its_uninstall_keeps_jobs(packager, server):
    user, home = User(server), server.create_namespace()
    user.apply(pytorch())

    def helm(*args):
        packager("helm", f"--kubeconfig={server.kubeconfig}", "-n", home, *args)

    def installed():
        kinds = "deployments,services,serviceaccounts,clusterroles,clusterrolebindings"
        ours = "app.kubernetes.io/name=drawbar"
        return server.kubectl("get", kinds, "-n", home, "-l", ours, "-o", "name").stdout.split()

    def served():
        deployment = server.get(f"/apis/apps/v1/namespaces/{home}/deployments/drawbar")
        args = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        return [each.partition("=")[2] for each in args if each.startswith("--enable-scheme=")]

    release = ["drawbar", DEPLOY / CHART, "--set", f"image={IMAGE}"]
    helm("install", *release, "--set", "kinds={MXJob}")
    assert "deployment.apps/drawbar" in installed()
    # With every kind, the release must still fit in the Secret where Helm keeps it.
    helm("upgrade", *release, "--take-ownership")
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    crd = server.get(f"{crds}/pytorchjobs.kubeflow.org")
    assert crd["metadata"]["annotations"]["meta.helm.sh/release-name"] == "drawbar"

    # A dropped kind may be another operator's by now, so an upgrade leaves its CRD as it is.
    edit = json.dumps({"spec": {"names": {"singular": "theirs"}}})
    server.kubectl("patch", "crd", "jaxjobs.kubeflow.org", "--type=merge", "-p", edit)
    theirs = server.get(f"{crds}/jaxjobs.kubeflow.org")["spec"]
    helm("upgrade", *release, "--set", "kinds={MXJob}")
    assert server.get(f"{crds}/jaxjobs.kubeflow.org")["spec"] == theirs
    assert served() == ["MXJob"]
    helm("upgrade", *release, "--set", "crds=false", "--set", "kinds={TFJob}")
    helm("rollback", "drawbar", "2")
    assert served() == list(APIS)
    assert server.get(f"{crds}/jaxjobs.kubeflow.org")["spec"]["names"]["singular"] == "jaxjob"

    helm("uninstall", "drawbar")
    assert installed() == []
    assert "deletionTimestamp" not in server.get(user.path())["metadata"]
    assert server.get("/apis/kubeflow.org/v1/mxjobs")["items"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "more", "args"),
    [
        ("kustomize", {}, []),
        ("kustomize/operator", {"namespace": "kubeflow"}, ["--no-crds", "-n", "kubeflow"]),
    ],
)
def test_an_overlay_gives_what_the_command_does(packager, tmp_path, base, more, args):
    name, tag = IMAGE.split(":")
    overlay = {
        "resources": [os.path.relpath(DEPLOY / base, tmp_path)],
        "images": [{"name": NO_IMAGE, "newName": name, "newTag": tag}],
    }
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay | more))
    assert by_name(packager("kustomize", "build", tmp_path).stdout) == expected(*args)
