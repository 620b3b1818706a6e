"""Runs a scene of `sdk_notebook.py` under the real `kubeflow-training`, as PyPI has it."""

import json
import subprocess
from pathlib import Path

from tests.support.environments import environment

_NOTEBOOK = Path(__file__).with_name("sdk_notebook.py")


def with_sdk(scene, server, namespace, **arguments):
    python = environment("kubeflow-sdk") / "bin/python"
    command = [python, "-I", _NOTEBOOK, scene, server.kubeconfig, namespace, json.dumps(arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])
