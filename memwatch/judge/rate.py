"""A robust rate of growth, with its interval."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memwatch.judge import thresholds

Values = NDArray[np.float64]

_DEVIATIONS = NormalDist().inv_cdf((1 + thresholds.CONFIDENCE) / 2)


class Rate(NamedTuple):
    value: float
    low: float
    high: float


def fit_rate(x: Values, y: Values) -> Rate:
    """The Theil-Sen slope. Its interval is widened to hold the slope of each half of the data.

    Theil-Sen's own interval assumes independent errors, but memory drifts and moves in steps.
    """
    whole = theil_sen(x, y)
    if len(x) < thresholds.FEWEST_POINTS_TO_HALVE:
        return whole
    middle = len(x) // 2
    slopes = [theil_sen(x[half], y[half]).value for half in np.s_[: middle + 1, middle:]]
    return Rate(whole.value, min(whole.low, *slopes), max(whole.high, *slopes))


def theil_sen(x: Values, y: Values) -> Rate:
    """The median slope between pairs of points, with Sen's interval. `x` must be increasing.

    SciPy has this too, but its import takes a second of processor time from a watched job.
    """
    if len(x) < 2 or np.ptp(y) == 0:
        return Rate(0.0, 0.0, 0.0)
    first, second = np.triu_indices(len(x), 1)
    slopes = np.sort((y[second] - y[first]) / (x[second] - x[first]))
    ties = np.unique(y, return_counts=True)[1].tolist()
    spread = _DEVIATIONS * math.sqrt(_rank_variance(len(y)) - sum(map(_rank_variance, ties)))
    low = max(round((len(slopes) - spread) / 2) - 1, 0)
    high = min(round((len(slopes) + spread) / 2), len(slopes) - 1)
    return Rate(float(np.median(slopes)), float(slopes[low]), float(slopes[high]))


def without_lone_jump(x: Values, y: Values) -> Values:
    """`y` without its largest jump, if no other comes near it: a one-time cost is not a rate."""
    gains, lengths = np.diff(y), np.diff(x)
    if len(gains) < thresholds.FEWEST_GAINS_FOR_A_JUMP:
        return y
    excess = gains - np.median(gains / lengths) * lengths
    runner_up, largest = np.argsort(np.abs(excess))[-2:]
    if excess[largest] <= thresholds.LONE_JUMP_FACTOR * abs(excess[runner_up]):
        return y
    return np.where(np.arange(len(y)) > largest, y - excess[largest], y)


def _rank_variance(count: int) -> float:
    """The variance of Kendall's statistic for this many values."""
    return count * (count - 1) * (2 * count + 5) / 18
