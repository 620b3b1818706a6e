import base64
import gzip

import pytest

from drawbar.local.kubelet.store import patched
from drawbar.model import kept_logs
from drawbar.model.kept_logs import MAX_TAIL_BYTES, MAX_TAILS, KeptTail, Tail
from drawbar.model.settings import Settings
from drawbar.model.site import Site
from drawbar.report.kept_logs import kept_log_row
from tests.support.jobs import pytorch, role
from tests.support.world import World


def kept(world):
    """What is kept until the job settles: attempt, replica and restart."""
    found, has_changed = [], True
    while has_changed and not world.is_deleted:
        has_changed = world.step()
        found += world.plan.keep_logs
    return [(e.tail.attempt, e.tail.pod.removeprefix("job-"), e.source.key.restart) for e in found]


BOTH = [(0, "worker-1", 0), (0, "master-0", 0)]


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (pytorch(2, "OnFailure"), BOTH),
        (pytorch(2, "ExitCode"), BOTH),
        (pytorch(2, "ExitCode", settings={"restart": "replica"}), BOTH[:1]),
        (pytorch(2, "OnFailure", settings={"restart": "replica"}), BOTH[:1]),
        (pytorch(2, "OnFailure", settings={"keep-logs": "false"}), []),
        (pytorch(2, "Never"), []),
        (pytorch(2, "Never", policy={"cleanPodPolicy": "All"}), BOTH),
        (pytorch(2, "Never", policy={"cleanPodPolicy": "Running"}), BOTH[1:]),
        (pytorch(2, "OnFailure", policy={"backoffLimit": 0, "ttlSecondsAfterFinished": 0}), []),
    ],
)
def test_what_is_kept_when_a_worker_fails(job, expected):
    assert kept(World(job).run().exit("worker-1", 137)) == expected


def test_a_suspension_keeps_the_lead_of_each_attempt_that_ran():
    world = World(pytorch()).run()
    assert kept(world.suspend()) == [(0, "master-0", 0)]
    assert kept(world.finish_deletions().suspend(False).run().suspend()) == [(1, "master-0", 0)]
    assert kept(world.finish_deletions().suspend(False).settle().suspend()) == []


def test_a_lead_that_failed_is_kept_once():
    assert kept(World(pytorch(2, "OnFailure")).run().exit("master-0", 1)) == [(0, "master-0", 0)]


def test_the_runs_that_failed_are_kept_and_not_those_that_the_kubelet_began_since():
    world = World(pytorch(2, "OnFailure")).run().exit("worker-1", 1).exit("master-0", 1)
    assert kept(world.restart("worker-1").restart("master-0")) == BOTH


def test_an_evicted_replica_is_kept_while_it_stops():
    assert kept(World(pytorch(2, "OnFailure")).run().evict("worker-1")) == BOTH


def test_a_job_that_succeeds_keeps_nothing():
    world = World(pytorch(1, policy={"cleanPodPolicy": "All"})).run()
    assert kept(world.exit("worker-0").exit("master-0")) == []
    assert (world.state, world.names()) == ("Succeeded", [])


def test_the_operator_can_turn_it_off_and_a_job_back_on():
    site = Site(defaults=Settings(keep_logs=False))
    assert not kept(World(pytorch(), site).run().suspend())
    assert kept(World(pytorch(settings={"keep-logs": "true"}), site).run().suspend())


def test_a_log_that_may_not_reach_the_status_is_neither_read_nor_kept():
    private = role(2, "OnFailure", terminationMessagePolicy="File")
    world = World(pytorch(2, "OnFailure", Worker=private)).run()
    assert kept(world.log("worker-1", "KeyError: 'hunter2'").exit("worker-1", 1)) == BOTH[1:]
    assert world.status.failures[0].output == ""


def test_the_config_map_holds_only_the_newest_tails():
    stored = {}
    for attempt in range(MAX_TAILS + 3):
        new = kept_logs.pack(Tail(attempt, "job-master-0", "pytorch", "a-0"), b"%d" % attempt)
        stored = patched(stored, kept_logs.with_tails(stored, [new]))
    assert [int(each.log) for each in kept_logs.tails_in(stored)] == [3, 4, 5, 6, 7, 8]
    assert len(stored["binaryData"]) == MAX_TAILS


def test_an_edited_config_map_costs_only_what_was_edited():
    tail, huge = Tail(0, "pod", "main", "a-0"), gzip.compress(b"x" * (100 * MAX_TAIL_BYTES))
    assert kept_logs.tails_in({"data": {"index": "{"}}) == []
    assert KeptTail(tail, "bm8=").log == b""
    assert len(KeptTail(tail, base64.b64encode(huge).decode()).log) == MAX_TAIL_BYTES


def test_the_report_of_a_hostile_log_is_short_and_names_its_error():
    lines = ["x" * 30_000, "Traceback (most recent call last):", '  File "fit.py", line 3, in f']
    row = kept_log_row(Tail(0, "pod", "main", "a-0"), [*lines, "KeyError: 'a'", "", "bye"], "")
    assert row.summary == "KeyError: 'a'" and max(map(len, row.last_lines)) == 500
    assert kept_log_row(Tail(0, "pod", "main", "a-0"), [" "], "").summary == ""
