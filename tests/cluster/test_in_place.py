"""Restarts in place on real pods: what is kept, what is replaced, and what is said."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import yaml

from drawbar.install.choices import NAME, OWN_NAMESPACE
from drawbar.lifecycle.policies.in_place import AT_ONCE_SECONDS
from tests.cluster.troubles import evict, pytorch
from tests.support.cluster.fitting import RESTRICTED, fit
from tests.support.commands import Started
from tests.support.environments import environment
from tests.support.jobs import role

pytestmark = pytest.mark.cluster

EXAMPLES = Path(__file__).parents[2] / "examples"
IN_PLACE = {"restart": "in-place", "monitor": "true"}
# The ranks meet, and then wait for a file that says what to do. A peer's death goes unnoticed.
RANK = """
import os, pathlib, signal, socket, sys, time
attempt, folder = os.environ["DRAWBAR_ATTEMPT"], pathlib.Path("/scratch")
def wait_for(*names):
    while not (found := [name for name in names if (folder / name).exists()]):
        time.sleep(0.1)
    (folder / found[0]).unlink()
    return found[0]
def save(*_):
    print("saving", flush=True)
    wait_for("saved")
    sys.exit(0)
if "saves" in sys.argv:
    signal.signal(signal.SIGTERM, save)
(folder / f"ran-{attempt}").touch()
lead = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    socket.create_server(("", lead[1])).accept()[0].close()
while os.environ["RANK"] != "0":
    with socket.socket() as link:
        link.settimeout(1)
        if not link.connect_ex(lead):
            break
    time.sleep(0.1)
print(f"met in attempt {attempt}, after", *sorted(p.name for p in folder.glob("ran-*")), flush=True)
if wait_for("fail", "end") == "fail":
    raise KeyError(f"label {attempt}")
"""


@pytest.fixture(scope="module")
def ranks(drawbar_cluster, submit):
    def start(*arguments, settings=IN_PLACE, **more):
        pod = {"volumes": [{"name": "s", "emptyDir": {}}], "terminationGracePeriodSeconds": 600}
        own = {"pod": pod, "volumeMounts": [{"name": "s", "mountPath": "/scratch"}]}
        command = ["python", "-c", RANK, *arguments]
        roles = [role(1, "OnFailure", command=command, **own) for _ in range(2)]
        job = pytorch(*roles, settings=settings, **more)
        fitted = partial(fit, drawbar_cluster, manifest=job, spread=True, restricted=True)
        return submit(fitted, RESTRICTED)

    return start


def tell(job, pod, word):
    job.kubectl(
        "exec", f"job-{pod}", "-c", "pytorch", "--", "touch", f"/scratch/{word}", check=False
    )


def met(job, attempt):
    """The pods' UIDs, once both ranks of this attempt have met."""
    for pod in ("master-0", "worker-0"):
        job.until(lambda pod=pod: f"met in attempt {attempt}" in job.logs(pod))
    return uids(job)


def uids(job):
    return {name: pod["metadata"]["uid"] for name, pod in job.pods().items()}


def succeeded(job):
    for pod in ("worker-0", "master-0"):
        tell(job, pod, "end")
    return job.wait_for("Succeeded")


def causes(status):
    return [(f["reason"], f.get("pod"), f.get("error")) for f in status["failures"]]


@pytest.fixture(scope="module")
def jobs(ranks):
    return {"in place": ranks(), "group": ranks(settings={**IN_PLACE, "restart": "group"})}


def test_a_failure_and_the_leads_eviction_keep_the_other_pods(jobs, tmp_path):
    job = jobs["in place"]
    first = met(job, 0)
    tell(job, "worker-0", "fail")
    assert met(job, 1) == first
    job.wait_for("Running")
    evict(job, "master-0")
    last = met(job, 2)
    assert last["worker-0"] == first["worker-0"] and last["master-0"] != first["master-0"]
    assert "met in attempt 2, after ran-0 ran-1 ran-2" in job.logs("worker-0")
    status = succeeded(job)
    assert (status["attempt"], status["retries"], status["disruptions"]) == (2, 1, 1)
    assert causes(status) == [
        ("ReplicaFailed", "job-worker-0", "KeyError: 'label 0'"),
        ("Evicted", "job-master-0", None),
    ]
    for attempt in ("0", "1", "2"):
        words = "logs", "job", "--attempt", attempt, "-n", job.namespace
        with Started(tmp_path, job.cluster.kubeconfig, *words) as logs:
            logs.finish(0)
            assert set(re.findall(r"met in attempt (\d)", logs.stdout)) == {attempt}


def test_a_group_restart_does_not_wait_for_a_survivor_with_no_handler(jobs):
    job = jobs["group"]
    first = met(job, 0)
    tell(job, "worker-0", "fail")
    assert not set(met(job, 1).values()) & set(first.values())  # the grace period is 10 minutes


def scale_operator(cluster, replicas):
    """At 0, its pods are killed with no chance to finish a pass."""
    pods = cluster.pods(OWN_NAMESPACE)
    if not replicas:
        for name in pods:
            cluster.signal(OWN_NAMESPACE, name)
    cluster.kubectl("-n", OWN_NAMESPACE, "scale", f"deployment/{NAME}", f"--replicas={replicas}")
    if not replicas:
        cluster.kubectl("-n", OWN_NAMESPACE, "delete", "pods", "--all", "--grace-period=1")
        cluster.kubectl("-n", OWN_NAMESPACE, "delete", "leases", "--all")


@pytest.mark.long
@pytest.mark.parametrize("is_long", [False, True])
def test_killing_the_operator_at_each_step_changes_no_ending(drawbar_cluster, ranks, is_long):
    """If it is away for long, the supervisors give up and the pods are lost, but no retry is."""
    one = {"policy": {"backoffLimit": 1}}
    unseen, stopping, starting = ranks(**one), ranks("saves", **one), ranks(**one)
    jobs = (unseen, stopping, starting)
    first = [met(job, 0) for job in jobs]
    tell(stopping, "worker-0", "fail")
    stopping.until(lambda: "saving" in stopping.logs("master-0"))
    drawbar_cluster.kubectl("cordon", "node1", "node2")
    try:
        evict(starting, "master-0")
        starting.until(lambda: starting.status()["attempt"] == 1)
        starting.until(lambda: starting.status()["memory"]["attemptTime"])
        scale_operator(drawbar_cluster, 0)
        tell(unseen, "worker-0", "fail")
        tell(stopping, "master-0", "saved")
        for job in jobs if is_long else ():
            job.wait_for_container("worker-0", state="terminated")
    finally:
        drawbar_cluster.kubectl("uncordon", "node1")
        scale_operator(drawbar_cluster, 2)
        drawbar_cluster.kubectl("-n", OWN_NAMESPACE, "rollout", "status", f"deployment/{NAME}")
        drawbar_cluster.kubectl("uncordon", "node2")
    for job, before in zip(jobs, first, strict=True):
        job.until(lambda job=job: job.status()["attempt"])
        is_kept = met(job, job.wait_for("Running")["attempt"])["worker-0"] == before["worker-0"]
        print(f"the worker's pod was {'kept' if is_kept else 'replaced'}")
        assert is_kept != ("RestartedInNewPods" in job.findings())
        assert not (is_long and is_kept)
        status = succeeded(job)
        cause = ("ReplicaFailed", "job-worker-0", "KeyError: 'label 0'")
        assert causes(status) == [("Evicted", "job-master-0", None) if job is starting else cause]
        assert status["restarts"] == 1


def disturb(job, container, victim, lead):
    """A kill, the lead's eviction and a hang, each in mid-training. Returns the kept pods."""

    def signal(name):
        script = f"kill -{name} $(cat /tmp/pid)"
        job.kubectl("exec", f"{job.name}-{victim}", "-c", container, "--", "sh", "-c", script)

    def training(attempt):
        job.until(
            lambda: re.search(r"step \d+ loss", job.logs(victim).split(f"began {attempt}")[1])
        )
        return job.wait_for("Running")

    training(0)
    first = uids(job)
    signal("KILL")
    training(1)
    evict(job, lead)
    training(2)
    time.sleep(AT_ONCE_SECONDS)  # or the hang would count as a restart that failed at once
    signal("STOP")
    job.until(lambda: job.status()["attempt"] == 3)
    job.until(lambda: "began 3" in job.logs(victim))
    return {name for name, uid in uids(job).items() if uid == first[name]}


def training_command(arguments):
    """Only the last attempt gets to the end. The ones before it are slow."""
    pause = 'if [ "$DRAWBAR_ATTEMPT" -lt 3 ]; then pause=$PAUSE; else pause=0; fi'
    began = 'echo $$$$ > /tmp/pid; echo "began $DRAWBAR_ATTEMPT"'
    return ["sh", "-c", f"{pause}; {began}; exec python train.py --step-seconds $pause {arguments}"]


@pytest.mark.long
@pytest.mark.frameworks
def test_pytorch_and_mxnet_survive_a_kill_an_eviction_and_a_hang(drawbar_cluster, submit, tmp_path):
    settings = {**IN_PLACE, "hang-timeout": "20s"}

    def fitted(manifest, framework, folder, **more):
        options = {"environment": environment(framework), "folder": EXAMPLES / folder, **more}
        return submit(partial(fit, drawbar_cluster, manifest=manifest, spread=True, **options))

    def torch_job(pause):
        command = training_command("--steps 800 --checkpoint /checkpoints")
        env = [{"name": "PAUSE", "value": pause}]
        roles = [role(1, "OnFailure", command=command, env=env) for _ in range(2)]
        (folder := tmp_path / pause).mkdir()
        job = pytorch(*roles, settings=settings, policy={"backoffLimit": 2})
        return fitted(job, "torch", "pytorch", writable={"/checkpoints": folder})

    mxnet = yaml.safe_load((EXAMPLES / "mxnet/job.yaml").read_text())
    mxnet["metadata"]["annotations"] = {f"drawbar/{key}": value for key, value in settings.items()}
    mxnet["spec"]["runPolicy"] = {"backoffLimit": 2, "cleanPodPolicy": "None"}
    for spec in mxnet["spec"]["mxReplicaSpecs"].values():
        spec["restartPolicy"] = "OnFailure"
        spec["template"]["spec"]["containers"][0] |= {
            "command": training_command("--steps 400"),
            "env": [{"name": "PAUSE", "value": "0.3"}],
        }
    torch, mxnet = torch_job("0.3"), fitted(mxnet, "mxnet", "mxnet")
    with ThreadPoolExecutor() as pool:
        torch_kept = pool.submit(disturb, torch, "pytorch", "worker-0", "master-0")
        mxnet_kept = pool.submit(disturb, mxnet, "mxnet", "worker-1", "scheduler-0")
    assert torch_kept.result() == {"worker-0"}
    assert mxnet_kept.result() == {"server-0", "worker-0", "worker-1"}

    def weights(job, *pods):
        job.wait_for("Succeeded")
        (digest,) = {
            job.until(lambda p=p: re.search(r"weights (\w+)", job.logs(p)))[1] for p in pods
        }
        return digest

    assert weights(torch, "master-0", "worker-0") == weights(torch_job("0"), "master-0", "worker-0")
    assert len(re.findall(r"resumed after step [1-9]", torch.logs("worker-0"))) == 3
    assert weights(mxnet, "worker-0", "worker-1")
    for job, victim in ((torch, "job-worker-0"), (mxnet, "dist-sync-worker-1")):
        status = job.status()
        assert (status["attempt"], status["retries"], status["disruptions"]) == (3, 2, 1)
        killed, evicted, hung = status["failures"]
        assert (killed["pod"], killed["exitCode"], evicted["reason"]) == (victim, 137, "Evicted")
        assert hung["pod"] == victim, hung
