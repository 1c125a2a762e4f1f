"""The trend of each signal in a loop's samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memwatch.judge import thresholds
from memwatch.judge.pools import with_lower_edge
from memwatch.judge.rate import Values
from memwatch.judge.trend import Trend, find_trend
from memwatch.model import FEWEST_EPOCHS, SIGNALS, Instrument, Sample, SignalName

Trends = dict[SignalName, Trend]


def find_trends(samples: Sequence[Sample], instrument: Instrument) -> Trends:
    """A trend for each signal that was read. The first epoch is warm-up, and never counts."""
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
                oversize = min(
                    thresholds.OVERSIZE_SHARE * abs(trend.rate.value),
                    thresholds.OVERSIZE_BYTES / span,
                )
                trend = replace(trend, excess=float(oversize + resolution / span))
            if signal == "device":
                trend = with_lower_edge(trend, x, y)
            trends[signal] = trend
    return trends


def leaking_signals(trends: Trends, tolerance: float) -> list[SignalName]:
    """The signals that grow steadily beyond the tolerance. The one to name comes first."""
    over = _beyond_tolerance(trends, tolerance, "growing")
    if "threads" in over and "mapped" in over:
        over.remove("mapped")  # these are the threads' stacks
    # Counts come first: they cause the memory that comes with them, and they run out sooner.
    ranked = sorted(over, key=lambda signal: (SIGNALS[signal].is_memory, -weight(signal, trends)))
    # A log's count of allocations only repeats what their bytes show.
    return sorted(ranked, key=lambda signal: signal == "allocations")


def unsettled_signals(trends: Trends, tolerance: float) -> list[SignalName]:
    return _beyond_tolerance(trends, tolerance, "unsettled")


def late_signals(trends: Trends) -> list[SignalName]:
    """The signals that were level until they rose in the last samples."""
    return [
        signal
        for signal, trend in trends.items()
        if SIGNALS[signal].is_memory and trend.last_rise > thresholds.BOUNDED_FROM
    ]


def hidden_rate(trends: Trends) -> float:
    """Where only Python's small objects show a leak: the rate that the heap's noise may hide."""
    small, heap = trends.get("python_heap"), trends.get("heap")
    if not (small and heap) or small.shape != "growing" or heap.shape == "growing":
        return 0.0
    most = max(heap.limit, heap.rate.value)
    return most if most > thresholds.HIDDEN_FACTOR * small.rate.value else 0.0


def weight(signal: SignalName, trends: Trends) -> float:
    pool, trend = trends.get("device"), trends[signal]
    if signal == "heap" and trend.in_steps and pool and pool.shape == "growing":
        return trend.rate.value / thresholds.POOL_REGION_FACTOR
    return trend.rate.value * thresholds.SIGNAL_WEIGHTS.get(signal, 1.0)


def least_growth(signal: SignalName, instrument: Instrument) -> float:
    """The least growth of a signal that can count."""
    usual = instrument.resolution if SIGNALS[signal].is_memory else instrument.count_resolution
    return thresholds.RESOLUTIONS.get(signal, usual)


def _beyond_tolerance(trends: Trends, tolerance: float, shape: str) -> list[SignalName]:
    return [
        signal
        for signal, trend in trends.items()
        if trend.shape == shape
        and not (SIGNALS[signal].is_memory and tolerance > 0 and trend.rate.value <= tolerance)
    ]


def _resolution(
    signal: SignalName, values: Values, samples: Sequence[Sample], instrument: Instrument
) -> float:
    last, middle = samples[-1], samples[len(samples) // 2]
    resolution = least_growth(signal, instrument)
    other_threads = (last.background_seconds or 0) - (middle.background_seconds or 0)
    if signal == "heap" and other_threads > thresholds.BUSY_THREAD_SECONDS:
        # Threads that the step itself leaves behind are idle, and are judged on their own.
        resolution += instrument.resolution_per_thread * (samples[1].threads or 1)
    if signal in ("heap", "python_heap"):
        settling = thresholds.SETTLING_ITERATIONS / last.iteration
        resolution *= min(thresholds.MOST_SETTLING_FACTOR, max(1, settling))
    if signal == "device":
        resolution += _pool_wander(values)
    return resolution


def _pool_wander(used: Values) -> float:
    """How far a random walk could drift, given the falls that the pool's count has shown.

    A leak adds only rises, and a random walk rises as much as it falls. The largest fall is left
    out, because one release is no sign of wandering.
    """
    falls = np.sort(np.minimum(np.diff(used), 0))[1:]
    return thresholds.POOL_WANDER_DEVIATIONS * float(np.sqrt(2 * np.square(falls).sum()))
