"""`--requirements`: what is sent, the real installer with real pip, and what a failure says."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from drawbar.apis.registry import read_job
from drawbar.common.merge import merged
from drawbar.installer import install
from drawbar.model.code import code_of
from tests.client.test_submit import SUBMIT, files_in, pod_of
from tests.local.project import said
from tests.support.apiserver import free_ports
from tests.support.commands import write_files
from tests.support.jobs import UID, manifest, pytorch, role
from tests.support.wheels import OFFLINE, write_wheel
from tests.support.world import World

WITH = (*SUBMIT, "--requirements", "requirements.txt")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write_files(tmp_path, {"train.py": "", "requirements.txt": "tiny\n"})
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)


def test_the_files_that_pip_will_need_are_sent_even_if_ignored(drawbar, tmp_path):
    lines = "-r more/base.txt # ours\r\n--find-links \\\r\n wheels\r\n-e ./lib[gpu]\r\n"
    files = {"requirements.txt": lines.encode("utf-16"), ".gitignore": "*.txt\n*.whl\n"}
    files |= {"more/base.txt": "-c pins.txt", "more/pins.txt": "", "other.txt": ""}
    write_files(tmp_path, files | {"lib/pyproject.toml": ""})
    wheel = write_wheel(tmp_path / "wheels", "tiny")
    assert sorted(files_in(drawbar(*WITH, "--code", ".").stdout)) == [
        ".drawbar/install.py",
        "lib/pyproject.toml",
        "more/base.txt",
        "more/pins.txt",
        "requirements.txt",
        "train.py",
        f"wheels/{wheel.name}",
    ]


def test_pip_gets_the_variables_and_volumes_of_the_training_container(drawbar, tmp_path):
    write_files(tmp_path, {"src/a.py": ""})
    flags = ["--env", "PIP_INDEX_URL=x", "--secret", "index", "--volume", "wheels:/wheels"]
    printed = drawbar("submit", "src/a.py", *WITH[2:], *flags).stdout
    pod = pod_of(list(yaml.safe_load_all(printed))[-1])
    (trainer,), (_, pip) = pod["containers"], pod["initContainers"]
    assert all(pip[key] == trainer[key] for key in ("image", "env", "envFrom", "volumeMounts"))
    (outside,) = set(pip["command"]) & set(files_in(printed)) - {".drawbar/install.py"}
    assert files_in(printed)[outside][0] == b"tiny\n"
    write_files(tmp_path, {"job.yaml": printed})
    assert "no problems" in drawbar("check", "job.yaml").stdout


@pytest.mark.parametrize(
    ("files", "flags", "is_hinted"),
    [
        ({}, [], True),
        ({}, ["--requirements", "requirements.txt"], False),
        ({"go.sh": "pip install -r requirements.txt"}, [], False),
        ({".gitignore": "*.txt"}, [], False),
    ],
)
def test_a_file_that_travels_unused_gets_a_hint(drawbar, tmp_path, files, flags, is_hinted):
    write_files(tmp_path, files)
    notes = drawbar(*SUBMIT, "--code", ".", *flags).stderr
    assert ("add --requirements requirements.txt" in notes) == is_hinted


def test_a_password_in_the_file_is_warned_of_and_not_printed(drawbar, tmp_path):
    write_files(tmp_path, {"requirements.txt": "-i https://me:hunter2@index.example\ntiny"})
    notes = drawbar(*WITH).stderr
    assert "has a password in a URL" in notes
    assert "hunter2" not in notes


@pytest.mark.parametrize(
    ("text", "arguments", "advice"),
    [
        ("", [*SUBMIT, "--requirements", "absent.txt"], "absent.txt is not a file"),
        ("", ["run", "train.py", "--requirements", "."], ". is not a file"),
        ("", [*SUBMIT, "--requirements", "pyproject.toml"], "write `-e .`"),
        ("", [*SUBMIT, "--requirements", "environment.yml"], "not in pip's format"),
        ("a\n-r absent.txt", WITH, "requirements.txt:2: absent.txt is not a file"),
        ("./absent", WITH, "requirements.txt:1: ./absent is not in"),
        ("-e .", WITH, "which will not be sent"),
        ("#" * (1 << 20) + "\n", WITH, "has over 1 MiB"),
        ("", ["submit", "bare.json", *WITH[2:]], "write the entry point as `command`"),
        ("", ["submit", "mpi.json", *WITH[2:]], "mpirun starts without the requirements"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_work_is_refused(drawbar, tmp_path, text, arguments, advice):
    bare = pytorch(0, Master=role(command=[]))
    mpi = manifest("MPIJob", Launcher=role(name="a", command=["mpirun"]), Worker=role(name="a"))
    files = {"requirements.txt": text, "bare.json": json.dumps(bare), "mpi.json": json.dumps(mpi)}
    write_files(tmp_path, files)
    assert advice in drawbar(*arguments, status=2).stderr


@pytest.mark.slow
def test_a_local_run_installs_on_top_of_the_users_environment_and_leaves_it_alone(
    drawbar, tmp_path
):
    """`pytest` stands for a command such as torchrun, whose `#!` line names the first Python."""
    write_wheel(tmp_path / "wheels", "tiny")
    write_wheel(tmp_path / "wheels", "pathspec", "0.0.1")
    test = "import tiny, pathspec, yaml\ndef test_it(): assert pathspec.VERSION == '0.0.1'"
    files = {"go.sh": "pytest -q -p no:cacheprovider a.py", "a.py": test}
    write_files(tmp_path, files | {"requirements.txt": "-f wheels\ntiny\npathspec<1\nPyYAML"})
    command = ("run", "go.sh", "--python", sys.executable, *WITH[-2:])
    assert "1 passed" in said(drawbar(*command).stdout, "worker-0")[-1]
    look = (
        "import pathspec, importlib.util as u; assert pathspec.PathSpec; print(u.find_spec('tiny'))"
    )
    assert subprocess.check_output([sys.executable, "-c", look]) == b"None\n"

    write_files(tmp_path, {"requirements.txt": "-f wheels\ntiny==2"})
    notes = drawbar(*command, status=2).stderr
    assert "No matching distribution found for tiny==2" in notes
    assert "correct what pip names" in notes


BROKEN = {
    "requirements.txt": "./lib",
    "lib/pyproject.toml": "[build-system]\nrequires=[]\nbuild-backend='b'\nbackend-path=['.']",
    "lib/b.py": "def get_requires_for_build_wheel(*_, **__):\n    import cuda_toolkit",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "has_index", "cause", "advice"),
    [
        ({}, False, "No matching distribution found for tiny", "Correct the requirements"),
        ({}, True, "tiny, as pip cannot reach the package index", "PIP_INDEX_URL"),
        ({"requirements.txt": "tiny=1"}, False, "Invalid requirement: 'tiny=1'", "Correct the"),
        (BROKEN, False, "./lib does not build: ModuleNotFoundError: No module", "Correct the"),
    ],
)
def test_a_failed_install_is_explained(drawbar, tmp_path, files, has_index, cause, advice):
    write_files(tmp_path, files)
    job = list(yaml.safe_load_all(drawbar(*WITH, "--code", ".").stdout))[-1]
    closed = f"http://127.0.0.1:{free_ports(1)[0]}"
    index = {"PIP_NO_INDEX": "0", "PIP_INDEX_URL": closed, "PIP_RETRIES": "1", "no_proxy": "*"}
    done = subprocess.run(
        [sys.executable, install.__file__, "requirements.txt", tmp_path / "environment"],
        env={**os.environ, **(index if has_index else {})},
        capture_output=True,
        text=True,
    )
    world = World(merged(job, {"metadata": {"namespace": "ml", "uid": UID}})).settle()
    world.exit("worker-0", done.returncode, done.stdout, container="drawbar-requirements")
    finding = world.settle().finding("RequirementsFailed")
    assert cause in finding.message
    assert advice in finding.remedy
    assert world.state == "Failed"


def test_a_program_in_the_image_keeps_its_working_directory(drawbar, tmp_path):
    write_files(tmp_path, {"job.json": json.dumps(pytorch(0, Master=role(command=["./train"])))})
    flags = "--dry-run", "--requirements", "requirements.txt"
    *_, job = yaml.safe_load_all(drawbar("submit", "job.json", *flags).stdout)
    pod = read_job(job).roles[0].pod_spec
    (trainer,), installer = pod["containers"], pod["initContainers"][-1]
    assert (trainer.get("workingDir"), installer["workingDir"]) == (None, "/code")
    assert [mount["mountPath"] for mount in trainer["volumeMounts"]] == ["/drawbar-requirements"]
    assert not code_of(read_job(job)).has_program  # so a rerun is the same


@pytest.mark.parametrize("login", ["me:hunter2", "hunter2"])
def test_an_index_with_a_login_gets_a_warning_that_does_not_repeat_it(drawbar, login):
    warned = drawbar(*WITH, "--env", f"PIP_INDEX_URL=https://{login}@index.example").stderr
    assert "will see PIP_INDEX_URL" in warned and "hunter2" not in warned
