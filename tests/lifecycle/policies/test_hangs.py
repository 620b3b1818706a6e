"""What the lifecycle does with the monitor's reports. `tests/findings` has the diagnoses."""

import pytest
from msgspec import structs

from drawbar.cli.display.progress import Progress
from drawbar.client.watching import JobView
from drawbar.local.advice import news
from drawbar.model.monitor import Frame, Group, Member, Report, Slow, Uncaught
from drawbar.model.monitor_link import Heard
from drawbar.model.observed import Output
from drawbar.report.job import build_report
from drawbar.report.monitor import MOVED_ON
from tests.support.monitored import SITE, monitored_job
from tests.support.world import World

GUILTY = Member("worker-1", 2)
GROUPS = (
    Group(
        (Member("master-0", 0), Member("worker-0", 1)),
        count=2,
        ranks=((0, 1),),
        call="all_reduce",
        waits=True,
    ),
    Group((GUILTY,), ranks=((2, 2),), state="blocked", stack=(Frame("t.py", 88, "load", True),)),
)


def running(restart="OnFailure", **settings):
    names = {name.replace("_", "-"): value for name, value in settings.items()}
    return World(monitored_job(restart, settings=names), SITE).run().wait(100)


def hear(world, report=None, **more):
    uid = world.pod("master-0")["metadata"]["uid"]
    world.facts["monitor"] = Heard(uid, report, world.now, **more)
    return world.settle()


def stuck(seconds, **more):
    return Report(progress=seconds, stuck=seconds, groups=GROUPS, **more)


def job_of(world):
    return structs.replace(world.job, status=world.status)


def test_a_healthy_job_is_followed_with_no_timer_and_no_write():
    world = running()
    before = world.status
    hear(world, Report(progress=0.2))
    assert world.plan.listening.lead.name == "job-master-0"
    assert (world.status, world.plan.wake, world.plan.listening.wants_answer) == (
        before,
        None,
        False,
    )


def test_a_hang_is_a_finding_that_is_written_once_and_clears():
    world = hear(running(), stuck(12))
    finding = world.finding("RankStuck")
    assert "t.py:88 in load" in finding.message
    assert (world.status.reason, finding.pods) == ("RankStuck", ("job-worker-1",))
    report = build_report(job_of(world), (), world.now + 6)
    assert report.verdict == "PyTorchJob job is Running, but stuck for 18s: RankStuck"

    before = world.status
    assert world.wait(31).plan.listening.wants_answer
    assert hear(world, stuck(43.7)).status == before
    assert hear(world, Report(progress=0.1)).reasons == []
    assert (world.state, world.status.failures) == ("Running", ())


def test_a_finding_outlasts_a_new_connection_and_not_a_lost_one():
    world = hear(running(hang_timeout="1m"), stuck(12))
    del world.facts["monitor"]  # a new operator
    assert world.wait(100).reasons == ["RankStuck"]
    assert world.plan.listening.wants_answer
    assert hear(world, is_lost=True).wait(1000).reasons == []
    assert not world.status.failures


def test_the_wait_for_other_pods_is_no_hang():
    world = World(monitored_job(settings={"hang-timeout": "1m"}), SITE).settle()
    world.start("master-0").wait(600)
    assert world.plan.listening is None
    assert hear(world.run(), stuck(600)).reasons == []
    assert world.wait(15).reasons == ["RankStuck"]
    assert not hear(world.wait(40), stuck(655)).status.failures


@pytest.mark.parametrize(("restart", "state"), [("OnFailure", "Restarting"), ("Never", "Failed")])
def test_the_time_out_needs_a_fresh_report_and_keeps_the_diagnosis(restart, state):
    world = hear(running(restart, hang_timeout="20s"), stuck(12)).wait(10)
    assert (world.state, world.plan.listening.wants_answer) == ("Running", True)
    (failure,) = hear(world, stuck(22)).status.failures
    assert (world.state, world.plan.listening) == (state, None)
    assert (failure.reason, failure.pod, failure.node) == (
        "RankStuck",
        "job-worker-1",
        "node-of-worker-1",
    )
    report = build_report(job_of(world), (), world.now)
    assert report.cause.startswith("The job was stuck for 20s. Ranks 0 and 1 wait in all_reduce")
    assert "stuck for" not in report.verdict


def test_a_job_that_moves_on_at_the_last_moment_is_not_failed():
    world = hear(running(hang_timeout="20s"), stuck(12)).wait(10)
    assert not hear(world, Report(progress=1)).wait(1000).status.failures


def test_a_slow_rank_never_times_out():
    world = running(hang_timeout="1s")
    for _ in range(3):
        hear(world.wait(60), Report(progress=0.1, slow=Slow(GUILTY, 0.6)))
    assert (world.reasons, world.status.failures) == (["SlowRank"], ())
    assert "stuck" not in build_report(job_of(world), (), world.now).verdict


def test_pods_that_never_reached_the_lead_are_asked_before_any_is_blamed():
    report = stuck(12, missing=("worker-1", "no-such-replica"), missing_count=2)
    world = hear(running(hang_timeout="1s"), report)
    assert [pod.name for pod in world.plan.listening.others] == ["job-worker-1"]
    assert (world.reasons, world.status.failures) == ([], ())
    assert hear(world, report, direct=()).status.failures


@pytest.mark.parametrize("policy", ["FallbackToLogsOnError", "File"])
def test_a_job_that_keeps_its_output_to_itself_shows_only_an_exceptions_type(policy):
    world = World(monitored_job(terminationMessagePolicy=policy), SITE).run().wait(100)
    raised = structs.replace(GROUPS[1], raised=Uncaught("ValueError: bad token hunter2"))
    message = hear(world, Report(stuck=12, groups=(GROUPS[0], raised))).finding("RankStuck").message
    assert "raised ValueError" in message
    assert ("hunter2" in message) == (policy != "File")


def test_turning_the_monitor_off_ends_its_findings_and_leaves_the_pods():
    world = hear(running(), stuck(12))
    world.manifest["metadata"]["annotations"]["drawbar/monitor"] = "false"
    world.edit(lambda spec: None).settle()
    assert (world.reasons, world.plan.listening, world.terminating()) == ([], None, [])


@pytest.mark.parametrize(
    ("answer", "reasons"),
    [
        ({"report": Report(progress=1)}, []),
        ({"report": Report()}, ["Stalled"]),
        ({"report": Report(progress=500)}, ["Stalled"]),
        ({"is_lost": True}, ["Stalled"]),
    ],
)
def test_progress_in_silence_is_no_stall(answer, reasons):
    world = hear(running(stall_timeout="5m"), Report()).wait(300)
    world.facts["output"] = Output(0, world.now)
    assert world.settle().plan.listening.wants_answer
    assert not world.status.failures
    assert [failure.reason for failure in hear(world, **answer).status.failures] == reasons


@pytest.mark.parametrize(
    ("last", "reasons"), [(Report(progress=0.1), []), (stuck(12), ["Stalled"])]
)
def test_a_silent_job_gets_the_whole_time_out_again_when_its_tunnel_is_lost(last, reasons):
    world = hear(running(stall_timeout="5m"), last).wait(299)
    for is_lost in (False, True):
        world.facts["monitor"] = world.facts["monitor"].after_loss(world.now, is_lost=is_lost)
    world.facts["output"] = Output(0, world.wait(2).now)
    assert [failure.reason for failure in world.settle().status.failures] == reasons
    world.facts["output"] = Output(0, world.wait(300).now)
    assert [failure.reason for failure in world.settle().status.failures] == ["Stalled"]


def test_each_hang_is_announced_also_after_a_time_out_and_so_is_its_end():
    world = running(hang_timeout="1m")
    progress, local, followed = Progress(job_of(world), world.now), [], []

    def step(change):
        before = world.status
        change()
        local.extend(news(before, world.status))
        followed.extend(progress.news(JobView(job_of(world)), world.now))

    step(lambda: hear(world, stuck(12)))
    step(lambda: hear(world, stuck(70)))
    step(lambda: world.recover().wait(100))
    step(lambda: hear(world, stuck(12)))
    step(lambda: hear(world, Report(progress=0)))
    for said in (local, followed):
        assert sum(line.startswith("RankStuck: Ranks 0 and 1 wait") for line in said) == 2
        assert (said.count(MOVED_ON), said[-1]) == (1, MOVED_ON)
