from collections import Counter

import pytest

from tests.simulation.history import play
from tests.simulation.in_place import InPlaceHistory, compare

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("count", [50, pytest.param(1500, marks=pytest.mark.long)])
def test_the_promises_hold_through_restarts_in_place(count):
    histories = (play(seed, of=InPlaceHistory) for seed in range(count))
    assert sum(each.programs_restarted > 0 for each in histories) >= count / 30


@pytest.mark.parametrize("count", [10, pytest.param(300, marks=pytest.mark.long)])
def test_faults_end_alike_in_new_pods_in_place_and_with_the_operator_killed(count):
    seen = Counter()
    for seed in range(count):
        outcome, in_place = compare(seed)
        seen.update([outcome.ending, "in place" if in_place.programs_restarted else "never"])
    for name in ("Succeeded", "Failed", "in place"):
        assert seen[name] >= count / 7, seen
