"""Progress from a real pod to `kubectl get`, `list`, `why` and a TrainJob's `trainerStatus`."""

import re
from pathlib import Path

import pytest

from tests.support.cluster.fitting import fit
from tests.support.commands import Started
from tests.support.trainjob import part, runtime, trainjob

pytestmark = pytest.mark.cluster

DOCS = (Path(__file__).parents[2] / "docs/progress.md").read_text()
PROGRAM = f"""{re.search(r"```python(.*?)report.current_step", DOCS, re.DOTALL)[1]}
import itertools, time
for step in itertools.count(4200):
    if os.path.exists("/tmp/released"):
        break
    report(current_step=step, total_steps=100_000, loss=0.5)
    time.sleep(0.1)
report(current_step=step, total_steps=100_000, loss=float("nan"))
"""


def test_a_report_shows_everywhere_and_the_last_one_is_kept(drawbar_cluster, submit, tmp_path):
    def manifest(namespace):
        shared = runtime(part(command=["python", "-c", PROGRAM]))
        drawbar_cluster.apply(namespace, fit(drawbar_cluster, namespace, shared))
        return trainjob(1, settings={"monitor": "true"})

    def drawbar(*words):
        with Started(tmp_path, job.cluster.kubeconfig, *words, "-n", job.namespace) as command:
            command.finish(0)
            return command.stdout

    job = submit(manifest)
    assert job.until(lambda: job.status()["trainerStatus"]["estimatedRemainingSeconds"]) >= 9000
    told = job.status()["trainerStatus"]
    assert told["progressPercentage"] >= 4 and {"name": "loss", "value": "0.5"} in told["metrics"]
    assert re.search(r"\d%, \w+ left, loss 0.5", job.kubectl("get", job.resource).stdout)
    assert re.search(r"PROGRESS +LEFT +LOSS.*\n.* \d% +\w+ +0.5", drawbar("list"))
    assert re.search(r"left, loss 0.5 \(step \d+ of 100000\)", drawbar("why", "job"))
    job.release(next(iter(job.pods())))
    job.until(lambda: job.status()["state"] == "Complete")
    status = job.status()
    assert (status["reason"], status["progress"]["summary"]) == ("LossIsNaN", "100%, loss nan")
