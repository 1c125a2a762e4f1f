"""The slope of a straight stretch, with an interval that allows for correlated noise."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Indexes = NDArray[np.intp]

_INTERVAL_DEVIATIONS = 2.58
"""This gives 99%. A gate compares many rates, so 95% would fail too often."""
_SURE_DEVIATIONS = 4.0
"""Noise alone gives such a slope once in 30,000 series. A job has several, judged many times."""
_PLAIN_RISE = 12
"""A rise of this many times the scatter is growth, however correlated the scatter is.

One, two or three equal steps stay below it, and four or more pass it.
"""
_PARTS, _PARTS_DEVIATIONS = 6, 4.03
"""The second is Student's t for 99%."""


class Rate(NamedTuple):
    value: float
    low: float
    high: float
    error: float = 0.0
    """The standard error of the value."""
    least: float = 0.0
    """The least slope that stands clear of the noise."""


def fit_rate(x: Values, y: Values, shifts: Indexes | None = None) -> Rate:
    """A least-squares slope. The level may change at each index in `shifts`.

    The interval also holds the slope of each half, because a real rate is seldom constant.
    """
    groups = np.zeros(len(x), np.intp)
    if shifts is not None:
        groups = np.searchsorted(shifts, np.arange(len(x)), "right")
    slope, spread, left = _line(x, y, groups)
    freedom = len(x) - int(np.count_nonzero(np.bincount(groups))) - 1
    if freedom < 2 and groups[0] != groups[-1]:
        return fit_rate(x, y)  # too few points are left to tell the shifts from a slope
    if freedom < 1:
        return Rate(slope, slope, slope)
    inflation = _correlation_time(left)
    error = math.sqrt(np.square(left).sum() / freedom / spread)

    def margin(deviations: float) -> float:
        # This is the first term of the series for Student's t.
        t = deviations * (1 + (deviations**2 + 1) / (4 * max(1.0, freedom / inflation)))
        return error * min(t * math.sqrt(inflation), math.sqrt(_PLAIN_RISE * len(x)))

    halves = [_line(x[half], y[half], groups[half]) for half in halves_of(x)]
    slopes = [slope - margin(_INTERVAL_DEVIATIONS), slope + margin(_INTERVAL_DEVIATIONS)]
    slopes += [value for value, has_spread, _ in halves if has_spread]
    error_of_slope = error * math.sqrt(inflation)
    return Rate(slope, min(slopes), max(slopes), error_of_slope, margin(_SURE_DEVIATIONS))


def gains_by_part(x: Values, y: Values) -> Values:
    """What each of a few equal parts of the span gained."""
    return np.diff(np.interp(np.linspace(x[0], x[-1], _PARTS + 1), x, y))


def rate_by_parts(gains: Values, span: float) -> Rate:
    """The method of batch means. It holds for noise that adds up, as when some requests leak."""
    value, error = gains.sum() / span, gains.std(ddof=1) * math.sqrt(_PARTS) / span
    margin = _PARTS_DEVIATIONS * error
    return Rate(float(value), float(value - margin), float(value + margin), float(error))


def swing_of(y: Values) -> float:
    """How far a series comes down from an earlier high."""
    return float((np.maximum.accumulate(y) - y).max())


def halves_of(x: Values) -> tuple[slice, slice]:
    """The earlier and the later half of the span. They share the point in the middle."""
    middle = int(np.abs(x - (x[0] + x[-1]) / 2).argmin())
    return np.s_[: middle + 1], np.s_[middle:]


def _line(x: Values, y: Values, groups: Indexes) -> tuple[float, float, Values]:
    """The slope, the sum of squares of `x`, and the residuals. Each group has its own level."""
    counts = np.maximum(1, np.bincount(groups))
    x, y = (v - v[0] - (np.bincount(groups, v - v[0]) / counts)[groups] for v in (x, y))
    spread = float(np.square(x).sum())
    slope = float((x * y).sum()) / spread if spread else 0.0
    return slope, spread, y - slope * x


def _correlation_time(noise: Values) -> float:
    """How many of these points are worth one independent point."""
    power = float(np.square(noise).sum())
    correlations = []
    for lag in range(1, len(noise) // 2):
        correlations.append(float((noise[lag:] * noise[:-lag]).sum()) / (power or 1))
        if correlations[-1] <= 0:
            break
    measured = 1 + 2 * sum(correlations[:-1])
    # The fitted line has taken up the slowest part of the noise, which the residuals then lack.
    return measured * (1 + 8 * (measured - 1) / len(noise))
