"""The shape of one signal over a run: flat, steadily growing, or neither yet.

The shape is read from the signal's floor: at each sample, the least value that it has from
there on. Temporaries, flushed buffers and noise come down again, so they leave the floor level.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from memwatch.judge import thresholds
from memwatch.judge.rate import Rate, Values, fit_rate, without_lone_jump
from memwatch.model.series import thin


@dataclass(frozen=True)
class Trend:
    shape: Literal["flat", "growing", "unsettled"]
    rate: Rate
    start: int
    """The iteration from which the rate was fitted."""
    limit: float
    """The smallest rate that this run could have detected."""
    gained: float
    """How far the floor rose after the first epoch, or 0 if that is within the noise."""
    noisy: bool
    """Whether the signal's own movement, and not the instrument, sets the limit."""
    doubtful: bool
    """Whether the growth is slowing, or stopped only late in the run."""
    excess: float = 0.0
    """How much of the rate may come from the instrument, which no fit can show."""
    in_steps: bool = False
    """Whether it grows in a few large steps, and is level between them."""
    last_rise: float = 0.0
    """How far the last samples of a flat signal lie above all the others, beyond the noise."""

    @property
    def interval(self) -> tuple[float, float]:
        low = self.rate.low - self.excess
        # The interval of a leak stays above zero.
        return max(low, self.rate.low / 2) if self.shape == "growing" else low, self.rate.high


def find_trend(x: Values, y: Values, resolution: float) -> Trend:
    """Classifies at least three points. A rise of less than `resolution` does not count."""
    if len(x) > thresholds.MOST_FITTED_POINTS:
        kept = sorted({*thin(x.tolist(), thresholds.MOST_FITTED_POINTS), len(x) - 1})
        x, y = x[kept], y[kept]
    floor = _Floor(x, y, resolution)
    return floor.line() or floor.staircase() or floor.line(in_tail=True) or floor.level()


def _smoothed(y: Values) -> Values:
    """The median of each value and its two neighbours."""
    if len(y) < thresholds.FEWEST_POINTS_TO_SMOOTH:
        return y
    padded = np.concatenate((y[:1], y, y[-1:]))
    return np.asarray(np.median([padded[:-2], y, padded[2:]], axis=0))


def _churn(y: Values, floor: Values, judged: NDArray[np.bool_]) -> float:
    drops = np.maximum.accumulate(y) - y
    above_floor = np.quantile((y - floor)[judged], thresholds.CHURN_QUANTILE)
    # Both are needed: after one early release, `drops` stays high for ever.
    return float(min(above_floor, drops[judged].max()))


class _Floor:
    def __init__(self, x: Values, y: Values, resolution: float) -> None:
        self.x, self.y, self.resolution = x, y, resolution
        smooth = _smoothed(y)
        floor = np.minimum.accumulate(smooth[::-1])[::-1]
        untrusted = min(thresholds.UNTRUSTED_POINTS, len(x) // thresholds.POINTS_PER_UNTRUSTED)
        self.floor_x, self.floor_y = x[: len(x) - untrusted], floor[: len(x) - untrusted]
        self.end = float(self.floor_x[-1])
        self.warm_up_end = thresholds.WARM_UP_SHARE * self.end
        self.tail_start = max((1 - thresholds.TAIL_SHARE) * self.end, float(x[0]))
        self.tail_length = self.end - self.tail_start
        judged = x >= self.warm_up_end
        self.churn = min(
            _churn(y, floor, judged), thresholds.SPIKE_FACTOR * _churn(smooth, floor, judged)
        )
        self.threshold = resolution + thresholds.CHURN_MARGIN * max(0.0, self.churn)
        # The noise counts twice: growth has to clear it, and then has to look steady under it.
        self.limit = (2 * self.threshold - resolution) / self.tail_length

    def line(self, *, in_tail: bool = False) -> Trend | None:
        """Growth in each stretch after the warm-up, or in each stretch of the tail alone."""
        start = self.tail_start if in_tail else max(self.warm_up_end, float(self.x[0]))
        window = self.x >= start
        if len(self.x) < thresholds.FEWEST_POINTS and self.end < thresholds.FEWEST_ITERATIONS:
            return None
        if in_tail and window.sum() < thresholds.FEWEST_TAIL_POINTS:
            return None
        edges = np.linspace(start, self.end, thresholds.STRETCHES + 1)
        gains = np.diff(np.interp(edges, self.floor_x, self.floor_y))
        typical, slack = float(np.median(gains)), self.churn / 2
        keeps_pace = gains + slack >= thresholds.STRETCH_PACE * typical
        early, late = (float(np.median(half)) for half in np.split(gains, 2))
        tail_gain = typical / (edges[1] - edges[0]) * self.tail_length
        pace = thresholds.STRAIGHT_PACE if in_tail else thresholds.STEADY_PACE
        if tail_gain <= self.threshold or late + slack < pace * early:
            return None
        if keeps_pace.sum() < thresholds.FEWEST_GROWING_STRETCHES or not keeps_pace[-1]:
            return None
        x = self.x[window]
        rate = fit_rate(x, without_lone_jump(x, self.y[window]))
        slowing = (
            late + slack < thresholds.STRAIGHT_PACE * early
            or gains[-1] + slack < thresholds.STEADY_PACE * typical
        )
        return self._growing(rate, x, doubtful=bool(slowing)) if rate.low > 0 else None

    def staircase(self) -> Trend | None:
        """Growth in rare steps that keep coming: a periodic leak, or an array that is resized."""
        at, below, sizes = self._steps()
        if not thresholds.FEWEST_STEPS <= len(at) <= thresholds.MOST_STEPS:
            return None
        # The threshold is for the tail, and this gain is over a longer part of the run.
        longer = (1 - thresholds.WARM_UP_SHARE) / thresholds.TAIL_SHARE
        if self._gain(self.warm_up_end) <= longer * self.threshold:
            return None
        gaps = np.diff(at)
        is_overdue = self.end - at[-1] > thresholds.OVERDUE_STEP_FACTOR * gaps.max()
        if is_overdue or gaps.max() < thresholds.SHORTEST_STEP_GAP * self.end:
            return None
        paces = np.diff(below) / gaps
        # Both of the last two, or a filled cache and one later step would pass as a staircase.
        if paces[-2:].min() < thresholds.STRETCH_PACE * np.median(paces):
            return None
        if sizes[-1] < thresholds.STEADY_PACE * sizes[0]:
            return None
        # Just before a step, a resized array is full: its size there is what it really holds.
        return replace(self._growing(fit_rate(at, below), at, doubtful=False), in_steps=True)

    def level(self) -> Trend:
        """There is no steady growth: the signal is flat by now, or moves in some other way."""
        start, limit = self.tail_start, self.limit
        tail_gain = self._gain(start)
        flat = tail_gain <= self.threshold
        level_start = (1 - thresholds.LEVEL_SHARE) * self.end
        if not flat and self._has_stopped(level_start):
            shorter = thresholds.TAIL_SHARE / thresholds.LEVEL_SHARE
            flat, start, limit = True, level_start, max(shorter * limit, self._step_rate())
        window = self.x >= min(start, self.x[-2])
        rate = fit_rate(self.x[window], self.y[window])
        if not flat:
            # The robust slope overlooks a late rise, which a tolerance must not then accept.
            mean = tail_gain / self.tail_length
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
            last_rise=self._last_rise(),
        )

    def _last_rise(self) -> float:
        """The floor leaves the last samples out, because nothing shows whether they come down."""
        before = min(len(self.floor_x), len(self.y) - 1)
        rise = float(self.y[-1] - self.y[:before].max())
        return rise if rise > self.threshold else 0.0

    def _has_stopped(self, start: float) -> bool:
        """Whether the signal is level from `start`, after a ramp or a single step."""
        shorter = thresholds.TAIL_SHARE / thresholds.LEVEL_SHARE
        if (self.x >= start).sum() < thresholds.FEWEST_LEVEL_POINTS:
            return False
        if self._gain(start) > self.threshold / shorter:
            return False
        at = self._steps()[0]
        late = at[at >= self.warm_up_end]
        return len(late) < 2 or np.diff(late).max() < thresholds.PERIOD_SHARE * self.end

    def _step_rate(self) -> float:
        """The rate at which one late step would leak, if it were the first of many."""
        at, _, sizes = self._steps()
        return float(sizes[-1] / at[-1]) if len(at) else 0.0

    def _steps(self) -> tuple[Values, Values, Values]:
        """Where the floor jumps, its height just before, and the size of each jump."""
        rises, start = np.diff(self.floor_y), thresholds.STEP_WARM_UP_SHARE * self.end
        least = max(thresholds.STEP_SHARE * self._gain(start), self.churn)
        steps = (rises > least) & (self.floor_x[1:] >= start)
        at = (self.floor_x[:-1] + self.floor_x[1:]) / 2
        return at[steps], self.floor_y[:-1][steps], rises[steps]

    def _growing(self, rate: Rate, x: Values, *, doubtful: bool) -> Trend:
        noisy = self.churn > self.resolution
        return Trend("growing", rate, int(x[0]), self.limit, self._gain(0), noisy, doubtful)

    def _gain(self, since: float) -> float:
        return float(self.floor_y[-1] - np.interp(since, self.floor_x, self.floor_y))
