from collections import Counter

import pytest

from drawbar.frameworks.registry import FRAMEWORKS
from tests.simulation.history import play


@pytest.mark.slow
def test_the_promises_hold_through_random_histories():
    seen = Counter()
    for seed in range(700):
        history = play(seed)
        status = history.status
        seen.update([history.job.kind.name, history.state])
        seen.update(name for name in ("attempt", "retries", "disruptions") if getattr(status, name))
    # The histories must reach the states that the promises are about.
    for name in (*FRAMEWORKS, "Succeeded", "Failed", "attempt", "retries", "disruptions"):
        assert seen[name] >= 25, seen
