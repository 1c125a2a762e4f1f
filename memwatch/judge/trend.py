"""The shape of one signal over a run: flat, steadily growing, or neither yet.

The shape is read from the signal's floor: at each sample, the least value that it has from
there on. Temporaries, flushed buffers and noise come down again, so they leave the floor level.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from memwatch.judge.rate import Rate, Series, fit_rate, without_one_off

_MOST_POINTS = 400  # Theil-Sen is quadratic
_FEWEST_POINTS, _FEWEST_ITERATIONS = 5, 100  # growth takes one or the other
_CHURN_MARGIN, _SPIKY = 1.5, 20
_STEADY = 0.65  # late growth as a share of early growth: a square root just passes
_STRAIGHT = 0.85


@dataclass(frozen=True)
class Trend:
    shape: Literal["flat", "growing", "unsettled"]
    rate: Rate
    start: int
    """The iteration from which the rate was fitted."""
    limit: float
    """The least rate that would have been told from flat."""
    gained: float
    """How far the floor rose after the first epoch, or 0 where that is within the noise."""
    noisy: bool
    """Whether the signal's own movement, and not the instrument, sets the limit."""
    doubtful: bool
    """Whether the growth is slowing, or stopped only late in the run."""
    excess: float = 0.0
    """How much of the rate may be the instrument's doing, which no fit can show."""

    @property
    def interval(self) -> tuple[float, float]:
        low = self.rate.low - self.excess
        return max(low, self.rate.low / 2) if self.shape == "growing" else low, self.rate.high


def find_trend(x: Series, y: Series, resolution: float) -> Trend:
    """Classify at least three points. A rise of less than `resolution` counts for nothing."""
    floor = _Floor(*_thinned(x, y), resolution)
    return floor.line(1 / 4) or floor.staircase() or floor.line(1 / 2) or floor.level()


def _thinned(x: Series, y: Series) -> tuple[Series, Series]:
    if len(x) <= _MOST_POINTS:
        return x, y
    kept = np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int)
    return x[kept], y[kept]


def _churn(y: Series, floor: Series, judged: NDArray[np.bool_]) -> float:
    drops = np.maximum.accumulate(y) - y
    # Both are needed: after one early release, `drops` stays high for ever.
    return float(min(np.quantile((y - floor)[judged], 0.95), drops[judged].max()))


class _Floor:
    def __init__(self, x: Series, y: Series, resolution: float) -> None:
        self.x, self.y, self.resolution = x, y, resolution
        smooth = median_filter(y, 3, mode="nearest") if len(y) >= 16 else y
        floor = np.minimum.accumulate(smooth[::-1])[::-1]
        # Nothing follows the last samples to show whether they would have come down.
        trusted = len(x) - min(2, len(x) // 12)
        self.floor_x, self.floor_y = x[:trusted], floor[:trusted]
        self.end = float(self.floor_x[-1])
        judged = x >= self.end / 4
        # Lone spikes, which smoothing removes, leave the floor as sharp as it was.
        self.churn = min(_churn(y, floor, judged), _SPIKY * _churn(smooth, floor, judged))
        self.threshold = resolution + _CHURN_MARGIN * max(0.0, self.churn)

    def line(self, since: float) -> Trend | None:
        """Growth in each stretch from `since`, as a share of the run, to the end."""
        start = max(since * self.end, float(self.x[0]))
        window = self.x >= start
        too_short = len(self.x) < _FEWEST_POINTS and self.end < _FEWEST_ITERATIONS
        if too_short or (since > 1 / 4 and window.sum() < 12):
            return None
        gains = np.diff(self._at(np.linspace(start, self.end, 7)))
        typical = float(np.median(gains))
        slack = self.churn / 2
        keeping_pace = gains + slack >= typical / 2
        early, late = float(np.median(gains[:3])), float(np.median(gains[3:]))
        tail_gain = typical / ((self.end - start) / 6) * self._tail_length()
        # Half a run is less to go on, so it has to be straighter.
        pace = _STEADY if since == 1 / 4 else _STRAIGHT
        if tail_gain <= self.threshold or late + slack < pace * early:
            return None
        if keeping_pace.sum() < 5 or not keeping_pace[-1]:
            return None
        x = self.x[window]
        rate = fit_rate(x, without_one_off(x, self.y[window]))
        slowing = late + slack < _STRAIGHT * early or gains[-1] + slack < _STEADY * typical
        return self._growing(rate, x, doubtful=bool(slowing)) if rate.low > 0 else None

    def staircase(self) -> Trend | None:
        """Growth in rare steps that keep coming: a periodic leak, or an array that is resized."""
        at, below, sizes = self._steps()
        if len(at) < 4 or self._gain(self.end / 4) <= 1.5 * self.threshold:
            return None
        gaps = np.diff(at)
        if len(at) > 16 or gaps.max() < self.end / 12 or self.end - at[-1] > 2.2 * gaps.max():
            return None
        paces = np.diff(below) / gaps
        # Each of the last two, or a filled cache and one later step would pass for a staircase.
        if paces[-2:].min() < np.median(paces) / 2 or sizes[-1] < _STEADY * sizes[0]:
            return None
        # Just before a step, a resized array is full: its size there is what it really holds.
        return self._growing(fit_rate(at, below), at, doubtful=False)

    def level(self) -> Trend:
        """No steady growth: either flat by now, or still moving in some other way."""
        start = self.end - self._tail_length()
        tail_gain = self._gain(start)
        limit = self._limit
        flat = tail_gain <= self.threshold
        if not flat and self._has_stopped():
            flat, start, limit = True, 3 / 4 * self.end, max(2 * limit, self._step_rate())
        window = self.x >= min(start, self.x[-2])
        rate = fit_rate(self.x[window], self.y[window])
        if not flat:
            # The robust slope overlooks a late rise, which a tolerance must not then excuse.
            mean = tail_gain / self._tail_length()
            rate = Rate(max(rate.value, mean), rate.low, max(rate.high, mean))
        gained = self._gain(0)
        return Trend(
            "flat" if flat else "unsettled",
            rate,
            int(self.x[window][0]),
            limit,
            gained if gained > self.threshold else 0.0,
            noisy=self.churn > self.resolution,
            doubtful=tail_gain > self.threshold,
        )

    def _has_stopped(self) -> bool:
        """Level for the last quarter, after a ramp or one step. Two late steps may be a period."""
        start = 3 / 4 * self.end
        if (self.x >= start).sum() < 3 or self._gain(start) > self.threshold / 2:
            return False
        late_steps = self._steps()[0]
        late_steps = late_steps[late_steps >= self.end / 4]
        return len(late_steps) < 2 or np.diff(late_steps).max() < self.end / 8

    def _step_rate(self) -> float:
        """The rate at which one late step would leak, were it the first of many."""
        at, _, sizes = self._steps()
        return float(sizes[-1] / at[-1]) if len(at) else 0.0

    def _steps(self) -> tuple[Series, Series, Series]:
        """Where the floor jumps, its height just before, and the size of each jump."""
        rises = np.diff(self.floor_y)
        least = max(self._gain(self.end / 20) / 50, self.churn)
        steps = (rises > least) & (self.floor_x[1:] >= self.end / 20)
        at = (self.floor_x[:-1] + self.floor_x[1:]) / 2
        return at[steps], self.floor_y[:-1][steps], rises[steps]

    def _growing(self, rate: Rate, x: Series, *, doubtful: bool) -> Trend:
        noisy = self.churn > self.resolution
        return Trend("growing", rate, int(x[0]), self._limit, self._gain(0), noisy, doubtful)

    @property
    def _limit(self) -> float:
        """With room for the noise twice: growth has to clear it, and then show steady under it."""
        return (2 * self.threshold - self.resolution) / self._tail_length()

    def _tail_length(self) -> float:
        return self.end - max(self.end / 2, float(self.x[0]))

    def _gain(self, since: float) -> float:
        return float(self.floor_y[-1] - np.interp(since, self.floor_x, self.floor_y))

    def _at(self, iterations: Series) -> Series:
        return np.asarray(np.interp(iterations, self.floor_x, self.floor_y))
