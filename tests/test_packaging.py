"""Drawbar as people install it: each way must run a job far from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.local.project import job, said
from tests.support.tools import unavailable

pytestmark = [pytest.mark.slow, pytest.mark.long]  # the cluster tests install it in an image
ROOT = Path(__file__).parents[1]


def call(*command, cwd):
    unset = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")
    environ = {name: value for name, value in os.environ.items() if name not in unset}
    result = subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One new environment for both tests, so that the dependencies are fetched once."""
    folder = tmp_path_factory.mktemp("installed")
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    return folder


def install_and_run(folder, requirement):
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    if (folder / "env/bin/drawbar").exists():
        call(*pip, "uninstall", "--yes", "drawbar", cwd=folder)
    call(*pip, "install", "--no-compile", requirement, cwd=folder)
    command = ["python", "-c", "import drawbar; print(drawbar.__file__)"]
    (folder / "job.json").write_text(json.dumps(job(command, command)))
    output = call(folder / "env/bin/drawbar", "run", "job.json", cwd=folder)
    (used,) = said(output, "worker-0")
    assert Path(used).resolve().is_relative_to((folder / "env").resolve())
    assert "Succeeded" in output.splitlines()[-1]


def test_a_built_wheel_runs_a_job(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    (wheel,) = folder.glob("drawbar-*-py3-none-any.whl")
    install_and_run(folder, wheel)


def test_an_install_from_git_runs_a_job(folder):
    if not (ROOT / ".git").exists():
        unavailable("this is not a Git checkout")
    install_and_run(folder, f"git+{ROOT.as_uri()}")
