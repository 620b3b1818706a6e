import msgspec
import pytest

from drawbar.lifecycle.policies.findings import ALLOWANCE_SECONDS
from drawbar.model.observed import NAME_TAKEN, PodEvent
from tests.support.jobs import elastic, pytorch, role
from tests.support.world import World

GPUS = {"limits": {"nvidia.com/gpu": 8}}
NO_GPUS = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."


def test_an_ordinary_start_has_no_findings():
    world = World(pytorch()).wait(3).start("worker-0", "worker-1").wait(3).run()
    assert (world.reasons, world.events) == ([], [])


def test_the_cause_stands_before_the_pods_that_wait_for_it():
    world = World(pytorch(500)).settle().start(*(f"worker-{n}" for n in range(500)))
    world.hold("master-0", "ErrImagePull", 'failed to pull "trainer:1": not found').settle()
    cause, waiting = world.status.findings
    assert (world.status.reason, cause.pods) == ("ImagePullFailed", ("job-master-0",))
    assert (waiting.reason, waiting.count, len(waiting.pods)) == ("WaitingAtGate", 500, 5)
    assert waiting.message == "Waiting for job-master-0 to start."
    assert len(msgspec.json.encode(world.status)) < 3000


def test_a_finding_gives_one_event_keeps_its_time_and_clears():
    world = World(pytorch(0)).settle().hold("master-0", "ErrImagePull", "denied").settle()
    before = world.status
    backing_off = 'Back-off pulling image "trainer:1": ErrImagePull: denied'
    assert (
        world.wait(500).hold("master-0", "ImagePullBackOff", backing_off).wait(500).status == before
    )
    assert [(event.reason, event.warning) for event in world.events] == [("ImagePullFailed", True)]
    assert (world.start("master-0").settle().reasons, world.status.reason) == ([], "")


def test_an_unschedulable_part_says_what_the_rest_holds_idle():
    job = pytorch(Master=role(resources=GPUS), Worker=role(2, resources=GPUS))
    world = World(job).settle().start("master-0", "worker-0")
    world.leave_unscheduled("worker-1", f"{NO_GPUS} preemption: 0/2 nodes are available.").settle()
    assert world.status.findings[0].message == (
        f"The scheduler says: {NO_GPUS} Meanwhile the pods that were placed hold 16 GPUs idle."
    )


@pytest.mark.parametrize(
    ("waiting", "message", "reason"),
    [
        ("InvalidImageName", "invalid reference format", "ImagePullFailed"),
        ("CreateContainerConfigError", 'secret "hub-token" not found', "ConfigMissing"),
        ("CreateContainerConfigError", "couldn't find key token in Secret ml/hub", "ConfigMissing"),
        ("CreateContainerConfigError", "image will run as root", "CannotStart"),
    ],
)
def test_a_container_that_cannot_start_shows_at_once(waiting, message, reason):
    world = World(pytorch(0)).settle().hold("master-0", waiting, message).settle()
    assert message in world.finding(reason).message


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (PodEvent("FailedMount", 'SetUp failed: configmap "code" not found'), "ConfigMissing"),
        (PodEvent("FailedAttachVolume", "Multi-Attach error"), "VolumeNotReady"),
        (PodEvent("FailedCreatePodSandBox", "no IP addresses available"), "CannotStart"),
        (PodEvent("Pulling", 'Pulling image "trainer:1"'), "PullingImage"),
        (PodEvent("Scheduled", "assigned"), "Starting"),
    ],
)
def test_a_few_events_explain_a_whole_role(event, reason):
    world = World(pytorch(40, settings={"start-gate": "false"})).settle().start("master-0")
    for n in range(40):
        world.hold(f"worker-{n}", "ContainerCreating")
    assert world.wait(4).plan.ask_events == ()
    asked = world.wait(1).plan.ask_events
    assert asked == ("job-worker-0", "job-worker-1")
    world.facts["pod_events"] = {world.objects["Pod", n]["metadata"]["uid"]: event for n in asked}
    assert (world.wait(ALLOWANCE_SECONDS).reasons, world.status.findings[0].count) == ([reason], 40)


def test_a_lead_that_is_not_ready_is_named_with_its_probe():
    world = World(pytorch(1)).settle().start("master-0", "worker-0")
    for type_ in ("Ready", "ContainersReady"):
        world.set_condition("master-0", type_, "False")
    assert "readiness probe" in world.wait(ALLOWANCE_SECONDS).finding("WaitingAtGate").message


@pytest.mark.parametrize(
    ("code", "reason", "message", "expected", "state"),
    [
        (
            403,
            "Forbidden",
            'violates PodSecurity "restricted:latest"',
            "PodSecurityRefused",
            "Created",
        ),
        (
            403,
            "Forbidden",
            'serviceaccount "trainer" not found',
            "ServiceAccountMissing",
            "Created",
        ),
        (403, "Forbidden", "maximum cpu usage per Container is 2", "ResourcesRefused", "Created"),
        (403, "Forbidden", "failed quota: team: must specify cpu", "ResourcesRefused", "Created"),
        (400, "", 'admission webhook "x" denied the request', "WebhookRefused", "Created"),
        (
            422,
            "Invalid",
            "ValidatingAdmissionPolicy 'x' denied request",
            "WebhookRefused",
            "Created",
        ),
        (409, NAME_TAKEN, "", "NameTaken", "Created"),
        (403, "Forbidden", "no PriorityClass with name high was found", "Refused", "Created"),
        (422, "Invalid", 'volumeMounts[0].name: Not found: "data"', "InvalidPod", "Failed"),
    ],
)
def test_a_refusal_shows_and_fails_the_job_only_if_it_can_never_pass(
    code, reason, message, expected, state
):
    world = World(pytorch())
    world.refuse = lambda made: made["kind"] == "Pod" and (code, reason, message)
    assert (world.wait(100).state, world.reasons) == (state, [expected])
    assert message in world.status.findings[0].message
    world.refuse = lambda made: None
    assert world.run().state == ("Failed" if state == "Failed" else "Running")


def test_a_crash_loop_stays_in_view_between_crashes_and_clears_after_a_good_run():
    world = World(pytorch()).run()
    for _ in range(3):
        world.wait(5).exit("worker-0", 1, "ModuleNotFoundError: No module named 'timm'").recover()
    assert (world.state, world.reasons) == ("Running", ["ModuleMissing", "CrashLoop"])
    assert "No module named 'timm'" in world.status.findings[0].message
    assert world.wait(120).reasons == []


def test_a_crash_loop_outlasts_the_kubelets_longest_back_off():
    world = World(pytorch(0)).run()
    for pause in (10, 20, 40, 80, 160, 300, 300):
        world.wait(2).exit("master-0", 1, "KeyError: 7").settle().restart("master-0", back_off=True)
        world.wait(pause).restart("master-0")
    assert world.wait(119).reasons == ["ReplicaFailed", "CrashLoop"]
    assert [event.reason for event in world.events].count("CrashLoop") == 1
    assert world.wait(1).reasons == []


@pytest.mark.parametrize("early", [(), ("master-0", "worker-0")])
def test_a_crash_loop_outlasts_a_slow_start_and_no_later_start_brings_it_back(early):
    world = World(pytorch()).run()
    for _ in range(4):
        world.wait(5).exit("worker-0", 1).settle().finish_deletions().wait(60)
        for name in early:
            world.start(name).settle()
        world.wait(200).run()
    assert "CrashLoop" in world.wait(119).reasons
    assert [event.reason for event in world.events].count("CrashLoop") == 1
    assert world.wait(1).reasons == []
    assert world.scale(3).recover().reasons == []


def test_a_replacement_that_never_gets_to_run_is_no_crash_loop():
    world = World(elastic(restart="ExitCode"))
    for _ in range(3):
        world.recover().wait(5).exit("worker-2", 137).settle()
    world.finish_deletions().wait(70).leave_unscheduled("worker-2", NO_GPUS)
    assert "CrashLoop" in world.settle().reasons
    assert world.wait(600).reasons == ["Unschedulable"]


def test_a_pod_that_does_not_go_names_its_finalizer():
    world = World(pytorch(0, Master=role(metadata={"finalizers": ["backup/hold"]}))).run()
    assert "backup/hold" in world.suspend().wait(45).finding("StuckTerminating").message


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({"stall-timout": "5m"}, "did you mean drawbar/stall-timeout?"),
        ({"start-timeout": "10"}, "10m"),
    ],
)
def test_an_unreadable_setting_gives_a_finding_and_the_job_runs(settings, hint):
    world = World(pytorch(settings=settings)).run()
    assert world.state == "Running"
    assert hint in world.finding("BadSetting").message


def test_last_output_is_stored_short_and_as_text():
    output = "\x1b[31m" + "é" * 5000 + "\x1b]0;title\x07\x00 end"
    failure = (
        World(pytorch(0, "Never")).run().exit("master-0", 1, output).settle().status.failures[0]
    )
    assert len(failure.output.encode()) <= 2048
    assert failure.output.endswith("é\\x00 end")
