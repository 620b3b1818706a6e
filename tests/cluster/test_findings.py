"""Each way of being stuck, as a real API server, scheduler and kubelet produce it.

All the jobs are submitted at once, each in a namespace of its own, so that their waits overlap.
"""

import re
from functools import partial

import pytest

from tests.cluster.stuck_jobs import CLUSTER_WIDE, MISSING_IMAGE, TROUBLES, limits, named
from tests.cluster.troubles import FOREVER, event_counts, evict, on, pod_path, report, settled, why
from tests.support.apiserver import RequestFailed
from tests.support.cluster.cluster import GPU
from tests.support.cluster.fitting import shell_pod
from tests.support.cluster.images import PYTHON_IMAGE
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def jobs(drawbar_cluster, submit):
    cluster = drawbar_cluster
    assert cluster.python_image == PYTHON_IMAGE

    def prepare(trouble, namespace):
        for plural, body in trouble.objects.items():
            cluster.create(f"/api/v1/namespaces/{namespace}/{plural}", body)
        if "trouble" in trouble.labels:
            eventually(partial(refuses_pods, cluster, namespace))
        return trouble.manifest

    for path, body in CLUSTER_WIDE.items():
        cluster.create(path, named("troubles", **body))
    try:
        jobs = {name: submit(partial(prepare, t), t.labels) for name, t in TROUBLES.items()}
        jobs["terminating"].wait_for("Running")
        cluster.delete(pod_path(jobs["terminating"], "master-0"))
        yield jobs
        cluster.delete(jobs["terminating"].path)
        release(jobs["terminating"])
    finally:
        for path in CLUSTER_WIDE:
            cluster.delete(f"{path}/troubles")


def refuses_pods(cluster, namespace):
    try:
        cluster.create(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", shell_pod("probe", ""))
    except RequestFailed:
        return True
    return False


def release(job):
    for pod in job.pods():
        job.cluster.patch(pod_path(job, pod), {"metadata": {"finalizers": None}})


def create(job, plural, body):
    job.cluster.create(f"/api/v1/namespaces/{job.namespace}/{plural}", body)


@pytest.mark.parametrize("name", [name for name in TROUBLES if TROUBLES[name].reasons])
def test_the_job_says_what_is_wrong_once(jobs, name):
    job, trouble = jobs[name], TROUBLES[name]
    status = settled(job, trouble.reasons, reason=trouble.reasons.split()[0])
    cause = status["findings"][0]
    assert status["conditions"][-1]["type"] == trouble.state
    assert cause["message"].count(trouble.words) == 1, cause
    assert "drawbar-gate" not in cause["message"]
    event = "PyTorchJobSuspended" if trouble.state == "Suspended" else cause["reason"]
    assert job.until(lambda: event_counts(job)[event]) == 1


def test_kubectl_get_shows_the_reason(jobs):
    settled(jobs["pull"], "ImagePullFailed WaitingAtGate")
    table = jobs["pull"].kubectl("get", "pytorchjobs").stdout
    assert table.splitlines()[1].split()[:5] == ["job", "Created", "0/3", "0", "ImagePullFailed"]


def test_why_puts_the_cause_before_the_pods_that_wait(jobs):
    job = jobs["pull"]
    job.until(lambda: job.findings()["WaitingAtGate"]["count"] == 2)
    done = why(job)
    assert done.returncode == 0
    assert re.fullmatch(
        r"PyTorchJob job has not started, 0/3 ready: ImagePullFailed\n\n"
        rf"Cause: +Cannot pull the image {MISSING_IMAGE}: .*Pods: +job-master-0\n"
        r"Since: .* ago\)\nRemedy: .*Also: +Waiting for job-master-0 to start.*"
        r"job-master-0 +(ErrImagePull|ImagePullBackOff) +node. +(Failed|Pulling): .*"
        r"job-worker-1 +Waiting +node.\n(\nTime: .*)?",
        done.stdout,
        re.DOTALL,
    ), done.stdout


def test_why_shows_what_a_stuck_init_container_printed(jobs):
    job = jobs["init-stuck"]
    settled(job, "InitContainerRunning")
    told = report(job)
    assert told["lastLines"] == ["waiting for the data set"]
    assert f"`kubectl -n {job.namespace} logs job-master-0 -c fetch`" in told["remedy"]


def test_why_has_little_to_say_of_a_healthy_job(jobs):
    settled(jobs["healthy"], "", ready="2/2")
    told, _, _time_spent = why(jobs["healthy"]).stdout.partition("\n\nTime: ")
    verdict, _, head, *rows = told.splitlines()
    assert verdict == "PyTorchJob job is Running, 2/2 ready"
    assert head.split() == ["REPLICA", "STATE", "NODE", "QUIET", "LAST", "OUTPUT"]
    assert [row.split()[-1] for row in rows] == ["training", "training"]


def test_a_finding_clears_with_its_cause(jobs):
    job = jobs["fixed"]
    settled(job, "ConfigMissing WaitingAtGate")
    create(job, "secrets", named("hub", stringData={"token": "t"}))
    assert "reason" not in settled(job, "", ready="2/2")


def test_a_refused_pod_is_tried_again(jobs):
    job = jobs["account-arrives"]
    settled(job, "ServiceAccountMissing")
    create(job, "serviceaccounts", named("trainer"))
    settled(job, "", ready="2/2", restarts=0)


@pytest.mark.parametrize(
    ("name", "reason", "words"),
    [
        ("crash-loop", "ReplicaFailed", "job-master-0 exited with code 1: KeyError: label"),
        ("group-crash-loop", "ReplicaFailed", "job-worker-0 exited with code 1: KeyError: label"),
        ("init-loop", "InitContainerFailed", "exited with code 3: no such bucket"),
    ],
)
def test_a_crash_loop_names_its_cause(jobs, name, reason, words):
    job = jobs[name]
    job.wait_for_finding("CrashLoop", "retries, and no backoffLimit is set")
    job.until(lambda: list(job.findings())[:2] == [reason, "CrashLoop"])
    assert words in job.findings()[reason]["message"]
    assert job.until(lambda: event_counts(job)["CrashLoop"]) == 1


def test_an_eviction_under_never_fails_the_job_and_is_named(jobs):
    job = jobs["evicted"]
    job.wait_for("Running")
    evict(job, "worker-0")
    job.wait_for("Failed")
    job.until(lambda: "worker-0" not in job.pods())
    done = why(job)
    assert done.returncode == 1
    assert re.search(r"Cause: +job-worker-0 was evicted \(node node.\)\.\n", done.stdout)
    assert re.search(r"job-worker-0 +NoPod", done.stdout)


def test_a_preempted_job_waits_for_room_and_uses_no_retry(jobs):
    job = jobs["preempted"]
    job.wait_for("Running")
    urgent = shell_pod("urgent", FOREVER, priorityClassName="troubles", **on("node2"))
    urgent["spec"]["containers"][0] |= limits(**{GPU: 4})
    create(job, "pods", urgent)
    settled(job, "Unschedulable Preempted", disruptions=1)
    job.kubectl("delete", "pod", "urgent", "--wait=false")
    assert "retries" not in settled(job, "", ready="1/1", restarts=1)


def test_a_pod_that_stays_terminating_names_its_finalizer(jobs):
    job = jobs["terminating"]
    status = settled(job, "StuckTerminating PodDeleted")
    assert "example.com/backup" in status["findings"][0]["message"]
    assert report(job)["replicas"][0]["state"] == "Terminating"
    release(job)
    settled(job, "", ready="1/1", disruptions=1)
