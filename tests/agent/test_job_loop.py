"""When a job's loop is sampled."""

from itertools import pairwise

import pytest

from memwatch.agent.job.loop import JobLoop
from memwatch.judge.trend import FEWEST_LATE_SAMPLES
from memwatch.model import Sample


def sampled_counts(loop, iterations, start=40.0, pace=0.001, cost=0.1, gain=lambda count: 0):
    counts = []
    for loop.count in range(1, iterations + 1):
        now = start + loop.count * pace
        if loop.is_due(now):
            size = 500_000_000 + gain(loop.count)
            loop.sampled(Sample(iteration=loop.count, seconds=now, rss=size, heap=size), now, cost)
            counts.append(loop.count)
    return counts


@pytest.mark.parametrize("unit", ["call", "batch", "epoch"])
def test_expensive_samples_stay_few_and_leave_no_long_stretch_unseen(unit):
    counts = sampled_counts(JobLoop(1, unit, ""), 10_000)
    assert len(counts) < 60
    assert all(later <= 1.33 * count + 1 for count, later in pairwise([*counts, 10_000]))


def test_a_short_loop_that_starts_over_and_over_is_not_sampled_closely():
    loop = JobLoop(1, "batch", "")
    assert len(sampled_counts(loop, 100)) > 10
    for _ in range(3):
        loop.restart(None, 41.0)
    assert sampled_counts(loop, 100, start=41.0) == []


def test_growth_that_starts_late_gets_samples_of_its_own():
    def late_samples(rate):
        def gain(count):
            return rate * max(0, count - 9000)

        counts = sampled_counts(JobLoop(1, "call", ""), 10_000, pace=0.01, cost=0.005, gain=gain)
        return sum(count > 9000 for count in counts)

    assert late_samples(0) < 5 and late_samples(50_000) > FEWEST_LATE_SAMPLES
