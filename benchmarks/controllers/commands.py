"""How long the command line takes, with its bytecode compiled, as an install has it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.controllers.rows import Row
from benchmarks.controllers.settings import Settings
from benchmarks.controllers.turn import Unfinished
from benchmarks.controllers.workloads import pytorch_job

_REPEATS = 3  # in each round


def commands(settings: Settings) -> list[Row]:
    rows = {
        ("--help",): Row("`drawbar --help`", "s", limit=0.2),
        ("check", "job.yaml"): Row("`drawbar check` on one file", "s", limit=0.5),
        ("run", "job.yaml"): Row("`drawbar run` of four trivial processes", "s", limit=0.6),
    }
    job = pytorch_job("trivial", 4)
    for role in job["spec"]["pytorchReplicaSpecs"].values():
        pod = role["template"]["spec"]
        pod.pop("nodeName", None)
        pod["containers"][0]["command"] = ["true"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.yaml").write_text(json.dumps(job, indent=2))
        for name in settings.turns("cli"):
            for arguments, row in rows.items():
                if not row.samples:
                    _time(arguments, folder)  # compiles what it imports
                for _ in range(settings.count(_REPEATS)):
                    row.add(name, _time(arguments, folder))
    return list(rows.values())


def _time(arguments: tuple[str, ...], folder: str) -> float:
    command = [Path(sys.executable).with_name("drawbar"), *arguments]
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    began = time.monotonic()
    done = subprocess.run(
        command, cwd=folder, env=env, input="", capture_output=True, text=True, timeout=120
    )
    if done.returncode:
        raise Unfinished(f"drawbar {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return time.monotonic() - began
