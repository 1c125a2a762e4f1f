"""The trend of each signal in a loop's samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from memwatch.judge.fit import fit_signal
from memwatch.judge.jumps import without_spikes
from memwatch.judge.pools import pool_wander, with_lower_edge
from memwatch.judge.rate import Values, fit_rate
from memwatch.judge.thresholds import KIB, MIB, ORDINARY_GAIN, SAME_RATE
from memwatch.judge.trend import Trend, find_trend
from memwatch.model import FEWEST_EPOCHS, SIGNALS, Instrument, Sample, SignalName

Trends = dict[SignalName, Trend]

_RESOLUTIONS: dict[SignalName, float] = {
    "python_heap": 4 * KIB,  # Python's free lists and small caches settle within this
    "mapped": 32 * KIB,  # a few pages, which any library may map once
    "child_memory": MIB,  # it is read from RSS, which moves in larger steps
    "device": 4 * KIB,  # a few scalar tensors
    "object_store": MIB,  # the results of a few tasks
    "allocations": 4,  # the temporaries of one step
}
"""The heap, RSS and the counts are not here: their instrument states their resolution."""
_BUSY_THREAD_SECONDS = 0.002
"""Other threads that used more processor time than this ran, so their caches may have filled."""
_SETTLING_ITERATIONS = 40
"""A framework's first calls fill its caches steadily, so a shorter run needs more growth."""
_LOG_ERROR, _LOG_ERROR_SHARE = 4 * MIB, 0.05
"""An engine's logs are estimated, and garbage comes with their entries. This much may be theirs.

It is an amount and not a rate, so any leak that lasts passes it.
"""
_OVERSIZE_SHARE, _OVERSIZE_BYTES = 0.06, 512 * KIB
"""malloc hands out a free block whole if it is only a little too large.

While a new leak uses up such blocks, its rate reads too high by at most these amounts.
"""


def find_trends(samples: Sequence[Sample], instrument: Instrument) -> Trends:
    """A trend for each signal that was read. The first epoch is warm-up, and never counts."""
    trends: Trends = {}
    for signal in instrument.signals:
        points = [(s.iteration, getattr(s, signal), s.tracing or 0) for s in samples[1:]]
        known = [point for point in points if point[1] is not None]
        if len(known) < FEWEST_EPOCHS:
            continue
        x, y, tracing = np.array(known, dtype=float).T
        resolution = _resolution(signal, samples, instrument)
        own = _without_the_tracers(x, y, tracing)
        fit = fit_signal(x[own], y[own], resolution, tracing[own])
        wander = pool_wander(fit.y - fit.repeating) if signal == "device" else 0
        lowest = float(y[without_spikes(y, resolution)].min())
        trend = find_trend(fit, lowest, resolution + wander)
        if not own[-1]:  # this is seen, although it may be the tracer's
            unfitted = y[-1] - fit.y[-1] - trend.rate.value * (x[-1] - fit.x[-1])
            trend = replace(trend, last_rise=max(trend.last_rise, float(unfitted)))
        if signal == "heap":
            span = fit.x[-1] - trend.start
            oversize = min(_OVERSIZE_SHARE * abs(trend.rate.value), _OVERSIZE_BYTES / span)
            trend = replace(trend, excess=float(oversize + resolution / span))
        if signal == "mapped" and trend.shape == "growing":
            trend = _resident_part(trend, samples)
        trends[signal] = with_lower_edge(trend, ORDINARY_GAIN) if signal == "device" else trend
    return trends


def _without_the_tracers(x: Values, y: Values, tracing: Values) -> NDArray[np.bool_]:
    """Which samples to fit. A tracer only adds memory, in amounts that come and go.

    So a traced stretch says something about the job only if the growth did not go on through it.
    """
    kept = np.ones(len(x), bool)
    for period in np.unique(tracing[tracing % 2 == 1]):
        traced = np.flatnonzero(tracing == period)
        earlier = np.flatnonzero(kept[: traced[0]])
        if len(earlier) <= FEWEST_EPOCHS:
            continue
        recent, after = earlier[len(earlier) // 2 :], min(traced[-1] + 1, len(x) - 1)
        middle, before = recent[0], recent[-1]
        since = traced[len(traced) // 2 :]
        slope = max(0, (y[before] - y[middle]) / (x[before] - x[middle]))
        # The fit takes a single fall for a release, and goes on at the pace between the samples.
        pace = np.quantile(np.diff(y[recent]) / np.diff(x[recent]), 1 / 2, method="higher")
        has_stopped = y[after] - y[before] < slope * (x[after] - x[before]) / 2
        falls_again = (y[since] - y[before] < pace * (x[since] - x[before]) / 2).any()
        kept[traced] = has_stopped or (pace > SAME_RATE * slope and falls_again)
    return kept


def _resident_part(mapped: Trend, samples: Sequence[Sample]) -> Trend:
    """A library may map far more than it touches, and only what is touched uses memory."""
    x, rss = np.array([(s.iteration, s.rss) for s in samples if s.iteration >= mapped.start]).T
    resident = fit_rate(x.astype(float), rss.astype(float))
    is_less = resident.least < resident.value and resident.high < mapped.rate.low
    return replace(mapped, rate=resident) if is_less else mapped


def _resolution(signal: SignalName, samples: Sequence[Sample], instrument: Instrument) -> float:
    last, middle = samples[-1], samples[len(samples) // 2]
    usual = instrument.resolution if SIGNALS[signal].is_memory else instrument.count_resolution
    resolution = _RESOLUTIONS.get(signal, usual)
    other_threads = (last.background_seconds or 0) - (middle.background_seconds or 0)
    if signal == "heap" and other_threads > _BUSY_THREAD_SECONDS:
        # Threads that the step itself leaves behind are idle, and are judged on their own.
        resolution += instrument.resolution_per_thread * (samples[1].threads or 1)
    if signal in ("heap", "python_heap"):  # more than twice would hide leaks in slow steps
        resolution *= min(2, max(1, _SETTLING_ITERATIONS / last.iteration))
        logs = last.engine_logs or 0
        resolution += min(logs / 2, max(_LOG_ERROR, _LOG_ERROR_SHARE * logs))
    return resolution
