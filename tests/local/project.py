"""A user's folder with a manifest in it, and `drawbar run` as a real process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


def container(script, name="pytorch", **fields):
    """A script runs under `sh -c`; a list is the command itself."""
    command = ["sh", "-c", script] if isinstance(script, str) else script
    return {"name": name, "image": "example:1", "command": command, **fields}


def role(trainer, replicas=1, restart="Never", others=(), **pod):
    trainer = trainer if isinstance(trainer, dict) else container(trainer)
    template = {"spec": {"containers": [trainer, *others], **pod}}
    return {"replicas": replicas, "restartPolicy": restart, "template": template}


def job(master=None, worker=None, annotations=None, **spec):
    roles = {
        name: given if isinstance(given, dict) and "template" in given else role(given)
        for name, given in (("Master", master), ("Worker", worker))
        if given
    }
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": "demo", "annotations": annotations or {}},
        "spec": {"pytorchReplicaSpecs": roles, **spec},
    }


def holder(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def said(output, replica):
    """The lines that one replica printed."""
    return re.findall(rf"^{re.escape(replica)} +\| (.*)$", output, re.MULTILINE)


class Project:
    def __init__(self, root):
        self.root = root
        self.temporary = root / "tmp"
        self.temporary.mkdir()
        unset = ("VIRTUAL_ENV", "CONDA_PREFIX", "OMP_NUM_THREADS", "NO_COLOR", "COLUMNS")
        self.environ = {k: v for k, v in os.environ.items() if k not in unset}
        self.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each run would compile Drawbar
        self.environ.update(TMPDIR=str(self.temporary), CUDA_VISIBLE_DEVICES="")
        self._started = []

    def write(self, *documents, name="job.yaml"):
        (self.root / name).write_text(yaml.safe_dump_all(documents))
        return name

    def start(self, manifest, *arguments, environ=None, **options):
        path = self.write(manifest) if isinstance(manifest, dict) else manifest
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        process = subprocess.Popen(
            [sys.executable, "-m", "drawbar", "run", path, *arguments],
            cwd=self.root,
            env={**self.environ, **(environ or {})},
            **{**pipes, **options},
        )
        self._started.append(process)
        return process

    def run(self, manifest, *arguments, status=0, **options):
        return self.finish(self.start(manifest, *arguments, **options), status)

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=200)
        assert process.returncode == status, f"{out}\n{err}"
        assert "Traceback" not in (err or "")
        if all(other.poll() is not None for other in self._started):
            assert self.processes() == []
            assert list(self.temporary.glob("drawbar-*")) == []
        return subprocess.CompletedProcess(process.args, status, out, err)

    def wait_for(self, *names):
        eventually(lambda: all((self.root / name).exists() for name in names), timeout=120)

    def processes(self):
        """Every process that has this folder in its arguments or its variables."""
        listing = subprocess.run(["ps", "axeww"], capture_output=True, errors="replace", check=True)
        return [line[:200] for line in listing.stdout.splitlines() if f"{self.root}/" in line]

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.kill()
                process.communicate()
