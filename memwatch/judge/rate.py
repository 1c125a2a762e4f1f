"""A robust rate of growth, with its interval."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import theilslopes

Series = NDArray[np.float64]

_CONFIDENCE = 0.99


class Rate(NamedTuple):
    value: float
    low: float
    high: float


def fit_rate(x: Series, y: Series) -> Rate:
    """The Theil-Sen slope. Its interval is widened to hold the slope of each half of the data.

    Theil-Sen's own interval assumes independent errors, but memory drifts and moves in steps.
    """
    if len(x) < 2:
        return Rate(0.0, 0.0, 0.0)
    whole = _theil_sen(x, y)
    middle = len(x) // 2
    halves = (slice(None, middle + 1), slice(middle, None)) if len(x) >= 6 else ()
    slopes = [_theil_sen(x[half], y[half]).value for half in halves]
    return Rate(whole.value, min([whole.low, *slopes]), max([whole.high, *slopes]))


def without_one_off(x: Series, y: Series) -> Series:
    """`y` less its largest jump, where that stands alone: a one-time cost is not part of a rate."""
    gains, lengths = np.diff(y), np.diff(x)
    if len(gains) < 4:
        return y
    excess = gains - np.median(gains / lengths) * lengths
    runner_up, largest = np.argsort(np.abs(excess))[-2:]
    if excess[largest] <= 4 * abs(excess[runner_up]):
        return y
    return np.where(np.arange(len(y)) > largest, y - excess[largest], y)


def _theil_sen(x: Series, y: Series) -> Rate:
    if np.ptp(y) == 0:
        return Rate(0.0, 0.0, 0.0)
    with np.errstate(invalid="ignore"):
        slope, _, low, high = theilslopes(y - y[0], x, alpha=_CONFIDENCE)
    # With many ties there is no interval.
    return Rate(float(slope), *(float(end if np.isfinite(end) else slope) for end in (low, high)))
