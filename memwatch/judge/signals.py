"""The trend of each signal in a run's samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memwatch.judge.rate import Series
from memwatch.judge.trend import Trend, find_trend
from memwatch.model import FEWEST_EPOCHS, SIGNALS, Instrument, Sample, SignalName

Trends = dict[SignalName, Trend]

_RESOLUTIONS: dict[SignalName, float] = {
    "python_heap": 4 << 10,
    "mapped": 32 << 10,
    "child_memory": 1 << 20,
    "device": 4 << 10,
    "allocations": 4,
}
# A young leak fills the heap's holes, and a block takes all of a hole that is a little too large.
_MISFIT_SHARE, _MISFIT_BYTES = 0.06, 512 << 10
# A pool hands out a free chunk whole unless it is twice the request, and counts all of it. So
# where tensors are replaced, its count wanders: by 4% in BERT, and five times its deepest fall.
_SLACK_SHARE, _SLACK_FALLS = 0.05, 8
_BUSY_SECONDS = 0.002
# TensorFlow's first calls fill its own caches at a steady pace, so short runs need more growth.
_SETTLING_ITERATIONS = 40


def find_trends(samples: Sequence[Sample], instrument: Instrument) -> Trends:
    """For each signal that was read. The first epoch is warm-up, and never counts."""
    trends: Trends = {}
    for signal in instrument.signals:
        points = [(sample.iteration, getattr(sample, signal)) for sample in samples[1:]]
        known = [point for point in points if point[1] is not None]
        if len(known) >= FEWEST_EPOCHS:
            x, y = np.array(known, dtype=float).T
            resolution = _resolution(signal, y, samples, instrument)
            trend = find_trend(x, y, resolution)
            if signal == "heap":
                span = x[-1] - trend.start
                misfit = min(_MISFIT_SHARE * abs(trend.rate.value), _MISFIT_BYTES / span)
                trend = replace(trend, excess=float(misfit + resolution / span))
            trends[signal] = trend
    return trends


def _pool_slack(used: Series) -> float:
    deepest_fall = (np.maximum.accumulate(used) - used).max()
    return float(min(_SLACK_SHARE * used.min(), _SLACK_FALLS * deepest_fall))


def _resolution(
    signal: SignalName, values: Series, samples: Sequence[Sample], instrument: Instrument
) -> float:
    last, middle = samples[-1], samples[len(samples) // 2]
    usual = instrument.resolution if SIGNALS[signal].is_memory else instrument.count_resolution
    resolution = _RESOLUTIONS.get(signal, usual)
    busy = (last.background_seconds or 0) - (middle.background_seconds or 0) > _BUSY_SECONDS
    if signal == "heap" and busy:
        # Threads that the step itself leaves behind are idle, and are judged on their own.
        resolution += instrument.resolution_per_thread * (samples[1].threads or 1)
    if signal in ("heap", "python_heap"):
        resolution *= min(2, max(1, _SETTLING_ITERATIONS / last.iteration))
    if signal == "device":
        resolution += _pool_slack(values)
    return resolution
