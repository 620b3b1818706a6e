"""What real pods printed can still be read once they are gone."""

import subprocess

import pytest

from drawbar.model.kept_logs import MAX_TAIL_BYTES
from tests.cluster.troubles import pytorch
from tests.support.cluster.fitting import fit
from tests.support.cluster.submitted import UNTIL_RELEASED, shell_job, shell_role
from tests.support.environments import environment
from tests.support.jobs import role
from tests.support.operator import DRAWBAR

pytestmark = pytest.mark.cluster

PROGRAM = """
import os, time
print("attempt", os.environ["DRAWBAR_ATTEMPT"], "begins", flush=True)
if os.environ["DRAWBAR_ATTEMPT"] == "0" and os.environ["LOCAL_RANK"] == "1":
    time.sleep(1)
    {"text": 1}["labels"]
time.sleep(300)
"""

# The run fails when released, after a line of 3 MB, an escape sequence and bytes that are no UTF-8.
HOSTILE = (
    "head -c 3000000 /dev/zero | tr '\\0' x; echo; printf '\\033]0;t\\007\\033[2Jraw \\377\\n'; "
    f"echo; {UNTIL_RELEASED}; echo OSError: the last words; exit 137"
)
LEADING = "echo leading $DRAWBAR_ATTEMPT; exec sleep 300"


def drawbar(job, *args):
    where = ["-n", job.namespace, f"--kubeconfig={job.cluster.kubeconfig}"]
    done = subprocess.run([*DRAWBAR, *args, job.name, *where], capture_output=True, text=True)
    return done.stdout + done.stderr


def wait_for_tails(job, count):
    def stored():
        path = f"/api/v1/namespaces/{job.namespace}/configmaps?labelSelector=drawbar/kept-logs"
        return job.cluster.get(path)["items"][0]["binaryData"]

    job.until(lambda: len(stored()) == count)


def fail_worker(job):
    job.until(lambda: "leading" in job.logs("master-0"))
    job.release("worker-0")


@pytest.fixture(scope="module")
def jobs(submit):
    def job(restart, **policy):
        roles = shell_role(LEADING, 1, restart), shell_role(HOSTILE, 1, restart)
        return submit(shell_job(*roles, policy=policy))

    return {"restarted": job("ExitCode"), "cleaned": job("Never", cleanPodPolicy="All")}


def test_hostile_logs_outlast_a_restart_and_a_suspension(jobs):
    job = jobs["restarted"]
    fail_worker(job)
    wait_for_tails(job, 2)
    shown = drawbar(job, "logs", "--previous")
    for text in ("master-0 | leading 0", "worker-0 | raw \\xff", "xx ... xx", "the last words"):
        assert text in shown
    assert "\x1b" not in shown and len(shown) < MAX_TAIL_BYTES

    job.until(lambda: "leading 1" in job.logs("master-0"))
    job.kubectl("patch", job.resource, "--type=merge", '-p={"spec":{"runPolicy":{"suspend":true}}}')
    job.until(lambda: not job.pods())
    wait_for_tails(job, 3)
    assert "master-0 | leading 1" in drawbar(job, "logs")
    told = drawbar(job, "why")
    assert "KEPT LOG OF" in told and "\x1b" not in told and len(told) < 8000


def test_logs_outlast_the_clean_up_of_a_failed_job_but_not_the_job(jobs):
    job = jobs["cleaned"]
    fail_worker(job)
    job.until(lambda: not job.pods())
    wait_for_tails(job, 2)
    shown = drawbar(job, "logs")
    assert "master-0 | leading 0" in shown and "worker-0 | OSError: the last words" in shown
    job.delete()
    job.until(lambda: "-logs-" not in job.kubectl("get", "configmaps").stdout)


@pytest.mark.frameworks
def test_the_exception_that_torchrun_hides_outlasts_the_restart(drawbar_cluster, submit):
    script = 'printf %s "$PROGRAM" > /tmp/fit.py; exec torchrun --standalone --nnodes=1 '
    trainer = role(
        1,
        "OnFailure",
        command=["sh", "-c", script + "--nproc-per-node=2 /tmp/fit.py"],
        env=[{"name": "PROGRAM", "value": PROGRAM}],
    )
    lead = role(1, "OnFailure", command=["sh", "-c", "echo leading; exec sleep 300"])
    manifest, torch = pytorch(lead, trainer), environment("torch")
    job = submit(lambda namespace: fit(drawbar_cluster, namespace, manifest, environment=torch))
    job.until(lambda: job.pods()["worker-0"]["metadata"]["labels"]["drawbar/attempt"] == "1")

    [failure] = job.status()["failures"]
    assert "KeyError: 'labels'" in failure["output"]
    wait_for_tails(job, 2)
    shown = drawbar(job, "logs", "--previous")
    for text in ("master-0 | leading", "attempt 0 begins", "KeyError", "ChildFailedError"):
        assert text in shown
