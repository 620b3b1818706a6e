import copy

import pytest
from msgspec import structs

from drawbar.cli.display.goodput import goodput_paragraphs
from drawbar.model.goodput import spent_until
from drawbar.model.monitor import Report
from drawbar.operator.telemetry.goodput import GoodputCounters
from drawbar.report.goodput import goodput_of
from tests.lifecycle.policies.test_hangs import hear, running, stuck
from tests.operator.users import pytorch
from tests.support.world import EPOCH, World, written

PODS = ("master-0", "worker-0")


def job(policy="OnFailure", gpus=4, **more):
    manifest = copy.deepcopy(pytorch(policy=policy, **more))
    manifest["metadata"] |= {"creationTimestamp": written(EPOCH), "uid": "job-uid"}
    for role in manifest["spec"]["pytorchReplicaSpecs"].values():
        role["template"]["spec"]["containers"][0]["resources"] = {"limits": {"amd.com/gpu": gpus}}
    return World(manifest)


def stored(world):
    return structs.replace(world.job, status=world.status)


def seconds(world):
    return spent_until(stored(world), world.now).seconds


def gpu_seconds(world):
    return spent_until(stored(world), world.now).gpu_seconds


def test_a_life_with_a_queue_a_restart_and_a_suspension():
    world = job(suspend=True).wait(600).suspend(False).wait(4)
    for name in PODS:
        world.hold(name, "ContainerCreating")
    world.wait(56).run().wait(1000)
    world.exit("worker-0", 1).wait(30).finish_deletions().wait(10).run().wait(500)
    world.suspend().wait(20).finish_deletions().wait(80).suspend(False).run().wait(100)
    world.exit("worker-0").exit("master-0").wait(9999)
    assert seconds(world) == {"queued": 700, "starting": 60, "running": 1600, "restarting": 40}
    held = {"starting": 56 * 8, "running": 1600 * 8, "restarting": 30 * 4, "queued": 20 * 8}
    assert gpu_seconds(world) == held


def test_neither_time_nor_the_placing_of_a_pod_changes_the_status():
    world = job().settle()
    before = world.status
    assert world.wait(2).hold("master-0", "ContainerCreating").settle().status == before
    before = world.run().status
    assert world.wait(86400).settle().status == before


def test_waiting_for_a_node_is_queueing_and_the_placed_pods_hold_their_gpus():
    world = job().settle().hold("master-0", "ContainerCreating")
    world.leave_unscheduled("worker-0", "0/2 nodes are available: 2 Insufficient amd.com/gpu.")
    world.wait(300).run()
    assert (seconds(world), gpu_seconds(world)) == ({"queued": 300}, {"queued": 1200})


def test_a_container_that_the_kubelet_keeps_down_is_not_running():
    world = job(workers=0).run().wait(50)
    world.exit("master-0", 1).restart("master-0", back_off=True).wait(300)
    world.restart("master-0").wait(7)
    assert seconds(world) == {"running": 57, "restarting": 300}


def test_a_late_pass_dates_starts_and_failures_by_the_pods():
    world = job(workers=0, policy="ExitCode").settle()
    world.now += 10
    world.start("master-0").now += 500
    world.settle().exit("master-0", 137).now += 200
    assert seconds(world.settle()) == {"starting": 10, "running": 500, "restarting": 200}


@pytest.mark.parametrize("code", [0, 1])
def test_the_time_after_an_ending_that_no_operator_saw_is_unknown(code):
    world = job(workers=0, policy="Never").settle()
    world.now += 10
    world.start("master-0").now += 500
    world.exit("master-0", code).now += 7200
    assert seconds(world.settle()) == {"starting": 10, "running": 500, "unknown": 7200}
    assert gpu_seconds(world) == {"running": 2000}


def test_a_hang_counts_from_when_it_began_until_it_clears():
    world = hear(running(), stuck(12)).wait(8)
    hear(world, Report(progress=0.1)).wait(10)
    assert seconds(world) == {"running": 98, "hung": 20}


def test_a_hang_that_is_first_seen_past_its_time_out_is_counted():
    world = running(hang_timeout="60s")
    world.facts["pods_checked"] = world.now
    hear(world, stuck(60)).wait(1)
    assert seconds(world) == {"running": 40, "hung": 60, "restarting": 1}


def test_a_clock_that_steps_back_counts_nothing_twice():
    world = job().run().wait(100).exit("worker-0", 1).settle()
    world.now -= 60
    world.finish_deletions().wait(70).run().wait(90)
    assert sum(seconds(world).values()) == 200
    assert min(seconds(world).values()) > 0


def without_record(world):
    world.status = structs.replace(world.status, time_spent=None)
    return world


def test_a_job_from_before_the_record_is_not_written_and_shows_only_what_is_known():
    world = job().run().wait(1000).exit("worker-0", 1).settle().finish_deletions().wait(20).run()
    before = without_record(world).status
    assert world.wait(500).status == before
    known = {"unknown": 1001, "restarting": 19, "running": 500}
    assert seconds(world) == known
    assert "no operator recorded" in goodput_of(stored(world), [], world.now).note
    world.exit("worker-0").exit("master-0").wait(50)
    assert world.status.time_spent.seconds == known
    assert world.status.time_spent.gpu_seconds == {"running": 4000}
    assert seconds(without_record(world).wait(50)) == known


def test_a_job_that_kubeflow_ended_is_all_unknown():
    manifest = job().manifest
    ending = {"type": "Succeeded", "status": "True"}
    manifest["status"] = {"conditions": [ending], "completionTime": written(EPOCH + 90)}
    assert seconds(World(manifest).wait(500)) == {"unknown": 90}


def test_the_text_gives_shares_and_says_what_is_not_seen():
    world = job(suspend=True).wait(10).suspend(False).run().wait(7190)
    assert goodput_paragraphs(goodput_of(stored(world), [], world.now)) == {
        "Time": "2h in all: queued 10s (<1%), running 1h59m (100%).",
        "GPUs": "16.0 GPU-hours: running 16.0 (100%).",
        "": "Work lost since the last checkpoint is not seen, and counts as running.",
    }


def test_the_counters_begin_with_the_operator_never_fall_and_outlast_the_job():
    world, exists = job().run().wait(1000), True
    counters = GoodputCounters(lambda: [stored(world)] if exists else [], lambda: world.now)

    def scrape(metric=0):
        samples = list(counters.collect())[metric].samples
        return {each.labels["activity"]: each.value for each in samples if each.value}

    counters.start()
    world.wait(100).exit("worker-0", 1).now += 50
    assert scrape() == {"running": 150}
    world.settle()
    assert scrape() == {"running": 150, "restarting": 50}
    world.finish_deletions().wait(1).run().wait(200)
    counters.forget(stored(world))
    exists = False
    assert scrape() == {"running": 300, "restarting": 51}
    assert scrape(1)["running"] == 2400
