"""The workflow that publishes a release. It has not run, so this is all that checks it."""

import subprocess
from pathlib import Path

import pytest

from tests.support.tools import conda_env

ROOT = Path(__file__).parents[1]
WORKFLOW = ROOT / ".github/workflows/release.yaml"


@pytest.mark.slow
def test_actionlint_accepts_it():
    tools = conda_env("actionlint", ["actionlint", "shellcheck"]) / "bin"
    command = [tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", WORKFLOW]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_it_gives_the_chart_its_image():
    (edit,) = (line for line in WORKFLOW.read_text().splitlines() if "sed -i" in line)
    values = "deploy/helm/drawbar/values.yaml"
    command = edit.replace("sed -i", "sed").replace(values, str(ROOT / values))
    printed = subprocess.check_output(
        command, shell=True, env={"IMAGE": "r.example/d:1"}, text=True
    )
    assert "\nimage: r.example/d:1\n" in printed
