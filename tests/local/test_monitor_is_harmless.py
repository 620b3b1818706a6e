"""Every framework's example learns the same with the monitor as without it."""

import re
import shutil

import pytest
import yaml

from tests.local.project import EXAMPLES
from tests.support.environments import environment

pytestmark = [pytest.mark.frameworks, pytest.mark.long]

RESULT = re.compile(r"\| (rank \d+ (?:weights \w+|step \d+ loss [\d.]+))")
# As the user's own sitecustomize, which must still run: a watched process leaves a file.
WITNESS = """
import os
if "DRAWBAR_MONITOR_SOCKET" in os.environ:
    open({!r}, "w").close()
"""


@pytest.mark.parametrize(
    ("framework", "example"),
    [
        ("torch", "pytorch/job.yaml"),
        ("torch", "pytorch/torchrun.yaml"),
        ("torch", "pytorch/elastic.yaml"),
        ("torch", "trainjob/torch.yaml"),
        ("mxnet", "mxnet/job.yaml"),
        ("tensorflow", "tensorflow/job.yaml"),
        ("xgboost", "xgboost/job.yaml"),
        ("xgboost", "xgboost/lightgbm.yaml"),
        ("xgboost", "trainjob/xgboost.yaml"),
        ("jax", "jax/job.yaml"),
        ("jax", "trainjob/jax.yaml"),
        ("paddle", "paddle/job.yaml"),
    ],
)
def test_an_example_gives_the_same_losses_and_weights(project, framework, example):
    path, witness = EXAMPLES / example, project.root / "watched"
    for program in path.parent.glob("*.py"):
        (project.root / program.name).write_bytes(program.read_bytes())
    (project.root / "site").mkdir()
    (project.root / "site/sitecustomize.py").write_text(WITNESS.format(str(witness)))
    options = {"environ": {"PYTHONPATH": str(project.root / "site")}}
    results = {}
    for monitor in ("false", "true"):
        job = yaml.safe_load(path.read_text())
        job["metadata"].setdefault("annotations", {})["drawbar/monitor"] = monitor
        done = project.run(job, "--python", environment(framework), **options)
        assert witness.exists() == (monitor == "true")
        shutil.rmtree(project.root / ".drawbar", ignore_errors=True)  # a claim's checkpoints
        results[monitor] = sorted(RESULT.findall(done.stdout))
    assert sum("weights" in line for line in results["false"]) >= 2
    assert results["true"] == results["false"]
