import pytest
from msgspec import structs

from drawbar.lifecycle.actions import Create, Delete
from drawbar.model.runs import NOT_STARTED, latest_run, of_attempt
from drawbar.model.settings import Settings
from tests.support.jobs import elastic, manifest, role
from tests.support.monitored import COMMAND, SITE, monitored_job
from tests.support.supervised import Supervised
from tests.support.world import PEER_LOST

PODS = ["master-0", "worker-0", "worker-1"]
IN_PLACE = {"restart": "in-place"}
KEY_ERROR = "Traceback (most recent call last):\n  File \"t.py\", line 3, in f\nKeyError: 'label'\n"


def running(restart="OnFailure", settings=None, **more):
    job = monitored_job(restart, settings={**IN_PLACE, **(settings or {})}, **more)
    world = Supervised(job, SITE).run().wait(60)
    world.first = uids(world)
    return world


def uids(world):
    return {name: world.pod(name)["metadata"]["uid"] for name in world.names()}


def kept(world):
    return [name for name, uid in uids(world).items() if uid == world.first[name]]


def started(world, attempt):
    return sorted(name for name, number in world.runs if number == attempt)


def why_new_pods(world):
    assert kept(world.recover()) == [] and world.state == "Running"
    return world.finding("RestartedInNewPods").message


def test_a_failure_restarts_every_program_at_once_in_its_pod():
    world = running()
    world.actions.clear()
    status = world.exit("worker-1", 1, KEY_ERROR).settle().status
    assert (world.state, status.attempt, status.retries, status.findings) == ("Running", 1, 1, ())
    assert started(world, 1) == kept(world) == PODS
    assert not any(isinstance(action, Create | Delete) for action in world.actions)
    (failure,) = status.failures
    assert (failure.attempt, failure.pod, failure.exit_code) == (0, "job-worker-1", 1)
    assert (failure.error, failure.location) == ("KeyError: 'label'", "t.py:3 in f")
    assert [past.attempt for past in status.past_attempts] == [0]
    for name in PODS:
        world.exit(name)
    assert world.settle().state == "Succeeded"


def test_an_order_never_goes_before_the_status_that_it_follows_from():
    world = running().exit("worker-1", 1)
    steps = []
    while world.step():
        steps.append((world.plan.orders.order.action, world.plan.urgent, world.state))
    assert steps[:2] == [("stop", True, "Restarting"), ("start", True, "Restarting")]


def test_the_cause_is_read_from_this_attempts_part_of_the_log():
    world = running().log("worker-0", KEY_ERROR).exit("worker-0", 1).wait(60)
    world.log("worker-0", "--- drawbar: attempt 1 ---\nstep 9\n").exit("worker-0", 1).settle()
    first, second = world.status.failures
    assert (first.error, second.error, second.output) == ("KeyError: 'label'", "", "step 9\n")


def test_a_log_is_cut_at_its_marks():
    lines = ["a", "50%--- drawbar: attempt 1 ---", "b", "--- drawbar: attempt 3 ---", "c"]
    assert [of_attempt(lines, n, str) for n in (0, 1, 3)] == [["a"], ["b"], ["c"]]
    assert latest_run("\n".join(lines)) == "c"


def test_a_rank_that_only_lost_its_peer_is_not_blamed():
    world = running().exit("master-0", 1, PEER_LOST).wait(1)
    assert world.status.attempt == 0
    status = world.exit("worker-1", 137).settle().status
    assert ([f.pod for f in status.failures], status.retries) == (["job-worker-1"], 1)


def test_a_failure_comes_before_the_success_that_followed_it():
    world = running().exit("worker-0", 1)
    world.now += 1
    assert world.exit("master-0").settle().state == "Running"
    assert started(world, 1) == kept(world) == PODS


def test_the_leads_success_comes_before_a_peer_that_lost_it():
    world = running().exit("worker-0", 1, PEER_LOST).wait(1).exit("master-0").exit("worker-1")
    assert (world.wait(5).state, world.status.retries) == ("Succeeded", 0)


@pytest.mark.parametrize("job", [{"restart": "Never"}, {"policy": {"backoffLimit": 0}}])
def test_a_failure_that_ends_the_job_is_let_go_at_once(job):
    world = running(**job).exit("worker-0", 3).settle()
    assert (world.state, world.status.replica_statuses["Worker"].failed) == ("Failed", 1)
    assert world.pod("worker-0")["status"]["phase"] == "Failed"
    assert world.wait(60).plan.orders is None


def test_nothing_starts_until_every_program_has_gone():
    world = running()
    world.slow.add("worker-1")
    assert started(world.exit("worker-0", 1).wait(29), 1) == []
    world.slow.clear()
    assert started(world.settle(), 1) == kept(world) == PODS


def test_faults_a_minute_apart_never_back_off():
    world = running()
    for attempt in range(1, 9):
        assert started(world.exit(PODS[attempt % 3], 137).settle(), attempt) == PODS
        world.wait(60)


@pytest.mark.parametrize("lost", ["worker-0", "master-0"])
def test_an_evicted_pod_is_replaced_alone(lost):
    world = running().evict(lost).wait(100)
    assert started(world, 1) == [] and world.terminating() == [lost]
    status = world.recover().status
    assert (world.state, status.attempt, status.retries, status.disruptions) == ("Running", 1, 0, 1)
    assert started(world, 1) == PODS and kept(world) == [name for name in PODS if name != lost]
    assert world.env(lost)["DRAWBAR_ATTEMPT"] == "1"
    assert [pod.name for pod in world.plan.orders.pods] == ["job-master-0"]
    assert started(world.wait(60).exit("worker-1", 1).settle(), 2) == PODS


def test_the_others_wait_for_a_new_lead_and_are_given_its_address():
    world = running().evict("master-0").settle().finish_deletions().wait(600)
    assert started(world, 1) == [] and world.state == "Restarting"
    world.run()
    assert world.programs["worker-1"].lead == world.pod("master-0")["status"]["podIP"]
    assert "MASTER_ADDR" in world.env("worker-1")["DRAWBAR_MONITOR_LEAD_VARIABLES"].split(",")


@pytest.mark.parametrize("reason", ["OOMKilled", "Error"])
def test_a_container_that_is_killed_whole_is_replaced_alone(reason):
    world = running().exit("worker-0", 137, reason=reason).recover()
    assert (kept(world), world.status.retries) == (["master-0", "worker-1"], 1)


def test_a_pod_with_a_dead_sidecar_is_replaced_alone():
    world = running(pod={"containers": [{"name": "cache", "image": "cache"}]})
    world.exit("worker-0", 1, container="cache").exit("worker-0", 1).recover()
    assert kept(world) == ["master-0", "worker-1"]


def test_a_pod_with_a_faulty_gpu_is_replaced_alone():
    fault = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
    world = running().exit("worker-0", 1, fault).recover()
    assert (kept(world), started(world, 1)) == (["master-0", "worker-1"], PODS)
    assert "node-of-worker-0" in str(world.pod("worker-0")["spec"]["affinity"])


def test_a_pod_that_is_lost_while_the_programs_stop_costs_nothing_more():
    world = running()
    world.slow.add("worker-1")
    world.exit("worker-0", 1).wait(5).delete("worker-1", force=True).recover()
    assert (world.state, world.status.attempt, world.status.restarts) == ("Running", 1, 1)
    assert kept(world) == ["master-0", "worker-0"]


def test_a_lost_node_gives_the_retry_back():
    world = running(settings={"lost-node-timeout": "10s"})
    world.deaf.add("worker-1")
    world.exit("worker-0", 1, PEER_LOST).wait(10).lose_node("worker-1").wait(11)
    world.deaf.clear()
    status = world.recover().status
    assert (kept(world), status.retries, status.disruptions) == (["master-0", "worker-0"], 0, 1)


def test_without_the_monitor_it_gets_new_pods():
    world = running(settings={"monitor": "false"}).exit("worker-0", 1)
    assert "job-master-0 has no monitor" in why_new_pods(world)
    assert "RestartedInNewPods" in [event.reason for event in world.events]


def test_with_no_answer_it_gets_new_pods():
    world = running()
    world.deaf.add("worker-1")
    world.exit("worker-0", 1).wait(20).deaf.clear()
    assert "the monitor in job-worker-1 did not answer" in why_new_pods(world)
    assert (world.status.attempt, world.status.retries) == (1, 1)


def test_with_a_process_that_cannot_be_killed_it_gets_new_pods():
    world = running()
    world.slow.add("worker-1")
    assert "could not be killed" in why_new_pods(world.exit("worker-0", 1).wait(50))


def test_with_an_edited_template_it_gets_new_pods():
    def change(spec):
        spec["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["image"] = "new"

    assert "template of Worker" in why_new_pods(running().edit(change).exit("worker-0", 1))


def test_after_a_restart_that_fails_at_once_it_gets_new_pods_and_then_tries_again():
    world = running().exit("worker-0", 1).wait(5).exit("worker-0", 1)
    assert "failed within 30s" in why_new_pods(world)
    world.first = uids(world.wait(60))
    assert kept(world.exit("worker-0", 1).settle()) == PODS
    assert "RestartedInNewPods" not in world.reasons


@pytest.mark.parametrize("passes", range(3))
@pytest.mark.parametrize("has_sent", [False, True])
def test_with_no_operator_it_gets_new_pods_for_the_same_one_retry(passes, has_sent):
    world = running(policy={"backoffLimit": 1}).exit("worker-0", 1)
    for number in range(passes):
        world.store((planned := world.think()).status)
        if has_sent or number + 1 < passes:
            world.send_orders(planned.orders)
    world.close_tunnels()
    world.now += 100
    if (passes, has_sent) == (2, True):
        assert kept(world.settle()) == PODS
    else:
        assert "before an order of the operator reached it" in why_new_pods(world)
    assert (world.state, world.status.restarts) == ("Running", 1)


def test_a_container_that_never_started_again_is_known_whatever_its_log_says():
    world = running().log("worker-0", KEY_ERROR).exit("worker-0", 1)
    world.step()
    world.store(world.think().status)
    world.close_tunnels()
    world.now += 100
    world.expire()
    assert NOT_STARTED in str(world.pod("worker-0")["status"])
    assert len(world.recover().status.failures) == 1


@pytest.mark.parametrize("edit", ["suspend", "resize"])
def test_an_edit_in_the_midst_of_it_gets_new_pods(edit):
    world = running()
    world.slow.add("worker-1")
    world.exit("worker-0", 1).wait(2)
    world.suspend().settle().suspend(False) if edit == "suspend" else world.scale(1)
    assert (kept(world.recover()), world.state, world.status.restarts) == ([], "Running", 1)


def test_mxnets_servers_restart_with_their_workers():
    roles = {
        name: role(1, "OnFailure", command=COMMAND) for name in ("Scheduler", "Server", "Worker")
    }
    world = Supervised(manifest("MXJob", settings=IN_PLACE, **roles), SITE).run()
    world.exit("worker-0", 1).exit("server-0").exit("scheduler-0").settle()
    assert started(world, 1) == ["scheduler-0", "server-0", "worker-0"] and not world.terminating()


def test_as_a_default_it_leaves_an_elastic_job_as_it_was():
    site = structs.replace(SITE, defaults=Settings(restart="in-place", monitor=True))
    job = elastic(restart="OnFailure")
    assert Supervised(job, site).run().pod("worker-1")["spec"]["restartPolicy"] == "OnFailure"
    assert Supervised(monitored_job(), site).run().exit("worker-0", 1).settle().state == "Running"


def test_a_failure_before_any_status_was_written_is_restarted_in_place():
    world = Supervised(monitored_job(settings={**IN_PLACE, "start-gate": "false"}), SITE)
    unwritten = world.status
    world.first, world.status = uids(world.settle()), unwritten
    world.start(*PODS).exit("worker-1", 255, reason="Unknown").recover()
    assert (started(world, 1), kept(world)) == (PODS, ["master-0", "worker-0"])


def test_no_exit_is_held_in_a_group_that_has_a_pod_with_no_monitor():
    roles = {"Master": role(1, "OnFailure", command=COMMAND), "Worker": role(1, "OnFailure")}
    world = Supervised(manifest("PyTorchJob", settings=IN_PLACE, **roles), SITE).run()
    world.first = uids(world)
    assert world.exit("master-0", 1).pod("master-0")["status"]["phase"] == "Failed"
    assert "job-worker-0 has no monitor" in why_new_pods(world)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"lifecycle": {"postStart": {"exec": {"command": ["mount-bucket"]}}}}, "postStart hook"),
        ({"command": ["sh", "-c", "python a.py; pkill -f board"]}, "kills other processes"),
        ({"command": ["sh", "-c", "ps | grep board | xargs kill"]}, "kills other processes"),
    ],
)
def test_a_container_that_cannot_start_again_as_it_began_gets_a_new_pod(fields, why):
    job = monitored_job("OnFailure", settings=IN_PLACE)
    job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0] |= fields
    world = Supervised(job, SITE).run().wait(60)
    world.first = uids(world)
    assert why in why_new_pods(world.exit("master-0", 1, KEY_ERROR))
