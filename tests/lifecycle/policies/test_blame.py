"""Who is named as the cause of a failure, and that naming them decides nothing."""

import pytest

from drawbar.model.probes import ProbeKill
from tests.support.jobs import elastic, manifest, pytorch, role
from tests.support.world import PEER_LOST, World


def traceback(error):
    return f'Traceback (most recent call last):\n  File "/app/fit.py", line 9, in step\n{error}\n'


OWN = traceback("KeyError: 'mask'")
LOST = traceback(PEER_LOST)
UNMOUNTED = traceback("OSError: [Errno 5] Input/output error: '/mnt/a'")
PROBE = {"exec": {"command": ["false"]}}
CACHE = {"name": "cache", "image": "cache:1", "resources": {"limits": {"memory": "64Mi"}}}
SIDECARS = {
    "ordinary": {"containers": [CACHE]},
    "native": {"initContainers": [{**CACHE, "restartPolicy": "Always"}]},
}


def blamed(world):
    failure = world.settle().status.failures[-1]
    return failure.pod.removeprefix("job-"), failure.reason


def lone(restart="Never", policy=None, **more):
    return World(manifest("PyTorchJob", Master=role(1, restart, **more), policy=policy)).run()


def kill_by_probe(world, probe="liveness", container="pytorch", time=None):
    """The kubelet's Event is there for whichever exit the plan asks about."""
    kill = ProbeKill(container, probe, *[time or world.now] * 2, "no heartbeat")
    world.facts["probe_kills"] = {key: [kill] for key in world.think().read_first.events}
    return world.settle()


@pytest.mark.parametrize("restart", ["Never", "OnFailure"])
def test_a_rank_that_raised_and_still_runs_is_blamed_and_not_the_peer_that_lost_it(restart):
    world = World(pytorch(2, restart)).run().log("worker-1", OWN).log("worker-0", "step 4\n")
    world.exit("master-0", 1, LOST).wait(3)
    assert blamed(world) == ("worker-1", "ReplicaFailed")
    assert world.reasons[0] == "ReplicaFailed" and "PeerLost" not in world.reasons
    told = [world.status.conditions[-1].message, world.finding("ReplicaFailed").message]
    told += [e.message for e in world.events if e.reason.endswith(("JobFailed", "JobRestarting"))]
    assert len(told) == 3 and all("job-worker-1" in each and "'mask'" in each for each in told)


@pytest.mark.parametrize(
    ("code", "output", "ending", "reason"),
    [
        (1, OWN, None, "ReplicaFailed"),
        (137, "", "OOMKilled", "OOMKilled"),
        (139, "", None, "ReplicaFailed"),
    ],
)
def test_the_blame_moves_to_a_rank_that_exits_after_the_job_has_failed(
    code, output, ending, reason
):
    world = World(pytorch(1, "Never")).run().exit("master-0", 1, LOST).wait(40)
    assert (world.state, blamed(world)) == ("Failed", ("master-0", "PeerLost"))
    before = world.status
    world.exit("worker-0", code, output, reason=ending)
    assert blamed(world) == ("worker-0", reason)
    assert world.status.failures[-1].counted.pod == "job-master-0"
    assert "1 Worker replica(s) failed" in world.status.condition("Failed").message
    assert (world.status.completion_time, world.status.retries) == (before.completion_time, 0)


def test_a_rank_that_was_blamed_for_its_log_gets_its_exit_code_later():
    world = World(pytorch(1, "Never")).run().log("worker-0", OWN).exit("master-0", 1, LOST).wait(9)
    assert world.status.failures[-1].exit_code is None
    assert world.exit("worker-0", 7, OWN).settle().status.failures[-1].exit_code == 7


@pytest.mark.parametrize(
    ("output", "pod"),
    [
        (OWN, "worker-0"),
        ("step 4\n", "master-0"),
        (LOST, "master-0"),
        (traceback("KeyboardInterrupt"), "master-0"),
        (traceback("api.SignalException: Process 1 got signal: 15"), "master-0"),
    ],
)
def test_a_pod_that_the_restart_stops_is_blamed_only_for_an_error_of_its_own(output, pod):
    world = World(pytorch(1, "OnFailure")).run().exit("master-0", 1, LOST).wait(5)
    assert world.terminating() == ["worker-0"]
    assert blamed(world.exit("worker-0", 137, output))[0] == pod
    assert (world.status.retries, len(world.status.failures)) == (1, 1)


def test_in_a_large_job_the_peer_whose_address_is_given_is_read_first():
    world = World(pytorch(40, "Never")).run().log("worker-33", OWN)
    address = world.pod("worker-33")["status"]["podIP"]
    world.exit("master-0", 1, LOST.replace("10.0.0.7", address)).wait(3)
    assert blamed(world)[0] == "worker-33"


@pytest.mark.parametrize("job", [pytorch(2, "OnFailure"), elastic(restart="OnFailure")])
def test_what_the_logs_show_changes_no_count_and_no_action(job):
    def play(log):
        world = World(job).run().log("worker-1", log).exit("worker-0", 1, LOST).wait(10)
        first = blamed(world)[0]
        world.exit("worker-1", 1).wait(10).recover()
        return first, (world.status.retries, world.status.attempt, world.actions)

    (read, with_log), (unread, without) = play(OWN), play("")
    assert (read, unread) == ("worker-1", "worker-0")
    assert with_log == without


def test_an_old_crash_of_a_peer_is_not_the_cause_of_a_later_loss():
    world = World(elastic(restart="OnFailure")).run()
    world.exit("worker-1", 1, OWN).settle().restart("worker-1").wait(300)
    assert blamed(world.exit("worker-2", 1, LOST).wait(5)) == ("worker-2", "PeerLost")


@pytest.mark.parametrize("kind", SIDECARS)
def test_a_dead_sidecar_is_the_cause_of_the_trainers_io_error(kind):
    world = lone(pod=SIDECARS[kind]).wait(5)
    world.exit("master-0", 137, reason="OOMKilled", container="cache").wait(900)
    assert world.reasons == ["SidecarOOMKilled"]
    assert blamed(world.exit("master-0", 1, UNMOUNTED)) == ("master-0", "SidecarOOMKilled")
    (finding,) = world.status.findings
    assert all(finding.message.count(each) == 1 for each in ("cache", "64Mi", "Input/output"))


def test_the_programs_own_error_stays_the_cause_beside_a_dead_sidecar():
    world = lone(pod=SIDECARS["ordinary"]).exit("master-0", 2, container="cache").wait(5)
    assert blamed(world.exit("master-0", 1, OWN)) == ("master-0", "ReplicaFailed")
    assert world.reasons == ["ReplicaFailed", "SidecarFailed"]


@pytest.mark.parametrize("kind", SIDECARS)
def test_a_success_keeps_the_finding_about_its_sidecar_when_the_pod_is_gone(kind):
    world = lone(pod=SIDECARS[kind], policy={"cleanPodPolicy": "All"}).wait(5)
    world.exit("master-0", 3, "token expired", container="cache").wait(20).exit("master-0")
    world.settle().finish_deletions().wait(300).watch.histories.clear()
    assert (world.settle().state, world.names(), world.reasons) == (
        "Succeeded",
        [],
        ["SidecarFailed"],
    )


@pytest.mark.parametrize(
    ("kind", "code"), [("ordinary", 0), ("ordinary", 143), ("native", 137), ("native", 1)]
)
def test_a_sidecar_that_is_stopped_with_the_trainer_is_no_fault(kind, code):
    world = (
        lone(pod=SIDECARS[kind]).wait(30).exit("master-0").exit("master-0", code, container="cache")
    )
    assert (world.settle().state, world.reasons) == ("Succeeded", [])


def test_a_native_sidecar_that_holds_the_start_up_is_the_only_finding():
    world = World(manifest("PyTorchJob", Master=role(pod=SIDECARS["native"]))).settle()
    world.exit("master-0", 137, reason="OOMKilled", container="cache").wait(60)
    (status,) = world.pod("master-0")["status"]["initContainerStatuses"]
    waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
    status |= {"lastState": status["state"], "state": waiting, "restartCount": 3}
    assert world.settle().reasons == ["SidecarOOMKilled"]
    assert "keeps restarting" in world.status.findings[0].message


def test_a_sidecar_that_came_back_is_reported_only_for_a_while():
    world = lone("OnFailure", pod=SIDECARS["ordinary"]).wait(5)
    world.exit("master-0", 1, container="cache").restart("master-0")
    assert world.wait(60).reasons == ["SidecarFailed"]
    assert world.wait(600).reasons == []


@pytest.mark.parametrize("probe", ["liveness", "startup"])
@pytest.mark.parametrize(("code", "state"), [(137, "Failed"), (143, "Failed"), (0, "Succeeded")])
def test_a_probes_kill_is_said_even_if_its_event_is_read_late(probe, code, state):
    world = lone(**{f"{probe}Probe": PROBE}).wait(30).exit("master-0", code).settle()
    assert (kill_by_probe(world, probe).state, world.reasons) == (state, ["ProbeFailed"])
    assert f"{probe} probe" in world.status.findings[0].message
    assert "no heartbeat" in world.status.findings[0].message


def test_a_probes_kill_of_an_earlier_run_explains_nothing():
    world = lone(livenessProbe=PROBE).wait(30).exit("master-0", 1, OWN)
    assert blamed(kill_by_probe(world, time=world.now - 100)) == ("master-0", "ReplicaFailed")


def test_nothing_is_read_for_a_plain_command_with_no_probe():
    world = lone(command=["python", "fit.py"]).exit("master-0")
    assert not world.think().read_first.events and not world.excerpts


def test_an_oom_kill_behind_exit_0_is_said_with_the_limit():
    world = lone(resources={"limits": {"memory": "1Gi"}}).exit("master-0", 0, reason="OOMKilled")
    assert (world.wait(300).settle().state, world.reasons) == ("Succeeded", ["OOMKilled"])
    assert "1Gi" in world.status.findings[0].remedy


def test_an_oom_kill_that_a_retry_got_over_leaves_no_finding():
    world = lone("OnFailure").exit("master-0", 137, reason="OOMKilled").settle()
    assert world.restart("master-0").exit("master-0").wait(5).settle().reasons == []


@pytest.mark.parametrize(
    ("log", "reasons"),
    [
        (OWN, ["TracebackBeforeSuccess"]),
        (OWN + "".join(f"step {n} loss 0.3\n" for n in range(40)), []),
        ("Exception ignored in: <function Loader.__del__ at 0x7f>\n" + OWN, []),
        ("warning: No module named 'apex'\n", []),
    ],
)
def test_a_traceback_behind_a_pipe_is_said(log, reasons):
    world = lone(command=["sh", "-c", "python fit.py | tee log"]).log("master-0", log)
    assert (world.exit("master-0").wait(300).settle().state, world.reasons) == (
        "Succeeded",
        reasons,
    )


def test_a_revision_reports_no_exit_again():
    world = lone(livenessProbe=PROBE).wait(30).exit("master-0", 137).settle()
    assert blamed(kill_by_probe(world)) == ("master-0", "ProbeFailed")
    assert [event.reason for event in world.events].count("ExitedWithCode") == 1
