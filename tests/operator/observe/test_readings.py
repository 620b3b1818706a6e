"""Writes for progress are bounded for each job, and in all."""

import asyncio
import itertools

from drawbar.model.monitor import Report, Training
from drawbar.model.monitor_link import Heard
from drawbar.operator.observe.readings import WRITES_PER_SECOND, PacedReadings, Turns


class JumpingLoop(asyncio.SelectorEventLoop):
    """Where it would wait, its clock jumps."""

    now = 0.0

    def __init__(self):
        super().__init__()
        self._selector.select = self._jump

    def _jump(self, timeout):
        self.now += timeout
        return []

    def time(self):
        return self.now


def wakes(jobs, seconds, step=lambda second: second):
    """The times of each job's wake-ups, if each reports once a second."""

    async def run():
        turns, clock = Turns(), asyncio.get_running_loop().time
        paced = {PacedReadings(turns, clock): [] for _ in range(jobs)}
        for second in range(seconds):
            report = Report(training=None if step is None else Training(step=step(second)))
            for each, times in paced.items():
                each.take(Heard("", report, second), lambda times=times: times.append(clock()))
                assert len(each.readings) <= 32
            await asyncio.sleep(1)
        return list(paced.values())

    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        return runner.run(run())


def test_one_job_slows_from_five_seconds_to_a_minute():
    (times,) = wakes(1, 1200)
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert times[0] < 1 and 5 <= min(pauses) < 6 and 60 <= pauses[-1] < 61


def test_many_jobs_share_one_rate_and_each_gets_its_turn():
    counts = [len(times) for times in wakes(200, 120)]
    assert sum(counts) <= 120 * WRITES_PER_SECOND and min(counts) >= 2


def test_no_progress_and_no_change_wake_nothing():
    assert wakes(1, 100, None) == [[]]
    assert len(wakes(1, 100, lambda second: 7)[0]) == 1
