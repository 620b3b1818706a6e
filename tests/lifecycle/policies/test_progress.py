"""What the lifecycle keeps of a job's progress, and what the commands say of it."""

import json

import pytest
from msgspec import structs

from drawbar.cli.display.report import ReportText
from drawbar.local.advice import news
from drawbar.model.monitor import Training
from drawbar.model.monitor_link import Reading
from drawbar.model.progress import MAX_POINTS, diverged, loss_of, read_history
from drawbar.model.status import ProgressHistory
from drawbar.report.job import build_report
from tests.lifecycle.policies.test_hangs import hear, job_of, running, stuck
from tests.support.monitored import SITE, monitored_job
from tests.support.world import World


def tell(world, step, loss="0.73129", *, is_due=True, source="protocol", **more):
    world.now += 10
    metrics = {"loss": loss, "learning_rate": "0.001", "current_step": str(step)}
    told = Training(source, step // 10, 1270, step, 1000, metrics=metrics)
    world.facts["readings"] = [Reading(structs.replace(told, **more), world.now, is_due)]
    return world.settle()


def test_a_reading_is_stored_once_in_its_turn_and_needs_no_timer():
    world = running()
    before = world.status
    assert tell(world, 420, is_due=False).status == before
    stored = tell(world, 420).status
    assert stored.progress.summary == "42%, 21m left, loss 0.7313"
    assert list(news(before, stored)) == ["Progress: 42%, 21m left, loss 0.7313."]
    assert (tell(world, 420).status, world.plan.wake) == (stored, None)
    text = str(ReportText(build_report(job_of(world), (), world.now), now=world.now + 600))
    assert "loss 0.7313 (step 420 of 1000, learning_rate 0.001), as of 10m10s ago" in text


def test_a_write_for_progress_alone_may_wait():
    world = tell(running(), 1)
    world.facts["readings"] = [Reading(Training(percent=5), world.now + 1, is_due=True)]
    planned = world.think()
    assert planned.status.progress.percent == 5 and not planned.urgent


@pytest.mark.parametrize(("code", "summary"), [(0, "100%, loss 0.2"), (1, "99%, loss 0.2")])
def test_the_last_reading_goes_with_the_end_of_the_attempt(code, summary):
    world = tell(tell(running(), 420), 990, "0.2", is_due=False)
    progress = world.exit("master-0", code).wait(100).status.progress
    assert (progress.summary, progress.attempt) == (summary, 0)


def test_a_stuck_job_has_no_time_left():
    world = hear(tell(running(), 420), stuck(40))
    assert world.status.progress.summary == "42%, loss 0.7313"


def test_one_epoch_is_not_taken_for_the_whole_run():
    world = tell(running(), 420, in_epoch=True, epoch=3)
    assert world.status.progress.summary == "42% of epoch 3, 21m left in it, loss 0.7313"


def test_the_history_is_bounded_and_keeps_the_ends_of_every_attempt():
    world = running()
    for first in (1, 101, 201):
        for step in range(first, first + 120):
            tell(world, step, str(1 / step))
        world.exit("worker-0", 1).settle().recover().wait(100)
    points = read_history(world.status.progress.history)
    assert len(points) == MAX_POINTS and len(json.dumps(world.written["progress"])) < 4000
    for attempt, first in enumerate((1, 101, 201)):
        steps = [point.step for point in points if point.attempt == attempt]
        assert (steps[0], steps[-1]) == (first, first + 119) and 20 < len(steps) < 50
    assert points[0].values == {"loss": "1", "learning_rate": "0.001"}


def test_a_history_that_someone_has_edited_gives_what_can_be_read():
    history = ProgressHistory("0 x 1 1", "5 6 7", "- 2 ³", {"loss": "a 1"})
    assert [(p.second, p.step, p.values) for p in read_history(history)] == [
        (5, None, {}),
        (7, None, {}),
    ]


def test_a_nan_is_a_finding_until_the_loss_is_a_number_and_outlasts_the_job():
    world = tell(tell(running(), 420, "nan"), 430, "NaN")
    message = "The program reports loss = nan, first seen at step 420."
    assert (world.finding("LossIsNaN").message, world.status.state) == (message, "Running")
    assert not tell(world, 440).status.findings
    tell(world, 450, "inf").exit("worker-0").exit("worker-1").exit("master-0").wait(100)
    assert (world.status.state, world.status.reason) == ("Succeeded", "LossIsNaN")


@pytest.mark.parametrize(
    ("metrics", "loss", "sign"),
    [
        ({"eval_loss": "nan", "train/loss": "0.5"}, "0.5", ""),
        ({"loss_scale": "inf", "val_loss": "2", "ce_loss": "1"}, "1", ""),
        ({"loss": "0.5", "grad_norm": "nan"}, "0.5", ""),
        ({"loss": "0.0", "grad_norm": "nan"}, "nan", "grad_norm"),
        ({"loss": "soon", "accuracy": "nan"}, "", ""),
    ],
)
def test_which_metric_is_the_loss(metrics, loss, sign):
    assert (loss_of(metrics), diverged(metrics)) == (loss, sign)


def test_a_metrics_text_stays_text():
    world = tell(running(), 1, metrics={"a\x1b[31m\nloss": "\x07", " ": "x"})
    assert world.status.progress.metrics == {"a loss": "\\x07", "?": "x"}


def test_a_job_that_keeps_its_output_private_shows_only_a_bars_count():
    world = World(monitored_job(terminationMessagePolicy="File"), SITE).run().wait(100)
    assert tell(world, 420, source="tqdm").status.progress.summary == "42%, 21m left"
