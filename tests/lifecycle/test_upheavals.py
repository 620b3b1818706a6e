"""Nodes that restart, specs edited under running pods, and many pods that fail at once."""

import pytest

from drawbar.lifecycle.policies.restarts import MAX_BACKOFF_SECONDS
from drawbar.model.status import Status
from tests.support.jobs import elastic, manifest, pytorch, role
from tests.support.world import World

ETCD = {"rdzvBackend": "etcd", "rdzvHost": "etcd"}
LOST_CONTAINERS = [(255, "Unknown"), (137, "ContainerStatusUnknown")]


def dynamic(workers, **more):
    return manifest("TFJob", PS=1, Worker=workers, spec={"enableDynamicWorker": True}, **more)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("code", "reason"), LOST_CONTAINERS)
def test_a_container_that_its_node_lost_uses_no_retry(workers, code, reason):
    world = World(pytorch(workers, policy={"backoffLimit": 0})).run()
    world.exit("master-0", code, reason=reason)
    if not workers:
        world.restart("master-0")
    assert world.recover().state == "Running"
    assert (world.status.retries, world.status.disruptions) == (0, 1)
    assert world.status.failures[-1].reason == "NodeLost"


def test_a_failed_init_container_is_not_taken_for_a_lost_node():
    master = role(1, "Never", pod={"initContainers": [{"name": "fetch", "image": "f"}]})
    world = World(pytorch(0, Master=master)).settle().exit("master-0", 1, container="fetch")
    world.exit("master-0", 137, reason="ContainerStatusUnknown").settle()
    assert world.reasons == ["InitContainerFailed"]


@pytest.mark.parametrize(("code", "state"), [(0, "Succeeded"), (1, "Failed")])
def test_a_pod_is_still_judged_after_its_container_is_renamed_in_the_template(code, state):
    def rename(spec):
        spec["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]["name"] = "new"

    world = World(pytorch(0, "Never")).run().edit(rename).wait(20)
    assert (world.status.ready, world.reasons) == ("1/1", ["EditNotApplied"])
    assert world.exit("master-0", code).settle().state == state


def test_a_role_scaled_to_nothing_and_back_is_not_failed_by_its_old_pods():
    world = World(manifest("TFJob", Chief=1, Worker=2, Evaluator=1)).run()
    world.scale(0, "Evaluator").wait(10).scale(1, "Evaluator").settle()
    assert world.finish_deletions().run().state == "Running"
    assert (world.status.attempt, world.status.failures, world.status.ready) == (0, (), "4/4")


def test_scaling_away_the_survivors_brings_lost_replicas_back():
    world = World(dynamic(2)).run().exit("worker-0", 1).wait(100).scale(1).recover()
    assert world.pod("worker-0")["status"]["phase"] == "Running"
    assert world.exit("worker-0").settle().state == "Succeeded"


@pytest.mark.parametrize("policy", ["None", "Running"])
def test_a_smaller_manifest_applied_over_a_finished_job_deletes_no_logs(policy):
    world = World(pytorch(2, policy={"cleanPodPolicy": policy})).run()
    world.exit("worker-0").exit("worker-1").exit("master-0").settle()
    assert world.scale(1).settle().names() == ["master-0", "worker-0", "worker-1"]


@pytest.mark.parametrize("workers", [0, 1, 15])
def test_pods_that_are_turned_away_together_back_off_like_one(workers):
    world = World(pytorch(workers)).settle()
    for _ in range(8):
        for name in world.names():
            world.fail_pod(name, "UnexpectedAdmissionError", "no healthy devices")
        pause = world.settle().status.memory.retry_time.timestamp() - world.now
        world.wait(pause)
    assert pause == MAX_BACKOFF_SECONDS


def test_an_edit_that_takes_every_role_away_keeps_what_was_said_of_the_success():
    world = World(pytorch()).run().exit("master-0").settle().exit("worker-0", 1).settle()
    world.scale(0, "Master").scale(0).wait(61)
    assert (world.state, "FailedAfterSuccess" in world.reasons) == ("Succeeded", True)


def test_a_trickle_of_failures_does_not_put_off_every_replacement():
    world = World(elastic(20, 1, 20, elastic=ETCD)).run()
    for number in range(20):
        world.delete(f"worker-{number}", force=True).wait(20)
    assert {f"worker-{number}" for number in range(16)} <= set(world.names())


def test_many_replicas_lost_at_once_give_one_event_that_names_the_first():
    world = World(manifest("TFJob", PS=1, Worker=role(20, "ExitCode"))).run()
    for number in range(20):
        world.exit(f"worker-{number}", 137)
        world.now += 1
    (event,) = (e for e in world.settle().events if e.reason == "TFJobRestarting")
    assert "job-worker-0 exited" in event.message


def test_an_elastic_job_whose_peers_follow_one_down_is_no_longer_running():
    world = World(elastic(3, 2, 4, "ExitCode", ETCD)).run().exit("worker-0", 137).settle()
    assert world.exit("worker-1", 137).exit("worker-2", 137).settle().state == "Restarting"
    assert (world.recover().state, world.status.retries) == ("Running", 1)


def test_an_init_container_that_fails_after_a_reboot_uses_retries():
    master = role(1, pod={"initContainers": [{"name": "fetch", "image": "f"}]})
    world = World(pytorch(0, Master=master, policy={"backoffLimit": 0})).run()
    world.exit("master-0", 255, reason="Unknown").restart("master-0", back_off=True).wait(5)
    assert world.exit("master-0", 1, container="fetch").settle().state == "Failed"
    assert world.status.failures[-1].reason == "InitContainerFailed"


def test_suspending_disowns_pods_that_neither_the_status_nor_the_spec_accounts_for():
    world = World(manifest("JAXJob", Worker=2)).run()
    world.status = Status()
    world.scale(0).suspend().settle().scale(2).suspend(False)
    assert (world.recover().state, world.status.failures) == ("Running", ())
