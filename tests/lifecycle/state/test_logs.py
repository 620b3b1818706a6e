import pytest
from msgspec import structs

from drawbar.findings.evidence import best_output
from drawbar.findings.logs import read_cause
from drawbar.lifecycle.reconcile import plan
from drawbar.lifecycle.state.logs import MAX_READS
from drawbar.model.logs import LogKey
from tests.support.jobs import manifest, pytorch, role
from tests.support.world import PEER_LOST, World

SUMMARY = "The launcher is shutting down\n"


def raised(error):
    return (
        f'Traceback (most recent call last):\n  File "/app/fit.py", line 3, in <module>\n{error}\n'
    )


OUT_OF_MEMORY = raised("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB")


def asked(world):
    job = structs.replace(world.job, status=world.status)
    return plan(job, world.observe(), world.now, world.site).read_first.logs


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
def test_the_log_gives_the_reason_that_the_termination_message_lacks(policy):
    world = World(pytorch(2, policy)).run().log("worker-1", OUT_OF_MEMORY + SUMMARY)
    (failure,) = world.exit("worker-1", 1, SUMMARY).settle().status.failures
    assert failure.reason == "GPUOutOfMemory"
    assert "Tried to allocate" in failure.output


def test_an_unreadable_log_leaves_the_termination_message():
    world = World(pytorch()).run().exit("worker-1", 1, OUT_OF_MEMORY).settle()
    assert [f.reason for f in world.status.failures] == ["GPUOutOfMemory"]


def test_each_restart_in_place_is_judged_by_its_own_log():
    world = World(manifest("TFJob", Worker=role(1, "OnFailure"))).run()
    world.log("worker-0", OUT_OF_MEMORY + SUMMARY).exit("worker-0", 1, SUMMARY)
    world.restart("worker-0").log("worker-0", raised("KeyError: 'x'") + SUMMARY)
    assert [(s.key.restart, s.is_previous) for s in asked(world)] == [(0, True)]
    world.settle().exit("worker-0", 1, SUMMARY).restart("worker-0", back_off=True).settle()
    first, second = world.status.failures
    assert first.reason == "GPUOutOfMemory"
    assert "KeyError" in second.output


def test_the_logs_tell_the_cause_from_many_peers_that_were_reported_before_it():
    world = World(pytorch(20)).run()
    for index in range(20):
        error = OUT_OF_MEMORY if index == 19 else raised(PEER_LOST)
        world.log(f"worker-{index}", error + SUMMARY).exit(f"worker-{index}", 1, SUMMARY)
    assert [f.pod for f in world.settle().status.failures] == ["job-worker-19"]


def test_few_logs_are_read_when_many_pods_fail_at_once():
    world = World(
        manifest("TFJob", Worker=role(100, "ExitCode"), settings={"restart": "replica"})
    ).run()
    for name in world.names():
        world.log(name, OUT_OF_MEMORY + SUMMARY).exit(name, 137, SUMMARY)
    assert len(asked(world)) == MAX_READS
    assert all("Tried to allocate" in f.output for f in world.settle().status.failures)
    assert len(world.excerpts) < 20


def test_no_log_is_read_of_a_running_job_or_of_a_disruption():
    world = World(pytorch(2, "OnFailure")).run().wait(600)
    world.evict("worker-0").exit("worker-0", 143).recover()
    assert (world.status.disruptions, world.excerpts) == (1, {})


def test_a_log_is_asked_for_by_its_pod_container_and_restart():
    world = World(pytorch()).run().exit("worker-1", 1)
    uid = world.pod("worker-1")["metadata"]["uid"]
    assert [source.key for source in asked(world)] == [LogKey(uid, "pytorch", 0)]


@pytest.mark.parametrize(
    ("log", "message", "expected"),
    [
        (OUT_OF_MEMORY + SUMMARY, SUMMARY[4:], "Tried to allocate"),
        (OUT_OF_MEMORY, raised("KeyError: 'own'"), "KeyError: 'own'"),
        ("shard 7\n" + raised("KeyError: 'own'") + SUMMARY, raised("KeyError: 'own'"), "shard 7"),
        (raised("ConnectionError: tracker") + "step 1\n" * 30, "loss diverged", "loss diverged"),
        ("step 1\nstep 2\n", "数据集损坏", "数据集损坏"),
        (OUT_OF_MEMORY, "step 12 of 90", "Tried to allocate"),
        ("loading\n", "the licence has expired", "the licence has expired"),
        ("", "exec failed", "exec failed"),
        (OUT_OF_MEMORY, "", "Tried to allocate"),
    ],
)
def test_a_message_of_the_container_outranks_the_log_if_it_says_as_much(log, message, expected):
    assert expected in best_output(log, message)


def in_rank(rank, text):
    return "".join(f"[rank{rank}]: {line}\n" for line in text.splitlines())


CAUGHT = "KeyError: Caught KeyError in DataLoader worker process 0."
FROM_WORKER = raised(CAUGHT) + "Original " + raised("KeyError: 'label'")
LOADING = "RuntimeError: Error(s) in loading state_dict for Net:"
LOST = "RuntimeError: Connection closed by peer"
KILLED = (
    "Root Cause (first observed failure):\n  rank : 1 (local_rank: 1)\n  exitcode : -9 (pid: 7)\n"
)


@pytest.mark.parametrize(
    ("log", "seen", "expected"),
    [
        (in_rank(0, FROM_WORKER), CAUGHT, "KeyError: 'label'"),
        (in_rank(1, FROM_WORKER), CAUGHT, "KeyError: 'label'"),
        (in_rank(1, raised(LOADING) + "\tMissing key(s): bias"), LOADING, "Missing key(s)"),
        (in_rank(0, raised(LOST)) + KILLED, LOST, "SIGKILL"),
        (in_rank(1, raised("OSError: later")), "KeyError: 'first'", "KeyError: 'first'"),
        (in_rank(0, raised(LOST)), "KeyError: 'first'", "KeyError: 'first'"),
    ],
)
def test_the_monitors_one_line_hides_no_deeper_cause_in_the_log(log, seen, expected):
    assert expected in read_cause(best_output(log, in_rank(0, raised(seen)))).error
