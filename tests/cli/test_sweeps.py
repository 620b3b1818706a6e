"""`rerun`, and commands for several jobs, on a real API server with a real operator."""

import json

import pytest
import yaml

from drawbar.apis.registry import read_job
from drawbar.model.arguments import arguments_of
from drawbar.model.code import code_of, config_map_of
from tests.cli.test_everyday import SUBMIT, operator, server, team  # noqa: F401 (fixtures)
from tests.local.project import EXAMPLES
from tests.support.commands import write_files
from tests.support.jobs import mxnet, pytorch, role

pytestmark = pytest.mark.apiserver
# ruff: noqa: F811 (the imported fixtures are parameters)


def test_a_rerun_keeps_the_code_and_settings_and_outlives_the_first_job(team, drawbar):
    write_files(team.folder, {"requirements.txt": "tiny"})
    flags = [
        "--nodes",
        2,
        "--requirements",
        "requirements.txt",
        "--label",
        "sweep=a",
        "--env",
        "A=1",
    ]
    drawbar(*SUBMIT, *flags, "--", "--lr", "0.1", "--note", "$x")
    drawbar("suspend", "train")
    write_files(team.folder, {"train.py": "edited since"})
    done = drawbar("rerun", "train", "--", "--lr", "0.01")
    assert (done.stdout, "Arguments: --lr 0.01 --note '$x'" in done.stderr) == ("train-2\n", True)
    assert drawbar("rerun", "train-2", "--env", "A=2").stdout == "train-3\n"

    old, new, third = team.jobs().values()
    old["spec"]["runPolicy"]["suspend"] = False
    assert json.dumps(new["spec"]) == json.dumps(old["spec"]).replace('"0.1"', '"0.01"')
    assert new["metadata"]["labels"] == {"sweep": "a"}
    first, _ = team.config_maps()
    assert [o["name"] for o in first["metadata"]["ownerReferences"]] == list(team.jobs())
    pod = team.kubelet.pod("train-3-worker-0")["spec"]
    for container in (pod["containers"][0], pod["initContainers"][1]):
        assert {"name": "A", "value": "2"} in container["env"]
    assert arguments_of(read_job(third)) == ["--lr", "0.01", "--note", "$x"]

    printed = drawbar("rerun", "train", "--dry-run", "--replace", "--", "fit").stdout
    job = read_job(list(yaml.safe_load_all(printed))[-1])
    assert (job.name, arguments_of(job), len(team.jobs())) == ("train-4", ["fit"], 3)
    assert "already exists" in drawbar("rerun", "train", "--name", "train", status=2).stderr
    team.kubectl("delete", "configmaps", "-l", "drawbar/code")
    assert "the code of train is gone" in drawbar("rerun", "train", status=2).stderr


def test_a_job_that_the_first_release_submitted_is_run_again(team, drawbar):
    items = [{"key": "0-a.py", "path": "files/a.py"}]
    volumes = [
        {"name": "drawbar-work", "emptyDir": {}},
        {"name": "drawbar-code", "configMap": {"name": "job-code-0a1b2c3d", "items": items}},
    ]
    mounts = [
        {"name": "drawbar-work", "mountPath": "/code"},
        {"name": "drawbar-code", "mountPath": "/code/a.py", "subPath": "files/a.py"},
    ]
    trainer = {"command": ["torchrun", "--", "a.py"], "workingDir": "/code", "volumeMounts": mounts}
    team.apply(pytorch(0, Master=role(pod={"volumes": volumes}, **trainer)))
    uid = team.jobs()["job"]["metadata"]["uid"]
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "job", "uid": uid}
    metadata = {"name": "job-code-0a1b2c3d", "ownerReferences": [owner]}
    body = {"metadata": metadata, "immutable": True, "data": {"0-a.py": "print(1)"}}
    team.server.create(f"/api/v1/namespaces/{team.namespace}/configmaps", body)
    drawbar("rerun", "job")
    old, new = team.jobs().values()
    assert code_of(read_job(new)) == code_of(read_job(old))
    (code,) = team.config_maps()
    assert [each["name"] for each in code["metadata"]["ownerReferences"]] == ["job", "job-2"]


def test_a_train_job_is_run_again_with_its_code_and_without_kueues_admission(team, drawbar):
    job = yaml.safe_load((EXAMPLES / "trainjob/torch.yaml").read_text())
    job["spec"]["trainer"] |= {"command": ["torchrun", "a.py"], "args": ["--lr", "1"]}
    job["spec"]["runtimePatches"] = [{"manager": "kueue.x-k8s.io/manager"}, {"manager": "a.b/c"}]
    job["metadata"] = {"name": "size-50", "labels": {"kueue.x-k8s.io/prebuilt-workload-name": "w"}}
    write_files(team.folder, {"job.json": json.dumps(job), "src/a.py": ""})
    drawbar("submit", "job.json", "--code", "src")
    assert (
        drawbar("rerun", "size-50", "--time-limit", "1m", "--", "--lr", 2).stdout == "size-50-2\n"
    )
    old, new = json.loads(team.kubectl("get", "trainjobs", "-o", "json").stdout)["items"]
    assert new["spec"]["trainer"] == old["spec"]["trainer"] | {"args": ["--lr", "2"]}
    assert [patch["manager"] for patch in new["spec"]["runtimePatches"]] == ["a.b/c"]
    assert (new["metadata"].get("labels"), new["spec"]["activeDeadlineSeconds"]) == (None, 60)
    assert config_map_of(read_job(new)) == config_map_of(read_job(old))


def test_a_rerun_warns_of_the_old_jobs_address(team, drawbar):
    team.apply(pytorch(0, Master=role(command=["python", "a.py", "--host=job-master-0:1"])))
    assert "names job-master-0, a pod of the old job" in drawbar("rerun", "job").stderr


def test_the_runs_of_a_sweep_are_told_apart_by_their_arguments(team, drawbar):
    drawbar(*SUBMIT, "--label", "sweep=a", "--", "--lr", "0.1", "a b\x1b[2J")
    drawbar("rerun", "train", "--replace", "--", "--lr", "0.2")
    team.apply(mxnet(name="other"))
    head, *rows = drawbar("list", "-o", "wide", "-l", "sweep").stdout.splitlines()
    assert [row[head.index("ARGUMENTS") :] for row in rows] == ["--lr 0.1 'a b'", "--lr 0.2"]
    assert "--lr" not in drawbar("list").stdout
    assert "Args:    --lr 0.2\n" in drawbar("why", "train-2").stdout
    report = json.loads(drawbar("why", "train-2", "-o", "json").stdout)
    assert report["arguments"] == ["--lr", "0.2"]
    for flags in ([], ["--watch"]):
        assert "--selector: got" in drawbar("list", "-l", "a b", *flags, status=2).stderr


def test_wait_sees_every_job_of_a_sweep_to_its_end(team, drawbar):
    for name in ("good", "bad", "gone"):
        drawbar(*SUBMIT, "--name", name, "--label", "sweep=a")
    team.apply(mxnet(name="other"))
    team.kubelet.hold("gone-worker-0", "ErrImagePull", "no such tag")
    with team.start("wait", "-l", "sweep=a") as command:
        command.wait_for("gone: Cannot pull the image")
        for name, code in (("bad", 3), ("good", 0)):
            team.kubelet.start(f"{name}-worker-0")
            team.kubelet.exit(f"{name}-worker-0", code)
            command.wait_for(f"PyTorchJob {name} ")
        drawbar("delete", "gone")
        command.finish(1)
    assert "exited with code 3" in command.stdout
    assert "gone was deleted before" in command.stderr
    assert "1 of 3 jobs reached Succeeded." in command.stderr
    late = drawbar("wait", "good", "other", "--timeout", "0s", status=124)
    assert "1 of 2 jobs reached Succeeded. 1 had not after 0s." in late.stderr
    drawbar("wait", "good", "pytorchjob/good")

    assert "bad has Failed, and is left" in drawbar("suspend", "-l", "sweep").stdout
    assert drawbar("delete", "-l", "sweep in (a, b)").stdout.count("is deleted") == 2
    assert drawbar("list", "-o", "name").stdout == "mxjob/other\n"


@pytest.mark.parametrize("command", ["wait", "delete"])
def test_a_selector_that_is_not_meant_changes_nothing(team, drawbar, command):
    drawbar(*SUBMIT)
    for words, advice in {
        (): "give either the names",
        ("train", "-l", "a=b"): "give either the names",
        ("-l", " "): "--selector is empty",
        ("-l", "a=b"): "no job in namespace",
        ("-l", "a=b c"): "--selector: got 'a=b c'",
    }.items():
        assert advice in drawbar(command, *words, status=2).stderr
    assert list(team.jobs()) == ["train"]
