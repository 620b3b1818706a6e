"""Output that cannot be written, for the commands that need no cluster."""

import subprocess

import pytest

from tests.local.project import Project, job
from tests.support.broken_output import FAULTS, assert_lost_output, run_broken, with_faults
from tests.support.operator import DRAWBAR


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write(job("echo started; sleep 300"))
    project.write(job("echo done"), name="short.yaml")
    yield project
    assert project.processes() == []


@pytest.mark.parametrize(
    ("command", "fault"),
    with_faults(
        "--help",
        "--version",
        "manifests --crds",
        "render job.yaml -o json",
        "convert job.yaml",
        "check job.yaml",
        "run job.yaml",
    ),
)
def test_lost_output_ends_every_command_alike(project, command, fault):
    done = run_broken(fault, 1, *command.split(), cwd=project.root, env=project.environ)
    assert_lost_output(fault, done)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("command", "status", "output"),
    [("--slip", 2, ""), ("render absent.yaml", 2, ""), ("run short.yaml", 0, "master-0 | done")],
)
def test_lost_messages_change_neither_output_nor_status(project, command, status, output, fault):
    done = run_broken(fault, 2, *command.split(), cwd=project.root, env=project.environ)
    assert (done.returncode, done.stdout.partition("\n")[0]) == (status, output)


def test_a_closed_standard_input_is_an_empty_file():
    command = ["sh", "-c", 'exec "$@" <&-', "sh", *DRAWBAR, "render", "-"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
