"""The CRDs, through real kubectl and a real API server."""

import json

import msgspec
import pytest
import yaml
from msgspec import structs

from drawbar.apis.fields import pod_template
from drawbar.apis.kubeflow_v1.crds import crd
from drawbar.apis.registry import APIS, read_job
from drawbar.apis.schema import ANY_OBJECT
from drawbar.manifests.documents import read_documents
from drawbar.manifests.printing import as_yaml
from drawbar.model import status as stored
from scripts.generate_pod_schema import pod_template_schema
from tests.apis.samples import (
    GONE,
    KINDS,
    LAUNCHED,
    MXNET_V1ALPHA1,
    MXNET_V1BETA1,
    POD,
    ROLES,
    TRAINER,
    WORKER,
    pytorch,
    read,
    role,
)
from tests.support.apiserver import NEWEST, VERSION, RequestFailed
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver


def jobs_in(namespace, kind=KINDS["PyTorchJob"]):
    return f"/apis/{kind.api_version}/namespaces/{namespace}/{kind.plural}"


def refusal(call, *args):
    try:
        call(*args)
    except RequestFailed as error:
        return json.loads(error.text)["message"] if error.code != 404 else ""
    return ""


@pytest.mark.skipif(VERSION != NEWEST, reason="it is taken from the newest")
def test_the_shipped_pod_schema_is_the_api_server_s(server):
    assert pod_template() == pod_template_schema(server), "run scripts/generate_pod_schema.py"


def test_each_crd_leaves_room_under_kubectl_apply_s_limit():
    definitions = [each for api in APIS.values() for each in api.definitions()]
    assert max(len(msgspec.json.encode(each)) for each in definitions) < 230 * 1024


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"metadata.name": "3d"}, "metadata.name: Invalid value: cannot name a Service"),
        ({"metadata.name": "a" * 54, f"{WORKER}.replicas": 11}, "shorten the job's name"),
        ({ROLES: GONE}, f"{ROLES}: Invalid value: has no replicas"),
        ({ROLES: {"Worker": role(0)}}, "has no replicas"),
        ({f"{ROLES}.Master.replicas": 2}, "[Master].replicas: Invalid value: must be 1; add"),
        ({f"{ROLES}.worker": role()}, "worker is not a role of PyTorchJob; write one of Master"),
        ({f"{WORKER}.template": GONE}, "give each role a template.spec"),
        ({f"{WORKER}.restartPolicy": "never"}, 'supported values: "Never"'),
        ({f"{TRAINER}.image": GONE}, "containers: Invalid value: has a container with no image"),
        ({f"{POD}.containers": [{"name": n, "image": "i"} for n in "ab"]}, "none named pytorch"),
        ({f"{TRAINER}.resources.limits.memory": "4GB"}, "limits.memory"),
        ({"spec.runPolicy.backoffLimit": -1}, "backoffLimit in body should be greater than"),
        ({"spec.runPolicy.managedBy": "me"}, "managedBy: Unsupported value"),
        ({"spec.elasticPolicy": {"minReplicas": 3, "maxReplicas": 2}}, "above maxReplicas"),
        ({"spec.elasticPolicy": {}, WORKER: GONE}, "needs a Worker"),
        ({"spec.elasticPolicy.nProcPerNode": 2, "spec.nprocPerNode": "2"}, "remove it"),
    ],
)
def test_the_api_server_and_the_parser_refuse_the_same_jobs(server, changes, words):
    manifest = pytorch(changes)
    message = refusal(server.create, jobs_in("default") + "?dryRun=All", manifest)
    assert words in message.replace('"object": ', "").replace('"array": ', "")
    assert read_job(manifest).problems


def test_kubectl_names_an_unquoted_annotation_and_a_misspelled_field(server, namespace):
    def apply(changes):
        text = yaml.safe_dump(pytorch(changes))
        return server.kubectl("apply", "-n", namespace, "-f", "-", input=text, check=False).stderr

    unquoted = {f"{WORKER}.template.metadata.annotations": {"sidecar.istio.io/inject": False}}
    assert f"{WORKER}.template.metadata.annotations.sidecar.istio.io/inject" in apply(unquoted)
    assert f'unknown field "{TRAINER}.resouces"' in apply({f"{TRAINER}.resouces": {}})


def test_what_clients_send_is_taken_and_a_saved_job_applies_again(server, namespace):
    manifest = pytorch(
        {
            "metadata.name": "a" * 54,
            "metadata.creationTimestamp": None,
            f"{WORKER}.template.metadata": {"creationTimestamp": None, "labels": None},
            f"{WORKER}.restartPolicy": "",
            f"{TRAINER}.env": None,
            f"{TRAINER}.resources.limits": {"cpu": 0.5, "memory": "1Gi", "nvidia.com/gpu": 1},
            "status": {"conditions": None, "replicaStatuses": None},
        }
    )
    server.kubectl("create", "-n", namespace, "-f", "-", input=json.dumps(manifest))
    path = f"{jobs_in(namespace)}/{'a' * 54}"
    assert server.get(path)["spec"]["runPolicy"] == {"suspend": False}
    kubeflow = {
        "lastReconcileTime": "2026-01-01T00:00:00Z",
        "replicaStatuses": {"Worker": {"labelSelector": {"matchLabels": {"a": "b"}}}},
    }
    server.patch(f"{path}/status", {"status": kubeflow})
    saved = server.kubectl("get", "pytorchjobs", "-n", namespace, "-o", "yaml").stdout
    assert read(saved).messages == []
    server.delete(path)
    server.kubectl("apply", "-f", "-", input=saved)
    assert read_job(server.get(path)).problems == ()


def test_status_is_kept_whole_and_shown_and_workers_scale(server, namespace):
    now = stored.moment(1_700_000_000.25)
    status = stored.Status(
        conditions=(stored.Condition("Created", "True"), stored.Condition("Running", "True")),
        replica_statuses={"Worker": stored.ReplicaCounts(active=2, selector="a=b")},
        ready="2/3",
        restarts=4,
        reason="Unschedulable",
        failures=(stored.Failure(time=now, reason="Error", exit_code=1),),
        memory=stored.Memory(roles={"Worker": stored.RoleMemory(size=2)}, retry_time=now),
    )
    server.create(jobs_in(namespace), pytorch())
    path = f"{jobs_in(namespace)}/mnist"
    server.patch(f"{path}/status", {"status": msgspec.to_builtins(status)})
    table = server.kubectl("get", "pytorchjobs", "-n", namespace).stdout.split()
    assert table[:7] == ["NAME", "STATE", "READY", "RESTARTS", "REASON", "AGE", "PROGRESS"]
    assert table[7:12] == ["mnist", "Running", "2/3", "4", "Unschedulable"]
    server.kubectl("scale", "pytorchjob/mnist", "-n", namespace, "--replicas=5")
    job = read_job(server.get(path))
    assert (job.status, job.count("Worker")) == (status, 5)


def test_an_update_may_change_templates_but_not_break_a_rule(server, namespace):
    queued = {"spec.runPolicy.schedulingPolicy.queue": "a"}
    server.create(jobs_in(namespace), pytorch(queued))

    def update(changes):
        return refusal(server.patch, f"{jobs_in(namespace)}/mnist", pytorch(changes))

    assert update({f"{POD}.nodeSelector": {"pool": "a100"}, "spec.runPolicy.suspend": True}) == ""
    assert "must be 1" in update({f"{ROLES}.Master.replicas": 2})
    assert "managedBy" in update({"spec.runPolicy.managedBy": "kueue.x-k8s.io/multikueue"})
    assert "queue" in update({"spec.runPolicy.schedulingPolicy.queue": "b"})


@pytest.mark.parametrize("text", [MXNET_V1BETA1, MXNET_V1ALPHA1], ids=["v1beta1", "v1alpha1"])
def test_an_old_mxjob_read_through_v1_is_the_job_that_was_written(server, namespace, text):
    assert "deprecated" in server.kubectl("apply", "-n", namespace, "-f", "-", input=text).stderr
    (manifest,) = server.get(jobs_in(namespace, KINDS["MXJob"]))["items"]
    job, written = read_job(manifest), read_job(yaml.safe_load(text))
    assert manifest["apiVersion"] == "kubeflow.org/v1"
    assert job.policy.clean_pod_policy == "All"
    assert (job.roles, job.policy, job.problems) == (written.roles, written.policy, ())


def test_a_converted_mxjob_applies_and_one_written_as_v1_keeps_its_pods(server, namespace):
    (manifest,) = read(MXNET_V1ALPHA1).objects
    del manifest["spec"]["runPolicy"]
    server.kubectl("apply", "-n", namespace, "-f", "-", input=as_yaml([manifest]))
    job = read_job(server.get(jobs_in(namespace, KINDS["MXJob"]) + "/listed"))
    assert (job.size, job.policy.clean_pod_policy) == (4, "None")


def test_a_job_stored_under_a_looser_crd_can_still_be_suspended_and_released(server, namespace):
    kind = structs.replace(KINDS["PyTorchJob"], name="LooseJob", group="example.com")
    loose = crd(kind)
    loose["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": ANY_OBJECT}
    server.kubectl("apply", "-f", "-", input=json.dumps(loose))
    head = {"apiVersion": kind.api_version, "kind": kind.name}
    faults = {
        "metadata": {"name": "3d", "finalizers": ["example.com/hold"]},
        "spec.runPolicy": {"cleanPodPolicy": "none", "backoffLimit": -1, "managedBy": "me"},
        "spec.elasticPolicy": {"minReplicas": 3, "maxReplicas": 2},
        f"{ROLES}.Master.replicas": 2,
        f"{ROLES}.Chief": {},
        f"{WORKER}.restartPolicy": "never",
        f"{TRAINER}.image": GONE,
    }
    jobs = jobs_in(namespace, kind)
    eventually(lambda: server.find(jobs))
    server.create(jobs, pytorch(head | faults))
    server.kubectl("apply", "-f", "-", input=json.dumps(crd(kind)))
    probe = pytorch(head | {"metadata.name": "4d"})
    eventually(lambda: refusal(server.create, f"{jobs}?dryRun=All", probe))

    placed = {"template": {"spec": {"nodeSelector": {"pool": "a100"}}}}
    roles = {"Master": placed, "Worker": placed}
    server.patch(
        f"{jobs}/3d", {"spec": {"runPolicy": {"suspend": True}, kind.replica_field: roles}}
    )
    server.patch(f"{jobs}/3d/status", {"status": {"ready": "0/4"}})
    server.delete(f"{jobs}/3d")
    server.patch(f"{jobs}/3d", {"metadata": {"finalizers": None}})
    assert server.find(f"{jobs}/3d") is None


def test_a_kind_with_no_services_and_a_required_role(server, namespace):
    server.kubectl("apply", "-f", "-", input=json.dumps(crd(LAUNCHED)))
    eventually(lambda: server.find(jobs_in(namespace, LAUNCHED)))

    def create(roles):
        head = {"apiVersion": LAUNCHED.api_version, "kind": LAUNCHED.name}
        body = {**head, "metadata": {"name": "3d"}, "spec": {LAUNCHED.replica_field: roles}}
        return refusal(server.create, jobs_in(namespace, LAUNCHED), body)

    assert "has no Launcher" in create({"Worker": role()})
    assert create({"Launcher": role(), "Worker": {}}) == ""


def test_scalars_and_merges_mean_what_they_mean_to_kubectl(server):
    lines = (
        "y Y n yes No ON off tRue ~ null Null 010 08 0o17 0x1F 0b11 -0x1 1_000 +3 1e3 1e-3 1.0",
        "1.10 .5 5. -.5 1:30 2026-01-01 2026-01-01T00:00:00Z 1.2.3 1e999 0x _1 1_ = '3' ''",
    )
    words = [word for line in lines for word in line.split()]
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: scalars}\ndata:\n"
    text += "".join(f"  k{index}: {word}\n" for index, word in enumerate(words))
    text += "  on: !!str 3\n  7: !!int '4'\n  a: 1\n  <<: [{a: 2, b: 2}, {b: 3, c: 3}]\n  c: 4\n"

    def by_kubectl(text):
        flags = ["--dry-run=client", "--validate=false", "-o", "json", "-f", "-"]
        return json.loads(server.kubectl("create", *flags, input=text).stdout)["data"]

    def exactly(data):
        return json.dumps(data, sort_keys=True)

    ours = read_documents(text.encode())[0][0].plain()
    assert exactly(ours["data"]) == exactly(by_kubectl(text))
    quoted = {word: word for word in words}
    assert by_kubectl(as_yaml([{**ours, "data": quoted}])) == quoted
