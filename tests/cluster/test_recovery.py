"""Real training, disturbed: it resumes and ends as if nothing had happened, or says what did."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from drawbar.findings.catalogue import Reason
from drawbar.findings.logs import read_cause
from tests.cluster.troubles import evict, pytorch, report, why
from tests.support.cluster.fitting import fit
from tests.support.environments import environment
from tests.support.jobs import role

pytestmark = [pytest.mark.cluster, pytest.mark.frameworks, pytest.mark.long]

EXAMPLES = Path(__file__).parents[2] / "examples"
STEPS = 150
# The first attempt is slow, so that it is caught half-way. It still prints every 3 s.
TRAIN = (
    'if [ "$DRAWBAR_ATTEMPT" = 0 ]; then pause={pause}; else pause=0; fi; exec python train.py '
    f"--steps {STEPS} --step-seconds $pause --checkpoint /checkpoints"
)
# Three errors for the price of one import: rank 1 catches two and leaves, which rank 0 dies of.
GLOO_ERRORS = """
import datetime, os, time, traceback, torch, torch.distributed as dist
dist.init_process_group("gloo")
impatient = dist.new_group(timeout=datetime.timedelta(seconds=5))
if dist.get_rank() == 1:
    for fault in (lambda: dist.barrier(impatient), lambda: torch.zeros(80 << 18).share_memory_()):
        try:
            fault()
        except RuntimeError:
            print(traceback.format_exc(), "=====", flush=True)
dist.barrier()
if dist.get_rank() == 1:
    os._exit(0)
dist.all_reduce(torch.ones(1))
"""
MXNET_RAISES = """
import mxnet as mx
store = mx.kv.create("dist_sync")
store.init(0, mx.nd.ones(2))
print("rank", store.rank, "connected", flush=True)
if store.rank == 1:
    raise ValueError("the shard has no labels")
store.push(0, mx.nd.ones(2))
store.pull(0, out=(total := mx.nd.zeros(2)))
total.wait_to_read()
"""


def freeze(job):
    job.kubectl("exec", "job-worker-0", "--", "sh", "-c", "kill -STOP $(pidof python)")


DISTURBANCES = {
    "killed": lambda job: job.cluster.signal(job.namespace, "job-worker-0"),
    "evicted": lambda job: evict(job, "worker-0"),
    "frozen": freeze,
}


@pytest.fixture(scope="module")
def jobs(drawbar_cluster, submit, tmp_path_factory):
    def fitted(manifest, framework="torch", **more):
        options = {"environment": environment(framework), "spread": True, **more}
        return submit(lambda namespace: fit(drawbar_cluster, namespace, manifest, **options))

    def training(pause, **more):
        command = ["sh", "-c", TRAIN.format(pause=pause)]
        roles = [role(1, "OnFailure", command=command) for _ in range(2)]
        writable = {"/checkpoints": tmp_path_factory.mktemp("checkpoints")}
        return fitted(pytorch(*roles, **more), folder=EXAMPLES / "pytorch", writable=writable)

    def disturb(name):
        job = jobs[name]
        job.until(lambda: "step 1 " in job.logs("master-0"))
        DISTURBANCES[name](job)
        if name == "frozen":  # imports are silent, and slow on a busy machine, so not during them
            stall_timeout(job, "10s")
            job.until(lambda: job.status()["attempt"])
            stall_timeout(job, "none")

    mxnet = yaml.safe_load((EXAMPLES / "mxnet/job.yaml").read_text())
    mxnet["metadata"]["annotations"] = {"drawbar/monitor": "false"}  # so the log must tell
    for spec in mxnet["spec"]["mxReplicaSpecs"].values():
        spec["template"]["spec"]["containers"][0]["command"] = ["python", "-c", MXNET_RAISES]
    environment("torch"), environment("mxnet")  # built before any clock starts

    jobs = {
        "killed": training(0.3, policy={"backoffLimit": 1}),
        "evicted": training(0.3, policy={"backoffLimit": 0}),
        "frozen": training(0.3),
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(disturb, DISTURBANCES))
    gloo = [role(1, "Never", command=["python", "-c", GLOO_ERRORS]) for _ in range(2)]
    return jobs | {
        "undisturbed": training(0),
        "gloo": fitted(pytorch(*gloo)),
        "mxnet": fitted(mxnet, "mxnet"),
    }


def stall_timeout(job, value):
    job.cluster.patch(job.path, {"metadata": {"annotations": {"drawbar/stall-timeout": value}}})


def weights(job):
    job.wait_for("Succeeded")
    (digest,) = {re.search(r"weights (\w+)", job.logs(pod))[1] for pod in job.pods()}
    return digest


@pytest.mark.parametrize(
    ("name", "reason", "pod", "counted_as"),
    [
        ("killed", "ReplicaFailed", "job-worker-0", "retries"),
        ("evicted", "Evicted", "job-worker-0", "disruptions"),
        ("frozen", "Stalled", None, "retries"),
    ],
)
def test_training_resumes_and_ends_with_the_same_weights(jobs, name, reason, pod, counted_as):
    job = jobs[name]
    assert weights(job) == weights(jobs["undisturbed"])
    assert 0 < int(re.search(r"resumed after step (\d+)", job.logs("worker-0"))[1]) < STEPS
    status = job.status()
    assert (status["restarts"], status[counted_as]) == (1, 1)
    assert [(failure["reason"], failure.get("pod")) for failure in status["failures"]] == [
        (reason, pod)
    ]


def test_pytorchs_own_last_words_are_known(jobs):
    job = jobs["gloo"]
    job.wait_for("Failed")
    assert read_cause(job.logs("master-0")).reason is Reason.PeerLost
    timed_out, no_memory, _ = job.logs("worker-0").split("=====")
    assert read_cause(timed_out).reason is Reason.PeerTimeout, timed_out
    assert read_cause(no_memory).reason is Reason.SharedMemoryFull, no_memory


def test_why_names_the_mxnet_worker_that_raised_and_never_exited(jobs):
    job = jobs["mxnet"]
    assert "findings" not in job.wait_for("Running")
    workers = ("worker-0", "worker-1")
    (pod,) = job.until(lambda: [pod for pod in workers if "ValueError" in job.logs(pod)])
    told = job.until(lambda: len((told := report(job))["unread"]) == 1 and told)
    assert told["unread"][0].startswith("The job has no monitor")
    assert told["culprit"] == f"{job.name}-{pod}", job.logs(pod)
    assert told["cause"].endswith("did not exit: ValueError: the shard has no labels")
    assert {row["state"] for row in told["replicas"]} == {"Running"}
    assert why(job).stdout.splitlines()[0].endswith("Running, 4/4 ready: TracebackWithoutExit")
