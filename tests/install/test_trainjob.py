"""TrainJobs from a first install onwards, on a real API server and under the shipped RBAC."""

import base64
import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from drawbar.apis.registry import APIS
from drawbar.lifecycle.objects.monitor_command import unwrap
from tests.cli.test_files import drawbar
from tests.install.printed import printed
from tests.install.test_access import allowed
from tests.operator.users import User
from tests.support.apiserver import ApiServer
from tests.support.environments import environment
from tests.support.operator import Operator
from tests.support.trainjob import API, SHIPPED, initialized, mpi_runtime, part, runtime, trainjob
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

ACCOUNT = "system:serviceaccount:drawbar-system:drawbar"
NODES = ["job-node-0-0", "job-node-0-1"]
PUBLIC = "/api/v1/namespaces/kubeflow-system/configmaps/kubeflow-trainer-public"
NOTEBOOK = Path(__file__).parents[1] / "support/tuning_notebook.py"
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/trainjobs.trainer.kubeflow.org"


@pytest.fixture(scope="module")
def fresh():
    """An API server on which the install is applied just once."""
    with ApiServer(audit=True) as server:
        server.kubectl("apply", "-f", "-", input=printed("--kind=TrainJob"))
        for each in APIS["TrainJob"].definitions():
            eventually(lambda: server.find(f"/apis/{API}/{each['spec']['names']['plural']}"))  # noqa: B023
        eventually(lambda: allowed(server, ACCOUNT, "", ["list pods"]))
        yield server


@pytest.fixture(scope="module")
def shared_operator(fresh):
    token = {"token": fresh.token_for("drawbar-system", "drawbar")}
    kubeconfig = fresh.write_kubeconfig(fresh.folder / "operator.kubeconfig", user=token)
    flags = ["--enable-scheme=TrainJob", "--log-level=debug"]
    with Operator(fresh, *flags, kubeconfig=kubeconfig) as operator:
        eventually(lambda: fresh.find(PUBLIC))
        yield operator
    assert [record for record in operator.records() if "traceback" in record] == []
    asked = [event for event in fresh.audit_events() if event["user"]["username"] == ACCOUNT]
    assert [e["requestURI"] for e in asked if e["responseStatus"]["code"] == 403] == []


@pytest.fixture
def operator(shared_operator):
    return shared_operator if shared_operator.is_running else shared_operator.start()


@pytest.fixture
def undo(shared_operator):
    """Stops the shared operator, and takes steps that put the cluster back after the test."""
    shared_operator.kill()
    with ExitStack() as stack:
        yield stack.callback


@pytest.fixture
def user(fresh, operator):
    return User(fresh)


def status(user, name="job"):
    path = f"/apis/{API}/namespaces/{user.namespace}/trainjobs/{name}"
    return user.server.get(path).get("status", {})


def wait_for(user, field, value):
    eventually(lambda: status(user).get(field) == value)


def command(user, *arguments):
    return drawbar(*arguments, "-n", user.namespace, "--kubeconfig", user.server.kubeconfig)


def runtimes(server, path="clustertrainingruntimes"):
    return sorted(each["metadata"]["name"] for each in server.get(f"/apis/{API}/{path}")["items"])


def test_the_operator_ships_the_runtimes_and_may_only_create_secrets(fresh, operator):
    eventually(lambda: runtimes(fresh) == SHIPPED)
    verbs = ("create", "get", "list", "watch", "patch", "update", "delete")
    assert allowed(fresh, ACCOUNT, "", [f"{verb} secrets" for verb in verbs]) == ["create secrets"]
    others = ",".join(name for name in APIS if name not in ("TrainJob", "MPIJob"))
    assert "- secrets" not in printed("--no-crds", f"--kind={others}")


def test_a_job_waits_for_its_runtime_and_everyday_commands_serve_it(user):
    user.apply(trainjob())
    wait_for(user, "reason", "RuntimeMissing")
    assert "TrainingRuntime shared does not exist" in command(user, "why", "job").stdout
    user.apply(runtime())
    user.kubelet.start(*NODES)
    wait_for(user, "state", "Running")
    user.kubectl("delete", "trainingruntime", "shared")
    assert "conditions" not in status(user)
    row = user.kubectl("get", "trainjobs", "--no-headers").stdout
    assert row.split()[:4] == ["job", "Running", "2/2", "0"]
    assert "TrainJob job is Running, 2/2 ready" in command(user, "why", "trainjob/job").stdout
    assert "Running" in command(user, "list").stdout

    assert command(user, "suspend", "job").exit_code == 0
    user.wait_for_pods()
    assert command(user, "resume", "job").exit_code == 0
    user.kubelet.start(*NODES)
    for pod in NODES:
        user.kubelet.exit(pod)
    assert command(user, "wait", "job").exit_code == 0
    user.kubectl("wait", "--for=condition=Complete", "trainjob/job")


@pytest.mark.frameworks
def test_the_sdks_built_in_trainer_runs_for_a_researcher_with_no_warning(fresh, user, tmp_path):
    user.kubectl("create", "serviceaccount", "me")
    account = f"--serviceaccount={user.namespace}:me"
    user.kubectl("create", "role", "pods", "--verb=list", "--resource=pods")
    user.kubectl("create", "rolebinding", "pods", "--role=pods", account)
    user.kubectl("create", "rolebinding", "jobs", "--clusterrole=drawbar-edit", account)
    token = {"token": fresh.token_for(user.namespace, "me")}
    kubeconfig = fresh.write_kubeconfig(tmp_path / "kubeconfig", user=token)
    (owner,) = eventually(lambda: fresh.find(PUBLIC))["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["name"]) == ("ClusterRole", "drawbar-trainjob-version")
    words = [environment("trainer-sdk") / "bin/python", "-I", NOTEBOOK, kubeconfig, user.namespace]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, text=True, **pipes) as sdk:
        assert json.loads(sdk.stdout.readline() or pytest.fail(sdk.stderr.read())) == SHIPPED
        for pod in ("job-dataset-initializer-0-0", "job-model-initializer-0-0"):
            user.kubelet.start(pod)
            user.kubelet.exit(pod)
        (container,) = user.kubelet.pod(NODES[0])["spec"]["containers"]
        user.kubelet.start(NODES[0])
        user.kubelet.exit(NODES[0])
        wait_for(user, "state", "Complete")
        read, warnings = sdk.communicate("\n", timeout=60)
    assert warnings == ""
    assert json.loads(read) == ["Complete", ["dataset-initializer", "model-initializer", "node-0"]]
    assert unwrap(container["command"])[1][2:] == [
        "lora_finetune_single_device",
        "--config",
        "qwen2_5/1.5B_lora_single_device",
        "output_dir=/workspace/output",
        "tokenizer.path=/workspace/model/vocab.json",
        "tokenizer.merges_file=/workspace/model/merges.txt",
        "checkpointer.checkpoint_dir=/workspace/model",
    ]
    assert {"model.lora_rank=4", "dataset.data_dir=/workspace/dataset/data"} < {*container["args"]}
    user.kubectl("annotate", "trainjob/job", "--overwrite", "drawbar/ttl=0")
    eventually(lambda: user.kubectl("get", "trainjobs", "-o", "name").stdout == "")


def test_submit_sends_code_that_the_job_owns_and_its_nodes_mount(user, tmp_path):
    user.apply(runtime())
    (tmp_path / "train.py").write_text("print(1)")
    (tmp_path / "job.yaml").write_text(json.dumps(trainjob()))
    assert command(user, "submit", str(tmp_path / "job.yaml"), f"--code={tmp_path}").exit_code == 0
    spec = user.kubelet.pod(NODES[1])["spec"]
    (source,) = (each["configMap"] for each in spec["volumes"] if each["name"] == "drawbar-code")
    sent = user.server.get(f"{user.core}/configmaps/{source['name']}")
    assert sent["metadata"]["ownerReferences"][0]["kind"] == "TrainJob"
    assert spec["containers"][0]["workingDir"] == "/code"
    assert "BadSetting" not in json.dumps(status(user))


def test_a_key_pair_is_made_once_and_shown_nowhere(user, operator):
    user.apply(mpi_runtime(), trainjob())
    user.kubelet.start(*NODES, "job-launcher-0-0")
    (secret,) = user.server.get(f"{user.core}/secrets")["items"]
    private, public = (base64.b64decode(value) for _, value in sorted(secret["data"].items()))
    key = serialization.load_ssh_private_key(private, None)
    assert key.public_key() == serialization.load_ssh_public_key(public)

    user.kubelet.exit("job-launcher-0-0", 1)
    user.wait_for_attempt("1", *NODES)
    assert user.server.get(f"{user.core}/secrets")["items"] == [secret]
    told = json.dumps([operator.records(), status(user), user.events()])
    assert private.split()[4].decode() not in told and secret["data"]["ssh-privatekey"] not in told


def test_a_claim_is_made_and_anothers_is_not_taken_unless_it_is_to_be_retained(user, operator):
    kept = initialized(name="kept")
    (policy,) = kept["spec"]["template"]["spec"]["volumeClaimPolicies"]
    policy["retentionPolicy"] = {"whenDeleted": "Retain"}
    user.apply(kept, initialized(), trainjob(uses="kept"))
    user.kubelet.pod("job-dataset-initializer-0-0")
    (claim,) = user.server.get(f"{user.core}/persistentvolumeclaims")["items"]
    assert "ownerReferences" not in claim["metadata"]

    def deletions_seen():
        ours = (r for r in operator.records() if r.get("namespace") == user.namespace)
        return sum("the job is deleted" in record.values() for record in ours)

    def again(uses):
        before = deletions_seen()
        user.kubectl("delete", "trainjob/job")
        eventually(lambda: deletions_seen() > before)  # until then it would make them anew
        user.kubectl("delete", "pods,services", "--all")  # no garbage collector runs here
        user.apply(trainjob(uses=uses))

    again("shared")
    wait_for(user, "reason", "NameTaken")
    assert user.kubelet.pods() == {}
    again("kept")
    user.kubelet.pod("job-dataset-initializer-0-0")


def test_the_api_server_refuses_what_may_not_change(user):
    def refusal(job):
        return user.apply(job, check=False).stderr

    patches = {"runtimePatches": [{"manager": "a.example/one"}]}
    user.apply(trainjob())
    assert "spec.trainer: Invalid value" in refusal(trainjob(3))
    assert "set spec.suspend to true first" in refusal(trainjob(spec=patches))
    assert refusal(trainjob(spec={**patches, "suspend": True})) == ""
    assert "cannot name a Service" in refusal(trainjob(name="1st"))
    assert "imagee" in refusal(runtime(part(imagee="a")))


@pytest.mark.parametrize("field", ["podSpecOverrides", "podTemplateOverrides"])
def test_an_older_kueue_places_a_job_while_it_is_suspended(user, field):
    def job(pool, suspend):
        pod = {"nodeSelector": {"pool": pool}}
        override = pod if field == "podSpecOverrides" else {"spec": pod}
        overrides = [{"targetJobs": [{"name": "node"}], **override}] if pool else None
        spec = {"labels": {"team": "x"}, "suspend": suspend, field: overrides}
        return trainjob(numProcPerNode="cpu", spec=spec)

    user.apply(runtime(settings={"numProcPerNode": "auto"}), job(None, suspend=True))
    user.apply(job("a", suspend=True))
    user.apply(job("a", suspend=False))
    assert user.kubelet.pod(NODES[0])["spec"]["nodeSelector"] == {"pool": "a"}
    assert "set spec.suspend to true first" in user.apply(job("b", False), check=False).stderr
    refused = user.apply(trainjob(name="other", numProcPerNode="all"), check=False)
    assert "or one of auto, cpu, gpu" in refused.stderr


def test_nothing_is_stored_in_a_runtime_that_go_could_not_decode(user):
    claims = [{"templates": [{"metadata": {"name": "a"}, "spec": {"accessModes": "Any"}}]}]
    its_runtime = runtime(
        part(job={"activeDeadlineSeconds": "1h"}),
        settings={"elasticPolicy": {"minNodes": "1"}},
        ttlSecondsAfterFinished="60",
        volumeClaimPolicies=claims,
    )
    refusal = user.apply(its_runtime, check=False).stderr
    for field in ("activeDeadlineSeconds", "minNodes", "ttlSecondsAfterFinished", "accessModes"):
        assert f"{field}: Invalid value" in refusal


def test_a_stored_runtime_has_the_defaults_that_kueue_counts_on(user):
    user.apply(mpi_runtime())
    path = f"/apis/{API}/namespaces/{user.namespace}/trainingruntimes/shared"
    spec = user.server.get(path)["spec"]
    assert spec["mlPolicy"]["mpi"] == {
        "mpiImplementation": "OpenMPI",
        "numProcPerNode": 1,
        "runLauncherAsNode": False,
        "sshAuthMountPath": "/root/.ssh",
    }
    roles = spec["template"]["spec"]["replicatedJobs"]
    assert [(role["replicas"], role["groupName"]) for role in roles] == [(1, "default")] * 2


def test_a_namespaced_install_ships_runtimes_of_its_own(fresh, undo, tmp_path):
    user = User(fresh)
    home = user.namespace
    user.apply(printed("--no-crds", "--namespaced", "-n", home, "--kind=TrainJob"))
    token = {"token": fresh.token_for(home, "drawbar")}
    kubeconfig = fresh.write_kubeconfig(tmp_path / "kubeconfig", user=token)
    account = f"system:serviceaccount:{home}:drawbar"
    asked = ["list pods", "list clustertrainingruntimes.trainer.kubeflow.org"]
    fresh.kubectl("delete", "clusterrolebinding", "drawbar-trainjob-runtimes")
    undo(eventually, lambda: allowed(fresh, ACCOUNT, "", asked) == asked)
    undo(fresh.kubectl, "apply", "-f", "-", input=printed("--no-crds", "--kind=TrainJob"))
    eventually(lambda: allowed(fresh, account, home, asked) == ["list pods"])
    flags = ["--enable-scheme=TrainJob", f"--namespace={home}"]
    with Operator(fresh, *flags, kubeconfig=kubeconfig) as own:
        eventually(lambda: runtimes(fresh, f"namespaces/{home}/trainingruntimes") == SHIPPED)
        user.apply(trainjob(spec={"runtimeRef": {"name": "torch-distributed"}}))
        user.apply(trainjob(name="other", uses="torch-distributed"))
        user.kubelet.pod("other-node-0-0")
        wait_for(user, "reason", "RuntimeMissing")
        # The first status may be from before the operator's watch saw the runtime that it made.
        eventually(lambda: "write runtimeRef.kind" in status(user)["findings"][0]["message"])
        assert own.metric("drawbar_watch_failing") == 0
    message = status(user)["findings"][0]["message"]
    assert "may not read" in message and "write runtimeRef.kind: TrainingRuntime" in message


@pytest.mark.parametrize("sign", ["CRD", "ConfigMap"])
def test_another_controllers_jobs_are_left_alone(fresh, undo, sign):
    user = User(fresh)

    def discovered():
        (jobs,) = (r for r in fresh.get(f"/apis/{API}")["resources"] if r["name"] == "trainjobs")
        return jobs.get("categories")

    def set_categories(categories):
        fresh.patch(CRD, {"spec": {"names": {"categories": categories}}})
        eventually(lambda: discovered() == categories)

    undo(set_categories, discovered())
    set_categories(None if sign == "CRD" else ["drawbar"])
    if sign == "ConfigMap":
        # Kubeflow Trainer is applied over the ConfigMap that Drawbar made.
        fresh.patch(PUBLIC, {"data": {"kubeflow_trainer_version": "v2.3.0"}})
        undo(fresh.delete, PUBLIC)
    user.apply(runtime(), trainjob())
    with Operator(fresh, "--enable-scheme=TrainJob", f"--namespace={user.namespace}") as other:
        eventually(lambda: other.metric("controller_runtime_reconcile_total", result="requeue"))
        (said,) = (r for r in other.records() if "skipping TrainJob" in json.dumps(r))
    assert f"the {sign} " in json.dumps(said)
    assert (status(user), user.kubelet.pods()) == ({}, {})
