from collections import Counter

import pytest

from drawbar.apis.registry import APIS
from tests.simulation.history import play
from tests.simulation.runtimes import Promises


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "least"), [(120, 3), pytest.param(2000, 70, marks=pytest.mark.long)]
)
def test_the_promises_hold_through_random_histories(count, least):
    seen = Counter()
    for seed in range(count):
        history = play(seed)
        status = history.status
        seen.update([history.job.kind.name, history.state])
        seen.update(name for name in ("attempt", "retries", "disruptions") if getattr(status, name))
    # The histories must reach the states that the promises are about.
    for name in (*APIS, "Succeeded", "Failed", "attempt", "retries", "disruptions"):
        assert seen[name] >= least, seen


@pytest.mark.slow
def test_they_hold_for_trainjobs_in_stages_and_under_failure_policies():
    seen = Counter()
    for seed in range(60):
        history = play(seed, "TrainJob")
        promises = Promises(history.job)
        seen[history.written["conditions"][0]["reason"]] += 1
        if any(promises.done_before(promises.role_of(pod)) for pod in history.starts):
            seen["a retry in stages"] += bool(history.status.retries)
    for name in ("AllJobsCompleted", "FailedJobs", "ReachedMaxRestarts", "a retry in stages"):
        assert seen[name], seen
