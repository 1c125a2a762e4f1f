import collections
import random

import pytest

from memwatch.judge.performance import Speeds
from memwatch.model.latencies import Slice, bucket_of


def measured(latency, slices=40, steps=500):
    """`latency` takes how far the soak has come, from 0 to 1, and a random number."""
    speeds, noise = Speeds(), random.Random(0)
    speeds.add(Slice(30, [(bucket_of(30), 1)]))  # tracing
    for index in range(slices):
        times = [latency(index / slices, noise.random()) for _ in range(steps)]
        speeds.add(Slice(sum(times), list(collections.Counter(map(bucket_of, times)).items())))
    return speeds.performance(8)


@pytest.mark.parametrize("slices", [40, 1000])
def test_the_figures_leave_the_warm_up_out(slices):
    seen = measured(lambda at, r: (0.01 + r / 100) * (3 if at < 0.02 else 1), slices, 100)
    assert seen.median_seconds == pytest.approx(0.015, rel=0.02)
    assert seen.p99_seconds == pytest.approx(0.0199, rel=0.02)
    assert seen.examples_per_second == pytest.approx(8 / 0.015, rel=0.02)
    assert seen.steps + seen.warm_up_steps == 100 * slices + 1
    assert not (seen.throughput_drift.drifts or seen.median_drift.drifts or seen.p99_drift.drifts)


def test_a_slowing_step_drifts():
    seen = measured(lambda at, r: 0.01 * (1 + at / 2 + r / 10))
    assert seen.median_drift.drifts and seen.throughput_drift.drifts
    assert seen.median_drift.change > 0.25 and seen.throughput_drift.change < -0.25


def test_a_tail_can_drift_alone():
    seen = measured(lambda at, r: 0.01 * (2 + 3 * at if r > 0.97 else 1))
    assert seen.p99_drift.drifts and not seen.median_drift.drifts


def test_a_few_steps_tell_no_drift():
    assert measured(lambda at, r: 1, slices=5, steps=1).median_drift is None
