"""What a job says of its wait in a Kueue queue. The conditions are as Kueue 0.19 writes them."""

import msgspec
import pytest

from drawbar.model.kueue import QUEUE_LABEL, Queueing, Workload
from drawbar.report.job import build_report
from tests.support.jobs import manifest, pytorch
from tests.support.world import EPOCH, World, written

LABELS = {QUEUE_LABEL: "vision"}
WORKERS = "couldn't assign flavors to pod set worker: "


def in_use(flavor, resource="nvidia.com/gpu"):
    return f"insufficient unused quota for {resource} in flavor {flavor}, 2 more needed"


def too_small(flavor):
    return (
        f"insufficient quota for nvidia.com/gpu in flavor {flavor}, previously considered podsets "
        "requests (4) + current podset request (8) > maximum capacity (10)"
    )


def pending(message, reason="Pending"):
    return {"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}


def evicted(reason, message):
    return {"type": "Evicted", "status": "True", "reason": reason, "message": message}


def queueing(*conditions, active=True, checks=()):
    status = {"conditions": conditions, "admissionChecks": checks}
    spec = {"queueName": "vision", "active": active}
    stored = {"metadata": {"name": "pytorchjob-job-1"}, "spec": spec, "status": status}
    return Queueing(is_installed=True, workload=msgspec.convert(stored, Workload))


def world(seen, job=None, *, suspend=True):
    job = job or pytorch(labels=LABELS)
    job["spec"]["runPolicy"]["suspend"] = suspend
    job["metadata"]["creationTimestamp"] = written(EPOCH)
    return World(job, queueing=seen).settle()


def cause(world):
    job = msgspec.structs.replace(world.job, status=world.status)
    return build_report(job, (), world.now).cause


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        (pending(WORKERS + in_use("a100")), "Queued"),
        (pending(WORKERS + too_small("a100")), "LargerThanQueue"),
        (pending(f"{WORKERS}{too_small('t4')}, {in_use('a100')}"), "Queued"),
        (pending(f"{WORKERS}{too_small('a100')}, {in_use('a100', 'cpu')}"), "LargerThanQueue"),
        (pending(f"{WORKERS}{in_use('t4')}; {WORKERS}{too_small('a100')}"), "LargerThanQueue"),
        (pending(WORKERS + "resource amd.com/gpu unavailable in ClusterQueue"), "LargerThanQueue"),
        (pending("words of a later release", "ExceedsMaxQuota"), "LargerThanQueue"),
        (pending("words of a later release", "SomethingNew"), "Queued"),
        (pending("LocalQueue vision doesn't exist", "Inadmissible"), "QueueUnavailable"),
        (pending("ClusterQueue all is inactive", "Suspended"), "QueueUnavailable"),
    ],
)
def test_the_cause_of_a_wait_is_kueues_own(condition, reason):
    waiting = world(queueing(condition))
    assert waiting.status.reason == reason and condition["message"] in cause(waiting)
    assert waiting.finding("Queued").message.startswith("The job waits in the queue vision.")


@pytest.mark.parametrize(
    ("reason", "words"),
    [("Preempted", "preempted it"), ("PodsReadyTimeout", "timed it out"), ("New", "it (New)")],
)
def test_an_eviction_is_told_once_beside_what_the_job_now_waits_for(reason, words):
    stopped = evicted(reason, "as it had to")
    assert cause(world(queueing(stopped, pending("as it had to")))).count("as it had to") == 1
    said = cause(world(queueing(stopped, pending(WORKERS + in_use("a100")))))
    assert words in said and "as it had to" in said and in_use("a100") in said


def test_a_deactivated_workload_is_named_until_it_is_active_again():
    stopped = evicted("DeactivatedDueToRequeuingLimitExceeded", "too many tries")
    waiting = world(queueing(stopped, pending("too many tries"), active=False))
    assert waiting.status.reason == "WorkloadDeactivated"
    assert "pytorchjob-job-1" in cause(waiting) and "too many tries" in cause(waiting)
    waiting.facts["queueing"] = queueing(stopped, pending("too many tries"))
    assert cause(waiting.settle()) == "The job waits in the queue vision."


def test_a_job_with_its_quota_names_the_admission_check_that_it_waits_for():
    checks = [{"name": "budget", "state": "Ready"}, {"name": "nodes", "state": "Pending"}]
    said = cause(world(queueing(checks=checks)))
    assert "admission check nodes is Pending" in said and "budget" not in said


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (pytorch(labels=LABELS), "kubeflow.org/pytorchjob is not in its integrations.frameworks"),
        (manifest("MXJob", labels=LABELS, Worker=1), "does not serve kubeflow.org/v1 MXJob"),
    ],
)
@pytest.mark.parametrize(
    ("suspend", "reason"), [(False, "QueueIgnored"), (True, "WorkloadMissing")]
)
def test_a_label_that_kueue_ignores_is_reported_once_kueue_has_had_time(
    job, words, suspend, reason
):
    ignored = world(Queueing(is_installed=True), job, suspend=suspend)
    assert reason not in ignored.wait(5).reasons
    assert words in ignored.wait(6).finding(reason).message
    assert bool(ignored.names()) is not suspend
    ignored.facts["queueing"] = queueing()
    assert reason not in ignored.settle().reasons


def test_with_no_kueue_the_label_is_reported_at_once():
    running = world(Queueing(is_installed=False), suspend=False).run()
    assert running.state == "Running" and cause(running) == ""
    assert "Kueue is not installed" in running.finding("QueueIgnored").message


@pytest.mark.parametrize(("suspend", "reasons"), [(False, []), (True, ["Queued"])])
def test_nothing_is_claimed_of_workloads_that_cannot_be_read(suspend, reasons):
    assert world(None, suspend=suspend).run().wait(60).reasons == reasons


def test_a_job_with_no_label_is_only_suspended():
    assert world(Queueing(is_installed=True), pytorch()).wait(60).reasons == ["Suspended"]
