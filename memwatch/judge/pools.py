"""Growth that a framework's pool hides by rounding a tensor up to a whole chunk.

A tensor that is replaced by a larger one gets a chunk of its own size, or one of up to twice that.
So the pool's count jumps about, but it never falls below the bytes that were asked for.
"""

from dataclasses import replace

import numpy as np

from memwatch.judge import thresholds
from memwatch.judge.rate import Values, theil_sen
from memwatch.judge.trend import Trend


def with_lower_edge(trend: Trend, x: Values, y: Values) -> Trend:
    """The count is growing if its lowest values lie on a rising line, with none below it."""
    if trend.shape == "growing":
        return trend
    judged = x >= thresholds.WARM_UP_SHARE * x[-1]
    x, y = (values[judged][-thresholds.MOST_FITTED_POINTS :] for values in (x, y))
    later_least = np.minimum.accumulate(y[::-1])[::-1][1:]
    is_lowest = np.append(y[:-1] < later_least, False)
    if is_lowest.sum() < thresholds.FEWEST_EDGE_POINTS:
        return trend
    rate = theil_sen(x[is_lowest], y[is_lowest])
    gain = rate.value * (x[-1] - x[0])
    above = y - rate.value * x
    above -= np.median(above[is_lowest])
    slack = thresholds.EDGE_SLACK * gain
    on_the_line = x[np.abs(above) <= slack]
    if (
        gain < thresholds.BOUNDED_FROM
        or above.min() < -slack
        or len(on_the_line) < thresholds.FEWEST_EDGE_POINTS
        or np.ptp(on_the_line) < thresholds.EDGE_SPAN * np.ptp(x)
    ):
        return trend
    return replace(
        trend, shape="growing", rate=rate, start=int(x[0]), doubtful=False, last_rise=0.0
    )
