"""Scripts as jobs, and the code that is sent, as `--dry-run` shows them."""

import base64
import io
import json
import os
import random
import subprocess
import sys
import tarfile

import pytest
import yaml

from drawbar.apis.registry import read_job
from drawbar.client.submit.script import name_for
from drawbar.findings.catalogue import Reason
from drawbar.findings.remedies import Context, remedy
from drawbar.local.kubelet.variables import expand
from drawbar.model.code import config_map_of
from tests.local.project import EXAMPLES, said
from tests.support.commands import write_files
from tests.support.jobs import pytorch, role

SUBMIT = ("submit", "train.py", "--image", "trainer:1", "--dry-run")


@pytest.fixture(autouse=True)
def script(tmp_path):
    write_files(tmp_path, {"train.py": "print('hello')\n"})


def pod_of(job, name="Worker"):
    return job["spec"]["pytorchReplicaSpecs"][name]["template"]["spec"]


def files_in(printed):
    """By path in the working directory: what a pod would find there, and its mode."""
    holder, *parts, job = yaml.load_all(printed, yaml.CSafeLoader)
    if parts:
        (source,) = (v["projected"]["sources"] for v in pod_of(job)["volumes"] if "projected" in v)
        assert [s["configMap"]["name"] for s in source] == [p["metadata"]["name"] for p in parts]
        packed = b"".join(base64.b64decode(part["binaryData"]["part"]) for part in parts)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            modes = {0o755: 0o755, 0o644: None}
            return {e.name: (archive.extractfile(e).read(), modes[e.mode]) for e in archive}
    data = {key: text.encode() for key, text in holder.get("data", {}).items()}
    data |= {key: base64.b64decode(text) for key, text in holder.get("binaryData", {}).items()}
    (source,) = (v["configMap"] for v in pod_of(job)["volumes"] if "configMap" in v)
    assert source["name"] == holder["metadata"]["name"]
    return {i["path"].partition("/")[2]: (data[i["key"]], i.get("mode")) for i in source["items"]}


def test_run_and_submit_build_the_same_job(drawbar):
    flags = ["--nodes", 4, "--gpus", 8, "--queue", "team", "--retries", 2, "--env", "A=$(B)"]
    flags += ["--volume", "data:/data:ro", "--volume", "data:/out", "--secret", "hub"]
    flags += ["--memory", "64Gi", "--shm", "8Gi", "--", "--lr", "0.1"]
    here = yaml.safe_load(drawbar("run", *SUBMIT[1:], *flags).stdout)
    _, there = yaml.safe_load_all(drawbar(*SUBMIT, *flags).stdout)

    pod = pod_of(there)
    trainer = pod["containers"][0]
    assert trainer.pop("workingDir") == "/code"
    for entries in (pod["volumes"], trainer["volumeMounts"]):
        entries[:] = [each for each in entries if not each["name"].startswith("drawbar-")]
    assert here == there
    assert trainer["command"] == ["torchrun", "--", "train.py", "--lr", "0.1"]
    assert trainer["resources"] == {"limits": {"nvidia.com/gpu": "8", "memory": "64Gi"}}
    assert expand(trainer["env"][0]["value"], {"B": "b"}) == "$(B)"
    assert [m.get("readOnly") for m in trainer["volumeMounts"]] == [None, True, None]
    assert [len(pod["volumes"]), pod["volumes"][0]["emptyDir"]["sizeLimit"]] == [2, "8Gi"]
    assert there["spec"]["runPolicy"] == {"backoffLimit": 2}
    assert there["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "team"}


def test_what_a_dry_run_prints_passes_check(drawbar, tmp_path):
    write_files(tmp_path, {"job.yaml": drawbar(*SUBMIT, "--nodes", 2, "--gpus", 8).stdout})
    assert "no problems" in drawbar("check", "job.yaml").stdout


def test_a_shell_script_runs_once_on_each_node_with_its_arguments(drawbar, tmp_path):
    write_files(tmp_path, {"src/go.sh": 'printf "%s\\n" "$RANK" "$(basename "$PWD")" "$@"\n'})
    out = drawbar("run", "src/go.sh", "--nodes", 2, "--", "a  b", "$(RANK)", "$$").stdout
    assert said(out, "worker-1") == ["1", "src", "a  b", "$(RANK)", "$$"]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("Train_GPT2.v3.py", "train-gpt2-v3"),
        ("01 fit.py", "job-01-fit"),
        ("訓練.py", "job"),
        ("a" * 43 + "_b.py", "a" * 43),
    ],
)
def test_any_script_gives_a_valid_name(file, name):
    assert name_for(file) == name


@pytest.mark.parametrize("size", [0, 1_100_000], ids=["plain", "in two parts"])
def test_files_are_sent_unchanged(drawbar, tmp_path, size):
    files = {
        "noise.bin": random.Random(0).randbytes(size),
        "lib/deep/model.py": b"x = 1\r\n",
        "weights.bin": bytes(range(256)),
        "..odd name: é$(X).txt": "\ufeff \n\u2028".encode(),
        "lib/__init__.py": b"",
        "lib/go": b"#!/bin/sh\n\ttrue \n",
    }
    write_files(tmp_path, files)
    (tmp_path / "lib/go").chmod(0o755)
    (tmp_path / "link.py").symlink_to("lib/deep/model.py")
    found = files_in(drawbar(*SUBMIT, "--code", ".").stdout)
    files |= {"link.py": b"x = 1\r\n", "train.py": b"print('hello')\n"}
    assert found == {k: (v, 0o755 if k == "lib/go" else None) for k, v in files.items()}


@pytest.mark.parametrize(
    ("ignores", "left"),
    [
        ({}, "a.log data/a.log data/b.py src/a.log src/c.py"),
        ({".gitignore": "*.log\ntrain.py\n"}, "data/b.py src/c.py"),
        ({".gitignore": "*.log\n/data/\n", "src/.gitignore": "!a.log"}, "src/a.log src/c.py"),
        ({".gitignore": "data/\n!data/b.py\n!\n"}, "a.log src/a.log src/c.py"),
        ({".gitignore": "*.log\r\ndata\r\n".encode("utf-16")}, "src/c.py"),
        ({"../.gitignore": "/project/data\n", "../.git/info/exclude": "*.log"}, "src/c.py"),
        (
            {"../.gitignore": "project/\n", "../.git/HEAD": "", ".gitignore": "*.log\ndata"},
            "src/c.py",
        ),
        ({".dockerignore": "*.log\n./data/\n"}, "src/a.log src/c.py"),
        ({".dockerignore": "\ufeff**/*.log\n# data\n"}, "data/b.py src/c.py"),
        ({".dockerignore": "*\n!src\nsrc/*.log\n!data/b.py\n"}, "data/b.py src/c.py"),
    ],
)
def test_ignore_files_are_honoured(drawbar, tmp_path, ignores, left):
    names = "train.py a.log data/a.log data/b.py src/a.log src/c.py src/__pycache__/c.pyc"
    files = dict.fromkeys([*names.split(), "env/pyvenv.cfg", "env/lib/big.py"], "")
    write_files(tmp_path / "project", files | ignores)
    printed = drawbar("submit", "project/train.py", *SUBMIT[2:], "--code", "project").stdout
    assert sorted(files_in(printed)) == [*left.split(), "train.py"]


def test_likely_secrets_and_links_that_lead_out_are_left_out_and_named(drawbar, tmp_path):
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + "hunter2" * 9
    secrets = {".env": "hunter2", ".aws/config": "hunter2", "a/server.pem": "", "notes.txt": key}
    harmless = {".env.example": "", "secrets.py": "", "train.py": ""}
    write_files(tmp_path / "code", secrets | harmless)
    (tmp_path / "code/settings").symlink_to(".env")
    (tmp_path / "code/outside").symlink_to(tmp_path / "train.py")
    (tmp_path / "code/loop").symlink_to("loop")
    os.mkfifo(tmp_path / "code/pipe")
    done = drawbar("submit", "code/train.py", *SUBMIT[2:], "--code", "code")
    assert files_in(done.stdout).keys() == harmless.keys()
    assert "secrets: .aws/, .env, a/server.pem, notes.txt and settings." in done.stderr
    assert all(f"{name} (" in done.stderr for name in ("outside", "loop", "pipe"))
    assert "hunter2" not in done.stdout + done.stderr


def test_too_much_code_names_the_largest_files(drawbar, tmp_path):
    write_files(tmp_path, {"data/b.csv": b"x" * 4096})
    with (tmp_path / "model.pt").open("wb") as file:
        file.truncate(40 << 30)
    error = drawbar(*SUBMIT, "--code", ".", status=2).stderr
    assert "model.pt (40.0 GiB), data/b.csv (4.0 KiB), train.py" in error


def test_many_files_are_mounted_by_folder_and_too_many_are_refused(drawbar, tmp_path):
    write_files(tmp_path, {f"lib/{n}.py": "" for n in range(150)})
    done = drawbar(*SUBMIT, "--code", ".")
    mounts = pod_of(list(yaml.safe_load_all(done.stdout))[1])["containers"][0]["volumeMounts"]
    assert [m["mountPath"] for m in mounts] == ["/code", "/code/lib", "/code/train.py", "/dev/shm"]
    assert "subfolders are read-only" in done.stderr
    write_files(tmp_path, {f"images/{n}": "" for n in range(400)})
    done = drawbar(*SUBMIT, "--code", ".")
    assert (len(files_in(done.stdout)), "read-only" in done.stderr) == (551, False)
    for number in range(400, 10_001):
        os.link(tmp_path / "train.py", tmp_path / f"images/{number}")
    assert "Most are in images/" in drawbar(*SUBMIT, "--code", ".", status=2).stderr


def test_ten_mebibytes_of_source_travel_compressed(drawbar, tmp_path):
    write_files(tmp_path, {"train.py": "", "words.txt": "token 123\n" * (1 << 20)})
    printed = drawbar(*SUBMIT, "--code", ".").stdout
    assert len(printed) < 100_000
    assert len(files_in(printed)["words.txt"][0]) == 10 << 20
    write_files(tmp_path, {"train.py": "\n"})
    assert "at most 10 MiB" in drawbar(*SUBMIT, "--code", ".", status=2).stderr


def test_a_script_that_imports_its_neighbours_is_told_that_they_stay(drawbar, tmp_path):
    write_files(tmp_path, {"train.py": "import os, model\nfrom data.sets import a", "model.py": ""})
    write_files(tmp_path, {"data/sets.py": ""})
    assert "imports data and model from its folder" in drawbar(*SUBMIT).stderr


@pytest.mark.parametrize(
    ("files", "words", "needed"),
    [
        ({"train.py": "import lib.sets.read"}, [], "lib/sets/read.py"),
        ({"train.py": "from lib.sets import read"}, [], "lib/sets/read.py"),
        ({"train.py": "import lib.a", "lib/a.py": "from .sets.read import x"}, [], "sets/read.py"),
        ({"train.py": "import_module('lib.sets.read')"}, [], "lib/sets/read.py"),
        ({"train.py": "open('./lib/sets/words.txt')"}, [], "lib/sets/words.txt"),
        ({"lib/a.py": "Path(__file__).parent / 'sets/words.txt'"}, [], "lib/sets/words.txt"),
        ({"conf.yaml": "_target_: lib.sets.read.Reader"}, [], "lib/sets/read.py"),
        ({"go.sh": "python lib/sets/read.py"}, [], "lib/sets/read.py"),
        ({}, ["--", "--words=lib/sets/words.txt"], "lib/sets/words.txt"),
        ({"train.py": "import sets, os  # lib/sets/read.py\nopen('x' * 999)"}, [], None),
    ],
)
@pytest.mark.parametrize("ignore_file", [".gitignore", ".dockerignore"])
def test_what_is_ignored_is_named_with_a_warning_if_the_code_uses_it(
    drawbar, tmp_path, ignore_file, files, words, needed
):
    ignored = {ignore_file: "**/sets/", "lib/sets/read.py": "", "lib/sets/words.txt": ""}
    write_files(tmp_path, ignored | files)
    said = drawbar(*SUBMIT, "--code", ".", *words).stderr
    assert "Left out by ignore files: lib/sets/." in said
    assert f"{needed}, which will not be sent" in said if needed else "warning" not in said


def test_a_script_that_is_sent_alone_is_told_of_the_files_that_it_names(drawbar, tmp_path):
    write_files(tmp_path, {"go.sh": "python train.py --conf a.yaml", "a.yaml": "", "b.yaml": ""})
    said = drawbar("submit", "go.sh", *SUBMIT[2:], "--", "b.yaml").stderr
    assert "go.sh uses a.yaml and train.py, which will not be sent; send the folder" in said
    assert "the command uses b.yaml" in said


@pytest.mark.parametrize(
    ("module", "file", "code"),
    [("lib.fit", "lib/fit.py", "."), ("lib", "lib/__main__.py", "."), ("a.b", "src/a/b.py", "src")],
)
def test_a_module_runs_as_one(drawbar, tmp_path, module, file, code):
    write_files(tmp_path, {file: ""})
    flags = ["--image", "a", "--nodes", 2, "--dry-run", "--", "--lr", "1"]
    flags[:0] = ["--code", code] if code != "." else []
    here = drawbar("run", module, *flags).stdout
    there = drawbar("submit", "-m", module, *flags).stdout
    for job in (yaml.safe_load(here), list(yaml.safe_load_all(there))[1]):
        command = pod_of(job)["containers"][0]["command"]
        assert command == ["torchrun", "--module", "--", module, "--lr", "1"]
    assert file.removeprefix("src/") in files_in(there)


def test_a_module_that_is_installed_needs_no_code(drawbar):
    done = drawbar("submit", "-m", "tuner", *SUBMIT[2:], "--", "conf.yaml")
    (job,) = yaml.safe_load_all(done.stdout)
    assert pod_of(job)["containers"][0]["command"][-3:] == ["--", "tuner", "conf.yaml"]
    assert "must have it installed" in done.stderr


@pytest.mark.parametrize("file", ["train.py", "job.json", EXAMPLES / "trainjob/torch.yaml"])
def test_a_time_limit_and_labels_reach_any_kind(drawbar, tmp_path, file):
    write_files(tmp_path, {"job.json": json.dumps(pytorch())})
    flags = ["--time-limit", "1h30m0.5s", "--label", "sweep=lr", "--label", "a.b/c=1e-3"]
    job = read_job(yaml.safe_load(drawbar("run", file, "--dry-run", *flags).stdout))
    assert (job.policy.deadline_seconds, job.labels) == (5401, {"sweep": "lr", "a.b/c": "1e-3"})


def test_a_local_run_knows_its_name_and_ends_at_its_time_limit(drawbar, tmp_path):
    write_files(tmp_path, {"go.sh": "echo $DRAWBAR_JOB_NAME; exec sleep 60"})
    out = drawbar("run", "go.sh", "--name", "brief", "--time-limit", "2s", status=1).stdout
    assert said(out, "worker-0") == ["brief"]
    assert "DeadlineExceeded" in out


@pytest.mark.parametrize(
    ("flags", "is_set"),
    [([], False), (["--processes", 2], True), (["--nodes", 2, "--gpus", 1], False)],
)
def test_accelerate_is_told_to_join_processes_that_have_no_gpu(drawbar, flags, is_set):
    assert ("ACCELERATE_USE_CPU" in drawbar(*SUBMIT, *flags).stdout) == is_set


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("train.py --cpu", "--multi_gpu --num_processes 6 --num_machines 2 --machine_rank 1 "),
        ("--config_file fsdp.yaml train.py", "--num_processes 6 "),
        ("--num_processes=3 train.py", "--num_processes=3 "),
    ],
)
def test_accelerate_launch_gets_the_size_unless_the_script_gives_one(
    drawbar, tmp_path, monkeypatch, line, start
):
    files = {"go.sh": f"exec accelerate launch {line}", "bin/accelerate": '#!/bin/sh\necho "$@"'}
    write_files(tmp_path, files)
    (tmp_path / "bin/accelerate").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.defpath}")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    (got,) = said(drawbar("run", "go.sh", "--nodes", 2, "--processes", 3).stdout, "worker-1")
    assert got.startswith(f"launch {start}")
    assert got.endswith(line)


@pytest.mark.parametrize("name", ["lr_1e-3", "LR=0.1", "3e-4", "", "-", "a.b", "x" * 70, "é_" * 40])
@pytest.mark.parametrize("file", ["train.py", "job.json"])
def test_a_bad_name_gets_one_that_works(drawbar, tmp_path, file, name):
    write_files(tmp_path, {"job.json": json.dumps(pytorch())})
    error = drawbar("run", file, "--dry-run", f"--name={name}", status=2).stderr
    assert "Service" not in error
    drawbar("run", file, "--dry-run", "--name", error.rpartition("try --name ")[2].strip())


def test_code_and_overrides_reach_every_role_of_a_manifest(drawbar, tmp_path):
    job = pytorch(Master=role(workingDir="/app", env=[{"name": "A", "value": "1"}]))
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"pin": "hunter2"}}
    write_files(tmp_path, {"job.yaml": yaml.safe_dump_all([job, secret]), "src/a.py": ""})
    flags = ["--code", "src", "--env", "A=2", "--name", "other", "--dry-run", "-o", "json"]
    done = drawbar("submit", "job.yaml", *flags, "--", "python", "a.py")
    holder, job = json.loads(done.stdout)["items"]
    assert (holder["metadata"]["namespace"], job["metadata"]["name"]) == ("ml", "other")
    for name in ("Master", "Worker"):
        (trainer,) = pod_of(job, name)["containers"]
        assert (trainer["workingDir"], trainer["command"]) == ("/code", ["python", "a.py"])
        assert trainer["env"] == [{"name": "A", "value": "2"}]
        assert trainer["volumeMounts"][1]["mountPath"] == "/code/a.py"
    assert "not /app" in done.stderr
    assert "hunter2" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["submit", "train.py"], "--image is missing"),
        ([*SUBMIT, "--lr", "1"], "FILE -- --lr VALUE"),
        ([*SUBMIT, "--image", "https://a b"], "--image: got"),
        ([*SUBMIT, "--name", "My_Job"], "--name: got 'My_Job'"),
        ([*SUBMIT, "--name", "a" * 60], "--name: gives the pod name"),
        ([*SUBMIT, "--nodes", "99999"], "--nodes: "),
        ([*SUBMIT, "--queue", "A B"], "--queue: got"),
        ([*SUBMIT, "--memory", "64GB"], "such as 512Mi or 64Gi"),
        ([*SUBMIT, "--memory", "64"], "with its unit"),
        ([*SUBMIT, "--volume", "./data:/data"], "datasets:/data"),
        ([*SUBMIT, "--volume", "a:/x", "--volume", "b:/x/"], "/x is mounted twice"),
        ([*SUBMIT, "--volume", "a:/code"], "where the code goes"),
        ([*SUBMIT, "--code", "train.py"], "is not a folder"),
        ([*SUBMIT, "--code", "src"], "is not inside src"),
        ([*SUBMIT, "--follow"], "leave one of them out"),
        ([*SUBMIT, "--", "\udcff"], "not UTF-8"),
        (["run", "absent.py"], "absent.py is not a file"),
        ([*SUBMIT, "--name", "lr_1e-3"], "try --name lr-1e-3"),
        (["run", "src.b", "--nodes", "2"], "src.b is neither a file nor a module in"),
        (["run", "absent.yaml", "--nodes", "2"], "absent.yaml: cannot be read"),
        (["run", "-m", "src.b"], "src.b is neither a file nor a module in"),
        (["run", "-m", "a"], "/src"),
        (["run", "-m", "src/b"], "as in -m pkg.train"),
        (["run", "-m", "train.py"], "as in -m pkg.train"),
        (["run", "python", "-m", "src.a"], "leave out `python`"),
        ([*SUBMIT, "--time-limit", "12"], "--time-limit: got '12'; write a duration with its unit"),
        ([*SUBMIT, "--time-limit", "0s"], "give from 1s"),
        ([*SUBMIT, "--time-limit", "999999h"], "give from 1s"),
        ([*SUBMIT, "--label", "lr"], "write KEY=VALUE"),
        ([*SUBMIT, "--label", "lr=a b"], "--label: got 'lr=a b'"),
        (["run", "a.ipynb"], "nbconvert"),
        (["run", "train.py", "--workers", "2"], "use --nodes"),
        (["run", "train.py", "--nodes", "500"], "shrink it with --nodes"),
        (["run", "job.json", "--gpus", "2"], "--gpus is for a script"),
        (["submit", "job.json", "-n", "other"], "ml and other"),
        (["wait", "job", "--timeout", "10"], "such as 90s"),
        ([*SUBMIT, "--gpu", "1"], "--gpu. Did you mean --gpus? If it is"),
        (["run", "python", "train.py"], "leave out `python`"),
        (["submit", "torchrun", "train.py", "--image", "a"], "leave out `torchrun`"),
        (["submit", "job.json", "b.yaml"], "give one FILE at a time"),
        (["run", "job.json", "job.json"], "give one FILE at a time"),
        (["submit", "job.json", "--", "--lr", "1"], "-- python train.py --lr"),
        (["run", "job.json", "--", "--lr", "1"], "-- python train.py --lr"),
        (["status", "job"], "Did you mean 'why'?"),
        (["cancel", "job"], "Did you mean 'delete' or 'suspend'?"),
        (["-n", "other", "submit", "job.json"], "ml and other"),
        (["--context=a", "--namespace", "other", "submit", "job.json"], "ml and other"),
    ],
)
def test_bad_usage_gets_a_remedy(drawbar, tmp_path, arguments, advice):
    write_files(tmp_path, {"job.json": json.dumps(pytorch()), "src/a.py": ""})
    assert advice in drawbar(*arguments, status=2).stderr


@pytest.mark.parametrize(
    ("file", "data", "words"),
    [
        ("go.sh", b"echo a\r\n", "Windows line endings"),
        ("go", b"#!/usr/bin/env bash\r\necho a\r\n", "Windows line endings"),
        ("go.sh", b"\xef\xbb\xbf#!/bin/bash\n", "byte order mark"),
        ("go.py", "print(1)\n".encode("utf-16"), "UTF-16"),
        ("go.py", b"\xef\xbb\xbfprint(1)\r\n", None),
        ("go", b"#!/usr/bin/perl\r\nprint 1;\r\n", None),
    ],
)
def test_a_script_that_its_interpreter_would_misread_is_refused(
    drawbar, tmp_path, file, data, words
):
    write_files(tmp_path, {file: data})
    done = drawbar("submit", file, *SUBMIT[2:], status=2 if words else 0)
    assert (words or "Code: ") in done.stderr


def test_a_remedy_that_names_a_field_gives_a_script_its_flag(drawbar):
    usual = remedy(Reason.OOMKilled, Context())
    _, manifest = yaml.safe_load_all(drawbar(*SUBMIT).stdout)
    assert config_map_of(read_job(manifest))
    assert not config_map_of(read_job(pytorch()))
    assert (
        remedy(Reason.OOMKilled, Context(audience="script"))
        == f"{usual} For a script, use --memory."
    )


def test_a_dry_run_says_that_it_leaves_out_workers(drawbar, tmp_path):
    write_files(tmp_path, {"job.json": json.dumps(pytorch())})
    assert "--workers applies" in drawbar("run", "job.json", "--workers", 1, "--dry-run").stderr


def test_help_imports_nothing_that_commands_need():
    code = """import sys
from drawbar.cli.app import app
app(["--help"], standalone_mode=False)
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "drawbar.cli.commands.operator" in loaded
    assert not {"aiohttp", "asyncio", "msgspec", "pathspec", "yaml"}.intersection(loaded)
