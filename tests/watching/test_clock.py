"""When a loop is sampled."""

from itertools import pairwise

import pytest

from memwatch.watching.clock import Clock


def sampled_counts(clock, iterations, start=40.0, pace=0.001, cost=0.1):
    counts = []
    for clock.count in range(1, iterations + 1):
        now = start + clock.count * pace
        if clock.is_due(now):
            clock.sampled(now, cost)
            counts.append(clock.count)
    return counts


@pytest.mark.parametrize("unit", ["call", "batch", "epoch"])
def test_dear_samples_stay_few_and_leave_no_long_stretch_unseen(unit):
    counts = sampled_counts(Clock(1, unit, ""), 10_000)
    assert len(counts) < 60
    assert all(later <= 1.33 * count + 1 for count, later in pairwise([*counts, 10_000]))


def test_a_short_loop_that_starts_over_and_over_is_not_sampled_closely():
    clock = Clock(1, "batch", "")
    assert len(sampled_counts(clock, 100)) > 10
    clock.restart(None, 41.0)
    assert sampled_counts(clock, 100, start=41.0) == []
