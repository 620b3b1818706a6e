"""Drawbar as people install it: each way must run a job far from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.local.project import job, said
from tests.support.tools import unavailable

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def call(*command, cwd):
    unset = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")
    environ = {name: value for name, value in os.environ.items() if name not in unset}
    result = subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pip(folder, *arguments):
    python = folder / "env/bin/python"
    call(sys.executable, "-m", "pip", "--python", python, *arguments, cwd=folder)


def install_and_run(folder, requirement):
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    pip(folder, "install", "--no-compile", requirement)
    command = ["python", "-c", "import drawbar; print(drawbar.__file__)"]
    (folder / "job.json").write_text(json.dumps(job(command, command)))
    output = call(folder / "env/bin/drawbar", "run", "job.json", cwd=folder)
    (used,) = said(output, "worker-0")
    assert Path(used).resolve().is_relative_to((folder / "env").resolve())
    assert "Succeeded" in output.splitlines()[-1]


def test_a_built_wheel_runs_a_job(tmp_path):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("drawbar-*-py3-none-any.whl")
    install_and_run(tmp_path, wheel)


def test_an_install_from_git_runs_a_job(tmp_path):
    if not (ROOT / ".git").exists():
        unavailable("this is not a Git checkout")
    install_and_run(tmp_path, f"git+{ROOT.as_uri()}")
