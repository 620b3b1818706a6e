"""The timeline draws what is recorded, and no more."""

from msgspec import structs

from drawbar.dashboard.timeline import build_timeline
from drawbar.report.job import build_report
from tests.support.jobs import elastic, pytorch
from tests.support.monitored import SITE, monitored_job
from tests.support.supervised import Supervised
from tests.support.world import EPOCH, World


def timeline_of(world):
    job = structs.replace(world.job, status=world.status, created=EPOCH)
    pods = list(world.observe().pods.values())
    timeline = build_timeline(job, pods, build_report(job, pods, world.now).replicas)
    return timeline, {lane.replica: lane for lane in timeline.lanes}


def since_epoch(*times):
    return tuple(time and time - EPOCH for time in times)


def phases(lane):
    spans = (span for span in lane.spans if span.start != span.end)
    return [(phase, *since_epoch(start, end)) for phase, start, end in spans]


def gone(lane):
    return [since_epoch(*stretch) for stretch in lane.gone]


def test_a_restart_shows_both_attempts_and_who_failed():
    world = World(pytorch(1, "OnFailure")).wait(5).run().wait(60).exit("worker-0", 1).settle()
    timeline, lanes = timeline_of(world.finish_deletions().wait(4).run())
    assert phases(timeline) == [
        ("starting", 0, 5),
        ("running", 5, 65),
        ("waiting", 65, 66),
        ("starting", 66, 69),
        ("running", 69, None),
    ]
    assert phases(lanes["worker-0"])[-1] == ("running", 69, None)
    assert gone(lanes["worker-0"]) == gone(lanes["master-0"]) == [(0, 65)]
    assert lanes["worker-0"].marks == [(EPOCH + 65, "job-worker-0 exited with code 1.")]
    assert lanes["master-0"].marks == []


def test_a_replica_is_not_drawn_past_the_failure_that_ended_its_attempt():
    world = World(pytorch(1, "OnFailure")).run().wait(60).exit("worker-0", 1)
    world.now += 5
    _, lanes = timeline_of(world.settle().finish_deletions())
    assert (gone(lanes["master-0"]), gone(lanes["worker-0"])) == ([(0, 65)], [(0, 60)])


def test_a_replica_added_by_a_resize_has_no_past():
    world = World(pytorch(1)).run().wait(10).scale(2).settle().finish_deletions().settle()
    _, lanes = timeline_of(world)
    assert (gone(lanes["worker-0"]), gone(lanes["worker-1"])) == ([(0, 10)], [])


def test_only_a_replaced_pod_is_gone_within_an_attempt():
    world = World(elastic(3)).run().wait(30).evict("worker-2").settle()
    _, lanes = timeline_of(world.finish_deletions().wait(5))
    assert [gone(lane) for lane in lanes.values()] == [[], [], [(0, 30)]]
    assert phases(lanes["worker-2"]) == [("waiting", 31, None)]


def test_nothing_of_a_finished_job_goes_on():
    world = World(pytorch(1, "Never", policy={"cleanPodPolicy": "All"})).run().wait(20)
    timeline, lanes = timeline_of(world.exit("master-0", 1).settle().finish_deletions().wait(60))
    assert phases(timeline) == [("running", 0, 20)]
    assert [(lane.spans, gone(lane)) for lane in lanes.values()] == [([], [(0, 20)])] * 2


def test_a_job_that_was_never_admitted_only_waits():
    timeline, lanes = timeline_of(World(pytorch(1, policy={"suspend": True})).wait(60))
    assert phases(timeline) == [("waiting", 0, None)]
    assert not any(lane.spans or lane.gone for lane in lanes.values())


def test_attempts_that_are_no_longer_recorded_are_left_blank():
    world = World(pytorch(1, "OnFailure")).run().wait(60).exit("worker-0", 1).settle()
    world.finish_deletions().wait(1).run()
    world.status = structs.replace(world.status, past_attempts=())
    timeline, lanes = timeline_of(world)
    assert (phases(timeline), gone(lanes["worker-0"])) == ([("running", 61, None)], [])


def test_runs_whose_times_the_kubelet_has_dropped_are_not_left_blank():
    world = World(pytorch(1, "OnFailure", settings={"restart": "replica"})).run()
    for _ in range(3):
        world.wait(20).exit("worker-0", 1).settle().restart("worker-0").settle()
    _, lanes = timeline_of(world)
    assert gone(lanes["worker-0"]) == [(0, 40)]


def test_a_restart_in_place_interrupts_the_lanes_of_pods_that_stay():
    world = Supervised(monitored_job(settings={"restart": "in-place"}), SITE).run().wait(60)
    world.slow.add("master-0")
    world.exit("worker-0", 1).settle().wait(5)
    world.slow.clear()
    _, lanes = timeline_of(world.wait(10))
    assert phases(lanes["worker-1"]) == [
        ("running", 0, 60),
        ("waiting", 60, 65),
        ("running", 65, None),
    ]
