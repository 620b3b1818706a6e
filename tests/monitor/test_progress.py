"""When the lead takes a pause for a hang, and when it keeps quiet."""

import itertools
import json
import random

import pytest

from drawbar.monitor.wire import MAX_LINE_BYTES
from tests.monitor.simulated import Simulated, library, line


@pytest.fixture
def job():
    trained = Simulated()
    trained.train()
    return trained


def seconds_until_found(job, most=400, **options):
    return next((second for second in range(1, most) if job.wait(1, **options)), None)


def test_a_healthy_job_is_asked_nothing_and_its_report_never_changes(job):
    job.train(600)
    assert (job.asks, job.watch.revision, job.report().progress) == (0, 0, 0)


def test_a_hang_is_named_in_time_once_and_clears_by_itself(job):
    job.hold_up(2)
    assert seconds_until_found(job) == 10
    job.wait(50)
    assert len(job.raised) == 1
    assert job.report().stuck == job.report().progress == 59
    assert job.train(1) == []


def test_a_rank_that_loops_hides_no_hang_and_changes_no_message(job):
    job.hold_up(2)
    lines = itertools.count(30)

    def spin():
        job.ranks[2].be(line(next(lines)), "running", work=job.ranks[2].work + 1)

    assert seconds_until_found(job, each_second=spin) == 10
    job.wait(60, spin)
    assert (len(job.raised), job.watch.revision) == (1, 1)
    assert job.report().progress > 60


def test_collectives_in_another_thread_hide_no_hang(job):
    job.hold_up(2)

    def beat():
        for rank in job.ranks:
            rank.counts["heartbeat"] = rank.counts.get("heartbeat", 0) + 1

    assert seconds_until_found(job, each_second=beat) <= 13


def test_a_rank_may_wait_while_others_train_among_themselves(job):
    job.ranks[0].enter("barrier")

    def train():
        for rank in job.ranks[1:]:
            rank.be(line(10), "running", counts={"0": 20, "1": rank.counts.get("1", 0) + 1})

    assert job.wait(400, train) == []


def test_the_message_follows_a_change_in_the_ranks_state(job):
    job.hold_up(2)
    job.wait(12)
    job.ranks[2].be(state="exited")
    assert job.wait(6)[0].message.endswith("which has exited.")


def test_pauses_that_recur_are_reported_once_and_excuse_no_hang_elsewhere(job):
    chance = random.Random(1)

    def evaluate():
        inside = line(chance.choice([71, 72, 73]), "evaluate")[:1] + line(61)
        job.ranks[0].be(inside, "running")

    for _ in range(6):
        job.hold_up(0, line(50, "save"))
        job.wait(chance.randint(20, 40))
        job.train(30)
        job.hold_up(0)
        job.wait(chance.randint(60, 120), evaluate)
        job.train(30)
    assert ["in save" in found.message for found in job.raised] == [True, False]
    job.hold_up(0)
    assert seconds_until_found(job) == 10


def test_a_hang_at_the_place_of_a_checkpoint_is_named_later(job):
    job.hold_up(0, line(50, "save"))
    job.wait(20)
    job.train()
    job.hold_up(0, line(50, "save"))
    assert seconds_until_found(job) == 61


def test_the_line_at_which_a_rank_was_seen_as_a_checkpoint_ended_is_not_excused(job):
    job.hold_up(0, line(50, "save"))
    job.wait(20)
    job.ranks[0].be(line(88, "load_batch"))
    job.wait(1)
    job.train()
    job.hold_up(0)
    assert seconds_until_found(job) == 10


def test_the_line_at_which_the_others_waited_for_a_checkpoint_excuses_no_hang(job):
    def pause(guilty, stack):
        job.hold_up(guilty, stack)
        job.ranks[3].be(line(21))  # as in `work.wait()`, which has no frame of its own

    pause(0, line(50, "save"))
    job.wait(20)
    job.train()
    pause(1, line(88, "load_batch"))
    assert seconds_until_found(job) == 10


@pytest.mark.parametrize(("state", "seconds"), [("running", 301), ("blocked", 10)])
def test_a_download_or_a_save_gets_five_minutes_while_it_moves(job, state, seconds):
    job.hold_up(1, state=state, activity="transferring")
    assert seconds_until_found(job) == seconds


@pytest.mark.parametrize(
    ("before", "operation", "state", "seconds"),
    [
        (0, "barrier", "running", 61),
        (4, "barrier", "blocked", 31),
        (4, "barrier", "exited", 10),
        (20, "barrier", "running", 10),
        (0, "all_reduce", "running", 31),
        (0, "all_reduce", "blocked", 10),
        (4, "all_reduce", "running", 10),
    ],
)
def test_a_rank_gets_longer_to_set_up_but_not_for_the_first_step(before, operation, state, seconds):
    job = Simulated()
    job.wait(2)
    job.train(before)
    job.ranks[0].be(line(7, "prepare"), state)
    for rank in job.ranks[1:]:
        rank.enter(operation)
    assert seconds_until_found(job) == seconds


def test_the_threshold_follows_slow_steps():
    job = Simulated()
    for _ in range(5):
        job.step()
        job.wait(40)
    job.hold_up(1)
    assert (seconds_until_found(job), len(job.raised)) == (121, 1)


@pytest.mark.parametrize("activity", ["importing", "compiling"])
def test_imports_and_compilation_get_five_minutes(job, activity):
    job.hold_up(1, state="running", activity=activity)
    assert seconds_until_found(job) == 301


def test_the_time_that_an_import_took_does_not_count_afterwards(job):
    job.hold_up(1, state="running", activity="importing")
    job.wait(100)
    job.ranks[1].be(line(7))
    assert seconds_until_found(job) == 9


def test_ranks_that_all_work_alone_are_not_stuck_and_make_progress(job):
    def work():
        for rank in job.ranks:
            rank.be(line(40), "running", work=rank.work + 1)

    assert job.wait(400, work) == []
    assert (job.asks, job.report().progress) == (0, 0)


@pytest.mark.parametrize("joined", [True, False])
def test_a_single_process_may_sleep(joined):
    job = Simulated(1, joined=joined)
    job.train()
    job.ranks[0].be(line(3))
    assert job.wait(400) == []
    assert job.report().progress == 400


def test_a_single_process_may_wait_for_its_device():
    job = Simulated(1, joined=False, by_stack=True)
    job.train()
    job.ranks[0].be(line(3), activity="framework", call="jax", waits=True)
    assert job.wait(400) == []


def test_replicas_that_never_trained_may_sleep():
    job = Simulated(joined=False, state="blocked")
    assert job.wait(400) == []
    assert job.report().progress is None


def test_ranks_may_finish_while_the_first_saves(job):
    job.ranks[0].be(line(50, "save"))
    for rank in job.ranks[1:]:
        rank.be(state="exited", joined=False)
    assert job.wait(400) == []


def test_pods_that_cannot_reach_the_lead_are_no_hang_while_it_trains(job):
    job.cut(1)
    job.cut(2)
    assert job.train(400) == []
    assert job.report().missing == ("worker-1", "worker-2")


def test_a_break_in_the_leads_own_time_is_no_hang(job):
    job.hold_up(2)
    job.wait(2)
    job.now += 3600
    assert job.wait(5) == []
    assert job.wait(5) != []


def test_servers_and_an_evaluator_may_sit_still():
    job = Simulated(5, joined=False, by_stack=True, rank=None)
    job.train()
    job.ranks[0].be(library("mxnet/kvstore/kvstore_server.py", "run"), activity="serving")
    job.ranks[1].be(library("mxnet/kvstore/kvstore_server.py", "run"), activity="serving")
    job.ranks[2].be(line(70, "wait_for_checkpoint"))
    assert job.wait(400) == []


@pytest.mark.parametrize(
    ("absent", "seconds"),
    [
        (lambda job: job.ranks[3].be(line(2)), 16),
        (lambda job: job.ranks[3].be(line(2), "running"), 61),
        (lambda job: job.ranks[3].be(line(2), "running", activity="importing"), 301),
        (lambda job: job.cut(3), 31),
    ],
)
def test_a_rank_gets_longer_to_join_while_it_works(absent, seconds):
    job = Simulated(joined=False)
    for rank in job.ranks[:3]:
        rank.join()
    absent(job)
    assert seconds_until_found(job) == seconds


def test_a_slow_rank_is_named_once_and_clears(job):
    chance = random.Random(2)
    (found,) = job.train(200, waiting=lambda rank: 0 if rank == 2 else chance.uniform(0.58, 0.62))
    assert found.message == (
        "The other ranks spend about 60% of their time waiting for rank 2 (train-worker-2 on "
        "node2), which is most often at train.py:10 in main."
    )
    assert (found.pods, found.seconds, len(job.raised)) == (("train-worker-2",), None, 1)
    assert job.train(25) == []


def test_uneven_steps_and_frequent_short_evaluations_make_no_rank_slow(job):
    chance = random.Random(3)
    for _ in range(100):
        job.train(5, waiting=lambda rank: chance.uniform(0, 0.5))
        job.hold_up(0, line(60, "evaluate"))
        job.wait(6)
    assert job.raised == []


def test_a_report_on_thousands_of_ranks_in_many_groups_is_bounded_and_names_the_one():
    job = Simulated(4096)
    job.train(2)
    for index, rank in enumerate(job.ranks):
        rank.enter(group=str(1 + index // 8), at=index)
    job.ranks[3001].be(line(88, "load_batch"), counts={"0": 2, "376": 0})
    (found,) = job.wait(10)
    assert found.message.startswith("Ranks 3000 and 3002-3007 wait in all_reduce #1 for rank 3001")
    assert len(json.dumps(job.watch.report(job.now))) < MAX_LINE_BYTES / 4
