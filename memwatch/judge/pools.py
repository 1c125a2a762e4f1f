"""How a framework's pool distorts its count, by rounding each tensor up to a whole chunk."""

from dataclasses import replace

import numpy as np

from memwatch.judge.rate import Values, fit_rate
from memwatch.judge.trend import Trend

_FEWEST_EDGE_POINTS, _EDGE_SLACK = 8, 0.005
"""The lowest counts are a line if this many lie within this share of its rise from it."""


def pool_wander(used: Values) -> float:
    """How far the count could drift at random as tensors are replaced: three deviations.

    A leak adds only rises, and a random walk rises as much as it falls. The largest fall is left
    out, because one release is no sign of wandering.
    """
    falls = np.sort(np.minimum(np.diff(used), 0))[1:]
    return 3 * float(np.sqrt(2 * np.square(falls).sum()))


def with_lower_edge(trend: Trend, least: float) -> Trend:
    """The count is growing if its lowest values lie on a line that rises by more than `least`.

    A tensor that is replaced by a larger one gets a chunk of its own size, or one of up to twice
    that. So the count jumps about, but it never falls below the bytes that were asked for.
    """
    judged = trend.fit.x >= trend.fit.x[-1] / 4
    x, y = trend.fit.x[judged], trend.fit.y[judged]
    is_plain = trend.shape == "growing" and not trend.fit.repeating.any()
    if is_plain or len(x) < _FEWEST_EDGE_POINTS:
        return trend
    # Of all the lines between an earlier and a later point, the lowest has no point below it.
    half = len(x) // 2
    slopes = (y[half:] - y[:half, None]) / (x[half:] - x[:half, None])
    heights = y[:half, None] + slopes * (x[half - 1 : half + 1].mean() - x[:half, None])
    slope = slopes.flat[heights.argmin()]
    above, gain = y - slope * x, slope * np.ptp(x)
    on_it = above - above.min() <= _EDGE_SLACK * gain
    if gain <= least or on_it.sum() < _FEWEST_EDGE_POINTS or x[on_it][-1] < 0.85 * x[-1]:
        return trend
    rate = fit_rate(x[on_it], y[on_it])
    return replace(trend, shape="growing", rate=rate, onset=0, start=int(x[0]), doubtful=False)
