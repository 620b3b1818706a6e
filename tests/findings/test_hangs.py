"""The words for each kind of hang, from reports that the real `Watch` makes."""

import json

import pytest

from drawbar.findings.hangs import Replica, cause_of, diagnose
from drawbar.findings.stacks import describe
from drawbar.model.monitor import Frame, Uncaught, decode_report
from drawbar.monitor.merging import merge
from tests.monitor.simulated import Simulated, library, line

WAIT = "Ranks 0, 1 and 3 wait in all_reduce #21 for rank 2 (train-worker-2 on node2), which "
RAISED = {"error": "KeyError: 'x'", "frame": line(7, "parse")[0]}
IN_WORKER = {"state": "blocked", "stack": line(12, "__getitem__")}


@pytest.fixture
def job():
    trained = Simulated()
    trained.train()
    return trained


def verdict(job, seconds=12):
    (found,) = job.wait(seconds)
    return found.reason.name, found.message, [pod[-1] for pod in found.pods]


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({}, "is at train.py:88 in load_batch."),
        ({"state": "gil"}, "is at train.py:88 in load_batch, with the GIL held."),
        ({"state": "gil", "stack": []}, "is in native code, with the GIL held."),
        ({"state": "disk"}, "waits for a disk or a volume at train.py:88 in load_batch."),
        ({"state": "stopped", "stack": []}, "is stopped by a signal or a debugger."),
        ({"state": "exited", "stack": []}, "has exited."),
        ({"activity": "leaving"}, "is leaving the process group at train.py:88 in load_batch."),
        ({"raised": RAISED}, "raised KeyError: 'x' at train.py:7 in parse, and has not exited."),
        (
            {"activity": "loading", "worker": IN_WORKER},
            "waits at train.py:88 in load_batch for a DataLoader worker that is at train.py:12 in "
            "__getitem__.",
        ),
        (
            {"stack": library("threading.py", "wait") + library("mine/data.py", "read")},
            "is at mine/data.py:500 in read.",
        ),
        (
            {
                "stack": library("threading.py", "wait") + line(88),
                "threads": [{"stack": line(12, "prefetch")}],
            },
            "is at train.py:88 in main, with another thread at train.py:12 in prefetch.",
        ),
        (
            {"stack": library("http/client.py", "read") + library("hub/api.py", "push") + line(88)},
            "is at train.py:88 in main, inside hub/api.py:500 in push.",
        ),
        ({"stack": [["a\x1b[2J\n.py", 1, "f", True]]}, "is at a .py:1 in f."),
    ],
)
def test_what_the_stuck_rank_does(job, how, words):
    job.hold_up(2, **how)
    assert verdict(job) == ("RankStuck", WAIT + words, ["2"])


def test_a_pod_that_is_gone_has_exited_only_if_its_container_has_ended(job):
    job.hold_up(2)
    job.cut(2)
    assert verdict(job)[1] == WAIT + "has lost contact with the lead."
    ended = {**job.replicas, "worker-2": Replica("train-worker-2", "node2", has_ended=True)}
    assert diagnose(job.report(), ended)[0].message == WAIT + "has exited."


def test_a_rank_that_cannot_be_seen_is_not_blamed_beside_one_that_is_stuck(job):
    job.hold_up(2)
    job.cut(3)
    assert verdict(job)[2] == ["2"]


def test_a_pod_that_never_connected_is_named():
    job = Simulated()
    job.cut(3)
    job.train()
    job.hold_up(3)
    assert verdict(job)[1] == (
        "Ranks 0, 1 and 2 wait in all_reduce #21 for rank 3, which the monitor cannot see. The "
        "lead has no contact with train-worker-3 on node3."
    )


def test_two_stuck_ranks_are_both_named_and_the_likelier_first(job):
    job.hold_up(1)
    job.ranks[3].be(state="stopped", counts={"0": 20})
    assert verdict(job) == (
        "RankStuck",
        "Ranks 0 and 2 wait in all_reduce #21 for ranks 1 and 3. Rank 3 (train-worker-3 on node3) "
        "is stopped by a signal or a debugger. Rank 1 (train-worker-1 on node1) is at train.py:88 "
        "in load_batch.",
        ["3", "1"],
    )


def test_a_chain_through_process_groups_ends_at_the_rank_that_waits_for_nobody(job):
    job.ranks[0].enter(group="a")
    job.ranks[1].counts["a"] = job.ranks[2].counts["b"] = 0
    job.ranks[1].enter("broadcast", group="b")
    job.ranks[2].be(line(88, "load_batch"))
    job.ranks[3].be(line(30), "running")
    assert verdict(job) == (
        "RankStuck",
        "Rank 1 waits in broadcast #1 for rank 2 (train-worker-2 on node2), which is at "
        "train.py:88 in load_batch. Rank 0 is held up in turn.",
        ["2"],
    )


def test_a_rank_is_found_when_sends_have_raised_its_count(job):
    job.ranks[2].counts["0"] += 50
    job.hold_up(2)
    assert verdict(job)[1] == WAIT + "is at train.py:88 in load_batch."


def test_without_the_flight_recorder_stacks_give_the_same_answer(job):
    job.hold_up(2)
    for rank in job.ranks:
        rank.operations, rank.counts = [], {}
    assert verdict(job)[1] == WAIT.replace(" #21", "") + "is at train.py:88 in load_batch."


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (
            {"operation": "barrier", "inputs": "", "at": 40},
            "Ranks 0, 1 and 3 are in all_reduce #21 at train.py:20 in main, but rank 2 "
            "(train-worker-2 on node2) is in barrier #21 at train.py:40 in main.",
        ),
        (
            {"inputs": "Float[8]"},
            "Ranks 0, 1 and 3 are in all_reduce #21 with Float[4] at train.py:20 in main, but "
            "rank 2 (train-worker-2 on node2) is in all_reduce #21 with Float[8] at train.py:20 "
            "in main.",
        ),
        (
            {"group": "1", "at": 40},
            "Ranks 0, 1 and 3 wait in all_reduce at train.py:20 in main, but rank 2 "
            "(train-worker-2 on node2) waits in all_reduce at train.py:40 in main. They use "
            "different process groups.",
        ),
    ],
)
def test_mismatches(job, odd, words):
    job.hold_up(2)
    job.ranks[2].enter(**odd)
    assert verdict(job) == ("CollectiveMismatch", words, ["2"])


def test_of_two_ranks_the_one_that_left_the_training_step_is_blamed():
    job = Simulated(2)
    job.train()
    job.ranks[0].enter("all_gather", at=40)
    job.ranks[1].enter()
    job.ranks[1].activity = "backward"
    assert verdict(job) == (
        "CollectiveMismatch",
        "Rank 1 is in all_reduce #21 during backward at train.py:20 in main, but rank 0 "
        "(train-worker-0 on node0) is in all_gather #21 at train.py:40 in main.",
        ["0"],
    )


def test_uneven_batches_without_the_flight_recorder():
    job = Simulated(2)
    job.train()
    job.ranks[0].be(line(40), activity="communicating", call="barrier", waits=True)
    job.ranks[1].be(line(20), activity="backward", call="backward", waits=True)
    assert verdict(job)[::2] == ("CollectiveMismatch", ["0"])


def test_a_gather_of_tensors_of_different_sizes(job):
    for index, rank in enumerate(job.ranks):
        rank.enter("all_gather", inputs="Long[8, 31]" if index == 2 else "Long[8, 40]")
    assert verdict(job)[::2] == ("CollectiveMismatch", ["2"])


def test_ranks_that_all_wait_to_receive_do_not_blame_the_network():
    job = Simulated(2)
    job.train()
    for index, rank in enumerate(job.ranks):
        rank.be(line(30 + index), activity="communicating", call="recv", waits=True)
    assert verdict(job)[:2] == (
        "CollectiveMismatch",
        "No rank sends. Rank 0 (train-worker-0 on node0) waits in recv at train.py:30 in main. "
        "Rank 1 (train-worker-1 on node1) waits in recv at train.py:31 in main.",
    )


def test_a_rank_that_got_through_with_another_size(job):
    job.hold_up(2)
    job.ranks[2].enter(inputs="Float[2]")
    passed = {**job.ranks[2].operations[0], "finished": True}
    job.ranks[2].enter()
    job.ranks[2].operations.append(passed)
    assert verdict(job) == (
        "CollectiveMismatch",
        "Ranks 0, 1 and 3 are in all_reduce #21 with Float[4] at train.py:20 in main, but rank 2 "
        "(train-worker-2 on node2) called it with Float[2].",
        ["2"],
    )


def test_sizes_may_differ_in_all_to_all_and_then_nobody_is_blamed(job):
    for index, rank in enumerate(job.ranks):
        rank.enter("all_to_all", inputs=f"Float[{index}]")
    assert verdict(job) == (
        "RankStuck",
        "Ranks 0-3 wait in all_to_all at train.py:20 in main. No rank is elsewhere, so suspect "
        "the network or a device.",
        [],
    )


def test_ranks_that_are_all_blocked_in_their_own_code(job):
    for rank in job.ranks:
        rank.be(line(88, "load_batch"))
    reason, message, pods = verdict(job)
    assert (reason, pods) == ("RankStuck", [])
    assert message.startswith("No rank makes progress. Ranks 0-3 (")


def test_a_single_process_that_raised_and_lingers():
    job = Simulated(1, joined=False, rank=None)
    job.wait(3)
    job.ranks[0].be(activity="exiting", raised=RAISED)
    assert verdict(job)[1] == (
        "train-worker-0 on node0 raised KeyError: 'x' at train.py:7 in parse, and has not exited."
    )


@pytest.mark.parametrize("in_framework", [True, False])
def test_the_odd_one_out_by_stacks_alone(in_framework):
    job = Simulated(3, joined=False, by_stack=True, rank=None)
    job.train()
    for rank in job.ranks:
        rank.be(line(20), waits=in_framework, call="jax" * in_framework)
    job.ranks[1].be(line(88, "load_batch"), "running")
    reason, message, pods = verdict(job)
    assert (reason, pods) == ("RankStuck", ["1"])
    assert message.startswith("train-worker-0 and train-worker-2 ")
    assert message.endswith("is at train.py:88 in load_batch.")


JOINING = "wait in init_process_group at train.py:5 in main. "


@pytest.fixture
def meeting():
    job = Simulated(3, joined=False)
    for rank in job.ranks:
        rank.join()
    return job


def test_a_rank_that_has_not_joined(meeting):
    meeting.ranks[1].be(line(2, "download"))
    assert verdict(meeting, 20) == (
        "RendezvousStuck",
        f"Ranks 0 and 2 {JOINING}Rank 1 (train-worker-1 on node1) has not joined, and is at "
        "train.py:2 in download. From ranks 0, 1 and 2, train-lead resolves and its port 23456 "
        "answers.",
        ["1"],
    )


def test_a_rank_that_has_not_joined_and_could_not(meeting):
    meeting.ranks[1].join(result="unresolved")
    meeting.ranks[1].be(line(2, "download"))
    assert verdict(meeting, 20)[1].endswith(
        "From rank 1 (train-worker-1 on node1), the name train-lead does not resolve."
    )


@pytest.mark.parametrize(
    ("worlds", "words"),
    [
        ((4, 4, 4), "The world size is 4, but the job has 3 ranks."),
        ((3, 3, 4), "Their world sizes differ: 3 for ranks 0 and 1; 4 for rank 2."),
        ((3, 3, 3), "something between the pods blocks their connections."),
    ],
)
def test_a_wrong_world_size(meeting, worlds, words):
    for rank, world in zip(meeting.ranks, worlds, strict=True):
        rank.world = world
    assert verdict(meeting, 20)[1].endswith(words)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("unresolved", "the name train-lead does not resolve."),
        ("silent", "train-lead resolves, but its port 23456 does not answer."),
        ("refused", "train-lead resolves, but nothing listens on its port 23456."),
    ],
)
def test_a_cut_network_is_explained_by_the_pod_that_is_cut_off(meeting, result, words):
    meeting.cut(2)
    meeting.ranks[2].join(result=result)
    _, message, pods = verdict(meeting, 35)
    assert "train-worker-2 on node2 has not been in contact with the lead." in message
    assert pods == ["2"]
    own = decode_report(merge({"worker-2": {"ranks": [meeting.ranks[2].details()]}}))
    (found,) = diagnose(meeting.report(), meeting.replicas, [own])
    assert found.message == (
        f"Ranks 0, 1 and 2 {JOINING}From rank 2 (train-worker-2 on node2), {words}"
    )
    assert found.pods == ("train-worker-2",)


def test_an_elastic_jobs_spare_launcher_is_not_the_cause_of_a_hang(job):
    job.hold_up(2)
    job.ranks[3].join("torchrun's rendezvous", rank=None, launcher=True, joined=False, counts={})
    for rank in job.ranks:
        rank.world = 3
    assert verdict(job)[::2] == ("RankStuck", ["2"])


def test_stacks_are_merged_with_the_odd_one_first(job):
    job.hold_up(2)
    pods = {n: {"ranks": [rank.details()]} for n, rank in zip(job.names, job.ranks, strict=True)}
    shown = describe(decode_report(merge(pods)), job.replicas)
    assert [each.ranks for each in shown] == [(2,), (0, 1, 3)]
    assert shown[0].title == "Rank 2 (train-worker-2 on node2) is at train.py:88 in load_batch"


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("KeyError: 'label'", "ReplicaFailed"),
        ("ModuleNotFoundError: No module named 'apex'", "ModuleMissing"),
        ("OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "GPUOutOfMemory"),
    ],
)
def test_an_uncaught_exception_has_the_reason_that_it_would_in_a_log(error, reason):
    cause = cause_of(Uncaught(error, 3, Frame("train.py", 7, "parse", True)))
    assert (cause.reason.name, cause.error, cause.rank, cause.line) == (reason, error, 3, 7)


MEMBER = {"members": [["worker-0", 0]]}


@pytest.mark.parametrize(
    "report",
    [
        [],
        {"stuck": -1},
        {"groups": [{"members": []}]},
        {"groups": [{**MEMBER, "call": "x" * 401}]},
        {"groups": [MEMBER] * 65},
        {"groups": [{**MEMBER, "ranks": [[9, 2]]}]},
        {"groups": [{**MEMBER, "ranks": [[0, 100_000]] * 6}]},
    ],
)
def test_a_report_out_of_bounds_is_refused(report):
    with pytest.raises(ValueError, match="not a monitor's report"):
        decode_report(json.dumps(report).encode())


@pytest.mark.parametrize("activity", ["", "joining", "communicating", "newer"])
@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize("ranks", [[], [[0, 0]], [[2, 9]]])
def test_a_report_that_contradicts_itself_is_still_only_worded(activity, waits, ranks):
    group = {**MEMBER, "activity": activity, "waits": waits, "ranks": ranks, "state": "newer"}
    wait = {"group": "0", "operation": "x", "number": 1, "ranks": ranks, "absent": ranks}
    for operations in ([], [wait], [wait, {**wait, "operation": "y"}]):
        facts = {"stuck": 9, "groups": [group], "waits": operations, "missing": ["a"], "new": 1}
        report = decode_report(facts)
        assert all(found.message for found in diagnose(report, {}))
        assert describe(report, {})
