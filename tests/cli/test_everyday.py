"""The everyday commands, on a real API server with a real operator. Tests play the kubelet."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from drawbar.apis.registry import read_job
from drawbar.model.code import config_map_of
from drawbar.model.labels import OPERATOR_NAME
from tests.support.apiserver import free_ports
from tests.support.commands import Started, write_files
from tests.support.fault_proxy import DROP, HOLD, LOSE_RESPONSE, FaultProxy
from tests.support.jobs import mxnet, pytorch
from tests.support.kubelet import Kubelet
from tests.support.operator import DRAWBAR, Operator
from tests.support.waiting import eventually

pytestmark = pytest.mark.apiserver

SUBMIT = ("submit", "train.py", "--image", "trainer:1")
REAL_CREATE = r"configmaps$"  # the dry run before it has a query


@pytest.fixture(scope="module")
def server(crd_server):
    return crd_server


@pytest.fixture(scope="module")
def operator(server):
    with Operator(server) as operator:
        yield operator


class Team:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.namespace = server.create_namespace()
        self.kubelet = Kubelet(server, self.namespace)
        self.kubeconfig = self.log_in("admin")

    def log_in(self, name, **options):
        return self.server.write_kubeconfig(self.folder / name, namespace=self.namespace, **options)

    def start(self, *args):
        return Started(self.folder, self.kubeconfig, *args)

    def kubectl(self, *args, **options):
        return self.server.kubectl("-n", self.namespace, *args, **options)

    def apply(self, manifest):
        manifest["metadata"] = {"name": manifest["metadata"]["name"]}
        self.kubectl("apply", "-f", "-", input=json.dumps(manifest))

    def jobs(self):
        found = self.server.get(f"/apis/kubeflow.org/v1/namespaces/{self.namespace}/pytorchjobs")
        return {job["metadata"]["name"]: job for job in found["items"]}

    def config_maps(self):
        """Those that commands have made, and not the operator."""
        path = f"/api/v1/namespaces/{self.namespace}/configmaps?labelSelector=!{OPERATOR_NAME}"
        return self.server.get(path)["items"]


@pytest.fixture
def team(server, operator, drawbar, tmp_path, monkeypatch):
    team = Team(server, tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(team.kubeconfig))
    write_files(tmp_path, {"train.py": "print('hello')\n"})
    return team


@pytest.fixture
def faulty(team, monkeypatch):
    with FaultProxy(team.server) as proxy:
        team.kubeconfig = team.log_in("proxied", cluster={"server": proxy.url})
        monkeypatch.setenv("KUBECONFIG", str(team.kubeconfig))
        yield proxy


def rows(table):
    return [line.split() for line in table.splitlines()]


def test_jobs_own_one_copy_of_equal_code_and_a_taken_name_gets_a_number(team, drawbar):
    assert [drawbar(*SUBMIT).stdout for _ in range(3)] == ["train\n", "train-2\n", "train-3\n"]
    jobs = team.jobs()
    (code,) = team.config_maps()
    owners = {each["uid"] for each in code["metadata"]["ownerReferences"]}
    assert owners == {job["metadata"]["uid"] for job in jobs.values()}
    assert team.kubelet.pod("train-3-worker-0")["spec"]["restartPolicy"] == "Never"
    assert "already exists" in drawbar(*SUBMIT, "--name", "train", status=2).stderr
    assert team.jobs().keys() == jobs.keys()


def test_jobs_that_are_submitted_at_once_share_one_archive(team):
    write_files(team.folder, {"src/train.py": "", "src/noise": random.Random(0).randbytes(3 << 19)})
    with contextlib.ExitStack() as stack:
        words = ("submit", "src/train.py", *SUBMIT[2:], "--code", "src")
        started = [stack.enter_context(team.start(*words)) for _ in range(3)]
        assert len({command.finish().stdout for command in started}) == 3
    first, *parts = (each["metadata"] for each in team.config_maps())
    uids = {job["metadata"]["uid"] for job in team.jobs().values()}
    assert {owner["uid"] for owner in first["ownerReferences"]} == uids
    assert [[o["uid"] for o in part["ownerReferences"]] for part in parts] == [[first["uid"]]] * 2


def test_a_copy_whose_jobs_have_all_gone_is_left_to_the_garbage_collector(team, drawbar):
    drawbar(*SUBMIT)
    (old,) = team.config_maps()
    team.kubectl(
        "patch", "cm", old["metadata"]["name"], "-p", '{"metadata":{"finalizers":["a/b"]}}'
    )
    drawbar("delete", "train")
    drawbar(*SUBMIT)
    assert config_map_of(read_job(team.jobs()["train"])) == f"{old['metadata']['name']}-2"


@pytest.mark.parametrize("verb", ["get", "patch"])
def test_a_user_who_may_only_create_config_maps_gets_a_copy_for_each_job(
    team, faulty, drawbar, verb
):
    faulty.inject(403, verb, "configmaps/", times=None)
    assert [drawbar(*SUBMIT).stdout for _ in range(2)] == ["train\n", "train-2\n"]
    owners = {c["metadata"]["name"]: c["metadata"]["ownerReferences"] for c in team.config_maps()}
    for name, job in team.jobs().items():
        assert [owner["name"] for owner in owners[config_map_of(read_job(job))]] == [name]


@pytest.mark.parametrize(("verb", "path"), [("post", REAL_CREATE), ("patch", "pytorchjobs")])
def test_a_step_that_fails_takes_the_job_back(team, faulty, drawbar, verb, path):
    faulty.inject(422, verb, path)
    drawbar(*SUBMIT, status=2)
    assert not team.jobs()
    assert all(each["metadata"]["ownerReferences"] for each in team.config_maps())


def test_lost_answers_leave_one_whole_job(team, faulty, drawbar):
    rules = [faulty.inject(LOSE_RESPONSE, "post", path) for path in ("pytorchjobs$", REAL_CREATE)]
    assert drawbar(*SUBMIT).stdout == "train\n"
    assert [rule.hits for rule in rules] == [1, 1]
    assert (list(team.jobs()), len(team.config_maps())) == (["train"], 1)
    team.kubelet.pod("train-worker-0")


def test_a_client_that_dies_between_the_writes_leaves_no_pod(team, faulty, drawbar):
    rule = faulty.inject(HOLD, "post", REAL_CREATE)
    with team.start(*SUBMIT):
        eventually(lambda: rule.hits, 60)
    drawbar("wait", "train", "--for", "suspended", "--timeout", "60s")
    assert not team.kubelet.pods()
    assert "submit it again" in drawbar("resume", "train", status=2).stderr


def test_ctrl_c_between_the_writes_takes_the_job_back(team, faulty):
    rule = faulty.inject(HOLD, "post", REAL_CREATE)
    with team.start(*SUBMIT, "--queue", "team") as command:
        eventually(lambda: rule.hits, 60)
        assert "drawbar/start-timeout" in team.jobs()["train"]["metadata"]["annotations"]
        command.process.send_signal(signal.SIGINT)
        command.finish(130)
    assert not team.jobs()


def test_a_queued_job_is_never_resumed_by_the_client(team, faulty, drawbar):
    assert "Kueue did not hold the job" in drawbar(*SUBMIT, "--queue", "team").stderr
    job = team.jobs()["train"]
    assert "drawbar/start-timeout" not in job["metadata"]["annotations"]
    assert job["metadata"]["generation"] == 1  # nobody touched the spec


def test_a_dry_run_says_when_plain_apply_would_refuse_it(team, drawbar):
    for size, fits in ((250, True), (260, False)):
        write_files(team.folder, {"train.py": "#" * 1024 * size})
        done = drawbar(*SUBMIT, "--dry-run", "--name", f"job-{size}")
        applied = team.kubectl("apply", "-f", "-", input=done.stdout, check=False)
        assert (applied.returncode == 0, "--server-side" not in done.stderr) == (fits, fits)
    team.kubectl("apply", "--server-side", "-f", "-", input=done.stdout)


def test_the_config_maps_in_a_manifest_go_with_it(team, drawbar):
    for name in ("first", "second"):
        job = {**pytorch(), "metadata": {"name": name}}
        config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}
        text = yaml.safe_dump_all([job, {**config, "data": {"for": name}}])
        write_files(team.folder, {"job.yaml": text})
        drawbar("submit", "job.yaml")
        assert [each["data"] for each in team.config_maps()] == [{"for": name}]


def test_suggested_commands_reach_the_same_job(team, drawbar):
    scope = ["-n", team.namespace, "--context", "test"]
    drawbar(*SUBMIT)
    refusal = drawbar(*SUBMIT, "--name", "train", *scope, status=2).stderr
    assert f"`drawbar delete pytorchjob/train {' '.join(scope)}`" in refusal
    drawbar("suspend", "train")
    drawbar("wait", "train", "--for", "Suspended")
    told = json.loads(drawbar("why", "train", "-o", "json", *scope).stdout)
    assert f"`drawbar resume train {' '.join(scope)}`" in told["remedy"]


def test_a_saved_job_is_told_that_its_code_is_another_s_or_gone(team, drawbar):
    drawbar(*SUBMIT)
    write_files(team.folder, {"saved.json": json.dumps(team.jobs()["train"]), "src/train.py": ""})
    assert "is deleted with train;" in drawbar("submit", "saved.json", "--name", "b").stderr
    team.kubectl("delete", "configmaps", "--all")
    again = ("submit", "saved.json", "--name", "c")
    assert "--code DIR" in drawbar(*again, status=2).stderr
    assert "c" not in team.jobs()
    assert "warning" not in drawbar(*again, "--code", "src").stderr


def test_list_spans_kinds_and_namespaces(team, drawbar):
    assert f"No jobs in namespace {team.namespace}" in drawbar("list").stderr
    drawbar(*SUBMIT, "--nodes", 2, "--gpus", 4)
    team.apply(mxnet(name="zoo"))
    team.kubelet.hold("train-worker-0", "ErrImagePull", "not found")
    eventually(lambda: "ImagePullFailed" in drawbar("list").stdout)
    head, train, zoo = rows(drawbar("list").stdout)
    assert head[:6] == ["NAME", "KIND", "STATE", "READY", "RESTARTS", "GPUS"]
    assert (train[:6], zoo[1]) == (["train", "PyTorchJob", "Created", "0/2", "0", "8"], "MXJob")
    assert [team.namespace, "zoo"] in [row[:2] for row in rows(drawbar("list", "-A").stdout)]
    for form in ("json", "yaml"):
        items = yaml.safe_load(drawbar("list", "-o", form).stdout)["items"]
        assert [item["kind"] for item in items] == ["PyTorchJob", "MXJob"]
    assert drawbar("list", "-o", "name").stdout == "pytorchjob/train\nmxjob/zoo\n"


def test_a_watch_sees_a_job_suspended_resumed_and_deleted(team, faulty, drawbar):
    with team.start("list", "--watch") as watch:
        watch.wait_for("No jobs")
        team.apply(pytorch(1))
        team.kubelet.start("job-master-0", "job-worker-0")
        drawbar("wait", "job", "--for", "Running")
        watch.wait_for("Running")
        faulty.cut_watches()
        assert "is suspended" in drawbar("suspend", "job").stdout
        assert "already suspended" in drawbar("suspend", "pytorchjob/job").stdout
        watch.wait_for("Suspended")
        team.apply(pytorch(1) | {"spec": pytorch(1)["spec"] | {"suspend": True}})
        drawbar("resume", "job")
        assert team.jobs()["job"]["spec"]["runPolicy"]["suspend"] is False
        assert "suspend" not in team.jobs()["job"]["spec"]
        assert "did you mean job?" in drawbar("delete", "job", "jab", status=2).stderr
        drawbar("delete", "job")
        watch.wait_for("Deleted")
    assert not team.jobs()


def test_a_train_job_is_followed_and_suspended_like_any_other(team, drawbar):
    example = Path(__file__).parents[2] / "examples/trainjob/torch.yaml"
    log = "2030-01-01T00:00:00.000000001+02:00 epoch 1\n"
    with (
        team.kubelet.serving_logs(lambda _: (200, log)),
        team.start("submit", example, "--name", "job", "--follow") as command,
    ):
        team.kubelet.start("job-node-0-0")
        command.wait_for("node-0-0 | epoch 1")
        drawbar("suspend", "job")
        command.wait_for("Suspended: ")
        assert command.stdout.count("epoch 1") == 1
    assert rows(drawbar("list").stdout)[1][:3] == ["job", "TrainJob", "Suspended"]


def test_wait_exits_with_the_result(team, drawbar):
    for name, code in (("good", 0), ("bad", 3)):
        drawbar(*SUBMIT, "--name", name)
        team.kubelet.start(f"{name}-worker-0")
        assert "not Succeeded after" in drawbar("wait", name, "--timeout=0.1s", status=124).stderr
        team.kubelet.exit(f"{name}-worker-0", code)
    assert "good Succeeded" in drawbar("wait", "good").stdout
    assert "exited with code 3" in drawbar("wait", "bad", status=1).stdout
    assert "has Failed, so it cannot" in drawbar("suspend", "bad", status=2).stderr
    assert "it has worker and worker-0" in drawbar("logs", "bad", "-r", "ps", status=2).stderr
    assert "it has pytorch" in drawbar("logs", "bad", "-c", "torch", status=2).stderr


def test_wait_sees_the_result_of_a_job_that_is_removed_as_it_ends(team):
    team.apply(pytorch(0, policy={"ttlSecondsAfterFinished": 0}))
    team.kubelet.hold("job-master-0", "ErrImagePull", "not yet")
    with team.start("wait", "job") as command:
        command.wait_for("ImagePullFailed")
        team.kubelet.start("job-master-0")
        team.kubelet.exit("job-master-0")
        assert "job Succeeded" in command.finish().stdout


def test_follow_shows_findings_and_ctrl_c_leaves_the_job(team):
    with team.start(*SUBMIT, "--follow", "-n", team.namespace) as command:
        team.kubelet.hold("train-worker-0", "ErrImagePull", "no such tag")
        command.wait_for("ImagePullFailed")
        command.process.send_signal(signal.SIGINT)
        error = command.finish(130).stderr
    assert "no such tag" in error
    assert f"train goes on. Follow it with `drawbar logs -f train -n {team.namespace}`" in error
    assert "train" in team.jobs()


def test_follow_fails_when_the_job_is_deleted(team, drawbar):
    with team.start(*SUBMIT, "--follow") as command:
        command.wait_for("Submitted")
        drawbar("delete", "train")
        assert "deleted before it ended" in command.finish(1).stderr


def test_it_says_when_no_operator_picks_the_job_up(team):
    team.apply(pytorch(policy={"managedBy": "kueue.x-k8s.io/multikueue"}))
    with team.start("wait", "job") as command:
        eventually(lambda: "No operator has picked" in command.stderr, 120)


@pytest.mark.parametrize("command", [SUBMIT, ["list"], ["list", "-w"], ["logs", "-f", "job"]])
def test_each_way_to_be_shut_out_gives_one_line(team, drawbar, command):
    closed = f"https://127.0.0.1:{free_ports(1)[0]}"
    for words, kubeconfig in {
        "cannot be read|no kubeconfig|cannot read": team.folder / "absent",
        "cannot reach": team.log_in("down", cluster={"server": closed}),
        "log in again": team.log_in("expired", user={"token": "old"}),
        "may not": team.log_in("nobody", user={"token": team.server.token_for(team.namespace)}),
    }.items():
        lines = drawbar(*command, "--kubeconfig", kubeconfig, status=2).stderr.splitlines()
        (line,) = (line for line in lines if not line.startswith("drawbar: Code:"))
        assert re.search(words, line)


def test_missing_crds_and_namespaces_are_named(team, drawbar, apiserver):
    for command in (SUBMIT, ["list"]):
        done = drawbar(*command, "--kubeconfig", apiserver.kubeconfig, status=2)
        assert "install Drawbar there" in done.stderr
    for command in (SUBMIT, ["list"], ["list", "-o", "json"], ["list", "-w"], ["why", "job"]):
        assert "there is no namespace absent" in drawbar(*command, "-n", "absent", status=2).stderr


def test_logs_prints_what_it_can_and_fails_if_that_is_not_all(team, drawbar):
    def log(pod):
        return (200, "2030-01-01T00:00:00Z epoch 1\n") if "master" in pod else (500, "no disk")

    team.apply(pytorch(1))
    team.kubelet.start("job-master-0", "job-worker-0")
    with team.kubelet.serving_logs(log):
        done = drawbar("logs", "job", status=2)
        assert drawbar("logs", "job", "-r", "master").stdout == done.stdout
    assert "master-0 | epoch 1" in done.stdout
    assert "cannot read the output of worker-0" in done.stderr


def test_a_report_is_given_though_events_cannot_be_read(team, faulty, drawbar):
    team.apply(pytorch(0))
    team.kubelet.start("job-master-0")
    faulty.inject(DROP, "get", "/events", times=None)
    with team.kubelet.serving_logs(lambda _: (200, "")):
        assert "Cannot read the events of job: " in drawbar("why", "job").stdout


def test_kubectl_runs_the_plugin_and_both_complete_job_names(team):
    team.apply(pytorch(name="resnet"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def output(*command, **variables):
        env = {**os.environ, "PATH": path, **variables}
        return subprocess.check_output(command, env=env, text=True, timeout=120)

    kubectl = team.server.bin / "kubectl"
    assert output(kubectl, "drawbar", "list", "-o", "name") == "pytorchjob/resnet\n"
    eventually(lambda: output(kubectl, "__complete", "drawbar", "logs", "").split()[0] == "resnet")
    script = output(*DRAWBAR, _DRAWBAR_COMPLETE="source_bash")
    typed = f"COMP_WORDS=(drawbar delete -n {team.namespace} re); COMP_CWORD=4"
    press_tab = f'{script}\n{typed}; _drawbar_completion drawbar; echo "${{COMPREPLY[@]}}"'
    admin = str(team.server.kubeconfig)
    eventually(lambda: output("bash", "-c", press_tab, KUBECONFIG=admin) == "resnet\n")
