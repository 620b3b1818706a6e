from collections import Counter

import pytest

from tests.simulation.twins import Twins, outcome, play


@pytest.mark.slow
@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.long)])
def test_a_history_ends_alike_however_seldom_the_operator_looks(count):
    seen = Counter()
    for seed in range(count):
        twins = play(seed)
        seen += twins.seen
        seen.update([outcome(twins.late).ending, twins.excuse or "alike"])
    for name in ("paused", "absent", "restarted", "Succeeded", "Failed"):
        assert seen[name] >= count / 8, seen
    assert seen["alike"] >= count * 0.8, seen


class Forgetful(Twins):
    """Its paused operator keeps nothing of what the watch brought."""

    def stretch(self, operator, moves):
        self.late.watch.is_running = operator != "paused"
        super().stretch(operator, moves)


def test_the_comparison_notices_evidence_that_was_thrown_away():
    with pytest.raises(AssertionError, match="with every pass"):
        for seed in range(100):
            Forgetful(seed).play()
