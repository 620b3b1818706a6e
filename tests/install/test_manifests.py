"""`drawbar manifests`, with no cluster."""

import copy

import pytest

from drawbar.apis.registry import APIS
from drawbar.install.choices import Install
from drawbar.install.rbac import operator_rules
from drawbar.model.site import Site
from drawbar.operator.observe.children import child_resources
from drawbar.operator.options import Options
from tests.install.printed import IMAGE, by_name, invoke, pod_spec, printed


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("", "docker build"),
        ("--image=https://registry.example/a", "--image: got 'https://"),
        ("--image=a:", "--image: got 'a:'"),
        ("--image=a --kind=CronJob", "--kind: got 'CronJob'; write one of PyTorchJob"),
        ("--image=a --namespace=Team_A", "--namespace: got 'Team_A'"),
        ("--image=a --namespace=", "--namespace: got ''"),
        ("--image=a --namespaced", "needs --namespace"),
        ("--image=a --image-pull-secret=", "--image-pull-secret: got ''"),
        ("--crds --no-crds", "choose one"),
        ("--image=a -- --start-timout=1m", "--start-timout"),
        ("--image=a -- --start-timeout=soon", "--start-timeout: "),
        ("--image=a -- -leader-elect=false", "cannot be turned off"),
        ("--image=a -- -n team", "--namespace cannot be set"),
        ("--image=a -- --enable-scheme=MXJob", "--kind"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_printed_to_apply(args, words):
    result = invoke(*args.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_the_crds_and_the_rest_make_up_the_whole():
    one = "--kind=PyTorchJob"
    crds, rest = by_name(invoke("--crds", one).stdout), by_name(printed("--no-crds", one))
    assert {each["kind"] for each in crds.values()} == {"CustomResourceDefinition"}
    assert not crds.keys() & rest.keys()
    assert by_name(printed(one)) == crds | rest


def test_a_kind_that_is_left_out_is_not_mentioned():
    text = printed("--kind", "pytorchjob").lower()
    assert [name for name in APIS if name.lower() in text] == ["PyTorchJob"]


def test_only_drawbars_own_namespace_is_printed_and_so_can_be_deleted():
    assert "Namespace/drawbar-system" in by_name(printed("--no-crds"))
    assert "kind: Namespace" not in printed("--no-crds", "--namespace=kubeflow")


def test_a_namespaced_install_has_nothing_outside_its_namespace():
    objects = by_name(printed("--no-crds", "--namespaced", "-n", "team"))
    assert {each["metadata"].get("namespace") for each in objects.values()} == {"team"}


def test_the_operator_gets_the_flags_last_so_that_they_win():
    objects = by_name(printed("--no-crds", "--", "--mesh", "keep"))
    assert pod_spec(objects)["containers"][0]["args"][-2:] == ["--mesh", "keep"]


def granted(api, gang_scheduler=""):
    install = Install(image=IMAGE, apis=(api,), gang_scheduler=gang_scheduler)
    rules = [rule for rule in operator_rules(install) if "resourceNames" not in rule]
    return {(rule["apiGroups"][0], rule["resources"][0]): rule["verbs"] for rule in rules}


@pytest.mark.parametrize("scheduler", ["", "Volcano", "coscheduler"])
@pytest.mark.parametrize("kind", APIS)
def test_the_operator_may_patch_just_what_a_job_can_own(kind, scheduler):
    api = APIS[kind]
    options = Options(apis=(api,), site=Site(gang_scheduler=scheduler))
    owned = {(each.group, each.plural) for each in child_resources(options)}
    patched = {key for key, verbs in granted(api, scheduler).items() if "patch" in verbs}
    assert patched == {*owned, (api.kind.group, f"{api.kind.plural}/status")}


@pytest.mark.parametrize("kind", APIS)
def test_the_only_crd_in_the_operators_reach_is_jobsets(kind):
    rules = operator_rules(Install(image=IMAGE, apis=(APIS[kind],)))
    crds = (rule for rule in rules if "customresourcedefinitions" in rule["resources"])
    names = [name for rule in crds for name in rule["resourceNames"]]
    assert names == ["jobsets.jobset.x-k8s.io"] * (kind == "TrainJob")


def test_only_a_kind_that_makes_roles_brings_the_right_to_exec():
    api = copy.copy(APIS["PyTorchJob"])
    assert ("", "pods/exec") not in granted(api)
    api.framework = copy.copy(api.framework)
    api.framework.watched_kinds = ("ConfigMap", "ServiceAccount", "Role", "RoleBinding")
    assert "create" in granted(api)["", "pods/exec"]
