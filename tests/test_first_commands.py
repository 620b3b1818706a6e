"""What `make demo` and `make test` tell someone on an ordinary machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize("has_pytorch", [True, False])
def test_the_demo_uses_the_pytorch_that_is_there_or_warns_of_the_download(tmp_path, has_pytorch):
    program(tmp_path / "bin/python3", f"exit {int(not has_pytorch)}")
    program(tmp_path / ".venv/bin/pip", 'echo pip "$@"')
    for name in ("sh", "cat"):
        (tmp_path / "bin" / name).symlink_to(f"/bin/{name}")
    command = ["sh", ROOT / "scripts/find_pytorch.sh"]
    env = {"PATH": str(tmp_path / "bin")}
    done = subprocess.run(command, cwd=tmp_path, env=env, input="", capture_output=True, text=True)
    if has_pytorch:
        assert (done.stdout, done.stderr) == (f"{tmp_path}/bin/python3\n", "")
    else:
        assert done.stdout == ".venv/bin/python\n"
        assert done.stderr.index("several gigabytes") < done.stderr.index("pip install torch")


@pytest.mark.slow
def test_where_no_cluster_can_run_the_last_lines_say_what_was_not_tested():
    command = [sys.executable, "-m", "pytest", "-q", "tests/cluster/test_starting.py"]
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    without_apt = {**own, "PATH": "/nowhere"}
    done = subprocess.run(command, cwd=ROOT, env=without_apt, capture_output=True, text=True)
    last_lines = "\n".join(done.stdout.splitlines()[-5:])
    assert "not tested" in last_lines and "nothing ran in a real pod" in last_lines, done.stdout
