"""TensorFlow and elastic PyTorch train for real, across both nodes."""

import re
from pathlib import Path

import pytest
import yaml

from tests.support.cluster.fitting import fit
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_role
from tests.support.environments import environment
from tests.support.jobs import manifest

pytestmark = pytest.mark.cluster

EXAMPLES = Path(__file__).parents[2] / "examples"
BUSY = {
    "type": "Resource",
    "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}},
}


@pytest.fixture(scope="module", autouse=True)
def autoscaled(submit):
    """Submitted first, because the autoscaler lets 15 s pass before it acts."""
    spec = {"elasticPolicy": {"minReplicas": 2, "maxReplicas": 3, "metrics": [BUSY]}}
    return submit(manifest("PyTorchJob", Worker=shell_role(UNTIL_RELEASED), spec=spec))


def losses(log):
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", log)]


def latest_round(job, pod):
    """The size of the group that the pod last joined, and the steps it has logged since."""
    log = job.logs(pod)
    assert "joined a group of " in log, log
    latest = log.rpartition("joined a group of ")[2]
    return int(latest.split()[0]), [int(step) for step in re.findall(r"step (\d+) loss", latest)]


def train_together(job, workers):
    """Return the latest step, once this many Workers have trained as one group."""

    def step():
        rounds = [latest_round(job, f"worker-{number}") for number in range(workers)]
        assert all(size == workers and steps for size, steps in rounds), rounds
        return rounds[0][1][-1]

    return job.until(step)


@pytest.mark.frameworks
@pytest.mark.long
def test_tensorflow_trains_through_a_parameter_server(drawbar_cluster, submit):
    example = yaml.safe_load((EXAMPLES / "tensorflow/parameter-server.yaml").read_text())
    example["spec"]["runPolicy"]["cleanPodPolicy"] = "None"  # for the Workers' logs
    options = {"environment": environment("tensorflow"), "folder": EXAMPLES / "tensorflow"}
    job = submit(lambda name: fit(drawbar_cluster, name, example, spread=True, **options))

    assert job.wait_for("Succeeded")["restarts"] == 0
    log = job.logs("chief-0")
    assert "the weights live on /job:ps/" in log
    assert losses(log)[-1] < losses(log)[0] / 2
    assert sum(job.logs(pod).count("ran a step") for pod in ("worker-0", "worker-1")) == 40
    assert {pod["spec"]["nodeName"] for pod in job.pods().values()} == {"node1", "node2"}
    job.delete()


@pytest.mark.frameworks
@pytest.mark.long
def test_elastic_pytorch_grows_shrinks_and_takes_a_killed_agent_back(
    drawbar_cluster, submit, tmp_path
):
    example = yaml.safe_load((EXAMPLES / "pytorch/elastic.yaml").read_text())
    example["spec"]["runPolicy"] = {"backoffLimit": 0}
    example["spec"]["elasticPolicy"]["rdzvConf"][0]["value"] = "2"
    pod = example["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]
    del pod["volumes"], pod["containers"][0]["volumeMounts"]
    # Each round reads its flags anew, so that the last can be told to come to an end.
    script = "exec python train.py --checkpoint /shared `cat /shared/flags`"
    pod["containers"][0]["command"] = ["torchrun", "--no-python", "sh", "-c", script]
    (tmp_path / "flags").write_text("--steps 100000 --step-seconds 0.2")
    options = {"environment": environment("torch"), "folder": EXAMPLES / "pytorch"}
    options |= {"writable": {"/shared": tmp_path}, "spread": True}
    job = submit(lambda name: fit(drawbar_cluster, name, example, **options))

    steps = [train_together(job, 2)]
    for workers in (3, 2):
        job.kubectl("scale", job.resource, f"--replicas={workers}")
        steps.append(train_together(job, workers))
    assert steps == sorted(set(steps))
    assert job.wait_for("Running")["restarts"] == 0

    (tmp_path / "flags").write_text(f"--steps {steps[-1] + 200}")
    limit = '{"spec": {"runPolicy": {"backoffLimit": 1}}}'
    job.kubectl("patch", job.resource, "--type=merge", "-p", limit)
    drawbar_cluster.signal(job.namespace, "elastic-worker-1")

    status = job.wait_for("Succeeded")
    assert (status["attempt"], status["retries"]) == (0, 1)
    assert [job.container(pod)["restartCount"] for pod in sorted(job.pods())] == [0, 1]
    logs = [job.logs(pod) for pod in ("worker-0", "worker-1")]
    assert len({re.search(r"weights (\w+)", log)[1] for log in logs}) == 1
    assert losses(logs[0])[-1] < losses(logs[0])[0] / 2


def test_the_autoscaler_resizes_the_job_through_scale(autoscaled):
    """Even with no metrics to read, it brings a job up to its minimum."""
    job = autoscaled
    job.until(lambda: job.status()["ready"] == "2/2")

    scale = job.cluster.get(f"{job.path}/scale")
    assert (scale["spec"]["replicas"], scale["status"]["replicas"]) == (2, 2)
    selected = job.kubectl("get", "pods", "-o", "name", "-l", scale["status"]["selector"])
    assert selected.stdout.split() == ["pod/job-worker-0", "pod/job-worker-1"]

    job.release("worker-0")
    job.release("worker-1")
    job.wait_for("Succeeded")
    job.until(lambda: not job.kubectl("get", "hpa", "-o", "name").stdout)
