"""What the fit of one signal says: it is flat, growing steadily, or neither yet."""

import itertools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from memwatch.judge.fit import Fit
from memwatch.judge.jumps import RECURRING, Jumps, without_spikes
from memwatch.judge.pauses import final_pause
from memwatch.judge.rate import (
    Indexes,
    Rate,
    Values,
    fit_rate,
    gains_by_part,
    halves_of,
    rate_by_parts,
    swing_of,
)
from memwatch.judge.thresholds import SAME_RATE

_WARM_UP_SHARE = 1 / 5
"""The start of each stretch is left out of its rate, because what came before still settles."""
_LAST_SHARE = 1 / 4
"""What a signal does for this last part of the run is taken to be what it goes on doing."""
FEWEST_LATE_SAMPLES = 8
"""Growth that began later than that needs this many samples of its own."""
_STRAIGHT = 0.85
"""Growth is slowing if its later half has less than this share of the earlier half's slope."""
_FADING_POWER = 0.75
"""A slope that falls faster than time to this power is no leak yet, as that of a logarithm."""


@dataclass(frozen=True)
class Trend:
    shape: Literal["flat", "growing", "unsettled"]
    rate: Rate
    onset: int
    """The iteration at which its last stretch began. It is 0 if there is only one."""
    start: int
    """The iteration from which the rate was fitted."""
    limit: float
    """The smallest rate that this run could have detected."""
    gained: float
    """How far it rose after the first epoch, or 0 if that is within the noise."""
    noisy: bool
    """Whether the signal's own movement, and not the instrument, sets the limit."""
    fit: Fit
    resolution: float
    doubtful: bool = False
    """Whether the growth is slowing, or stopped only late in the run."""
    excess: float = 0.0
    """How much of the rate may come from the instrument, which no fit can show."""
    in_steps: bool = False
    """Whether it grows in a few large steps, and is level between them."""
    last_rise: float = 0.0
    """How far the last samples of a flat signal lie above all the others, beyond the noise."""

    @property
    def rising_since(self) -> float:
        """The iteration from which it has not been set back by a release."""
        falls = self.fit.x[1:][np.diff(self.fit.shifts) < -self.rate.value * self.fit.x[-1] / 10]
        return float(falls.max(initial=self.onset))

    @property
    def is_new(self) -> bool:
        """Whether the last stretch differs from all before it, and does not just follow a pause."""
        x, trend = self.fit.x, self.fit.trend
        before = (np.interp(self.onset, x, trend) - trend[0]) / max(1, self.onset - x[0])
        return not self.rate.value / SAME_RATE < before < SAME_RATE * self.rate.value

    @property
    def has_just_stopped(self) -> bool:
        """Whether growth is missing from the last samples, which are too few to bend the fit."""
        x, rate = self.fit.x, self.rate.value
        pause = final_pause(zip(x, self.fit.y - self.fit.repeating, strict=True), rate)
        return bool(rate * pause > 4 * self.resolution and 2 * pause < x[-1])

    @property
    def interval(self) -> tuple[float, float]:
        doubt = self.fit.slack / (self.fit.x[-1] - self.fit.x[0])
        low, high = self.rate.low - self.excess - doubt, self.rate.high + doubt
        if self.shape == "growing":  # the interval of a leak stays above zero
            low = max(low, self.rate.low / 2, self.rate.value / 100)
        return float(low), float(high)


def find_trend(fit: Fit, lowest: float, resolution: float) -> Trend:
    """A rise of less than `resolution` does not count. `lowest` is the least of all the samples."""
    reader = _Reader(fit, lowest, resolution)
    growth = reader.in_steps() or reader.steady() or reader.uneven()
    return growth if growth and not _is_chance(growth) else reader.level()


def _is_chance(growth: Trend) -> bool:
    """Whether memory only moves from level to level, as it does in trials of different sizes.

    Each level is then one observation, however many samples it has.
    """
    x, y = growth.fit.x, growth.fit.y
    sizes = (jumps := Jumps(x, y, growth.resolution)).sizes[jumps.places]
    if min(np.sum(sizes > 0), np.sum(sizes < 0)) < RECURRING - 1:
        return False
    half = int(np.searchsorted(x, x[-1] / 2))
    x, y, places = x[half:], y[half:], jumps.places[jumps.places > half] - half
    between = fit_rate(*(np.array([part.mean() for part in np.split(v, places)]) for v in (x, y)))
    is_level_within = fit_rate(x, y, places).value <= growth.rate.value / 3
    return is_level_within and between.value <= 2 * between.error


def _least_ratio(x: Values) -> float:
    """Growth is fading if its later half has less than this share of the earlier half's slope."""
    aged = (3 * x[0] + x[-1]) / (x[0] + 3 * x[-1])
    return min(_STRAIGHT, float(aged**_FADING_POWER))


class _Reader:
    def __init__(self, fit: Fit, lowest: float, resolution: float) -> None:
        self._fit, self._x, self._end = fit, fit.x, float(fit.x[-1])
        self._resolution = float(resolution + fit.slack)
        self._lowest = lowest
        is_the_jobs = np.diff(fit.tracing, prepend=0) == 0
        self._jobs_level = fit.lasting + np.cumsum(np.diff(fit.shifts, prepend=0) * is_the_jobs)
        """With all the level shifts but those of tracing."""
        self._kept = np.flatnonzero(without_spikes(fit.lasting, resolution))
        self._last_piece = self._stretch_before(len(fit.x))
        self._is_late = self._is_new_growth(self._last_piece)
        onset = self._last_piece
        if not self._is_late:
            onset = self._stretch_before(self._index_at(1 - _LAST_SHARE) + 1)
        self._window = self._window_from(onset)
        rate = self._rate_of(self._window)
        values = fit.lasting[self._window]
        self._swing = swing_of(values)
        start = float(fit.x[self._window[0]])
        least = resolution / min(self._end - start, self._end / 2)
        # The end of a large rise, such as ever rarer records of size, needs twice the evidence.
        self._is_faint = 10 * rate.value * (self._end - start) < values[0] - lowest
        unclear = rate.least * (2 if self._is_faint else 1) + fit.slack / (self._end - start)
        level = fit.y - fit.repeating
        gained = float(level[-2:].min()) - lowest
        self._trend = Trend(
            "flat",
            rate,
            onset=int(fit.x[onset]) if onset else 0,
            start=int(start),
            limit=float(least + unclear),
            gained=gained if gained > self._resolution + 1.5 * self._swing else 0.0,
            noisy=bool(unclear > least),
            fit=fit,
            resolution=resolution,
        )

    def in_steps(self) -> Trend | None:
        """Growth that comes in jumps. Just before each, a resized array is full, so those count."""
        fit = self._fit
        shifts = np.diff(fit.shifts, prepend=0)
        # Single steps may be smaller than the resolution, which holds for their sum.
        jumps = Jumps(fit.x, self._jobs_level, self._resolution / 4, fit.jumped_at)
        if not len(steps := jumps.steps):
            return None
        level = fit.lasting + np.cumsum(shifts * np.isin(range(len(shifts)), steps))
        steps = steps[max(0, min(len(steps) - RECURRING, np.sum(fit.x[steps] < self._end / 4))) :]
        at, below = (fit.x[steps - 1] + fit.x[steps]) / 2, level[steps - 1]
        rate, jumped = fit_rate(at, below), jumps.sizes[steps[:-1]].sum()
        # Samples that fall on different parts of a quick sawtooth look like steps too.
        kept = below[-1] - below[0]
        stays = rate.value > rate.least or kept > max(jumped / 2, 2 * self._swing)
        is_notable = jumped > np.ptp(below) / 4 and rate.value * self._end / 2 > self._resolution
        paces = jumps.sizes[steps[1:]] / np.diff(at)
        is_regular = len(steps) >= RECURRING and paces.max() < 2 * paces.min()
        is_faint = 10 * np.ptp(below) < below[0] - self._lowest
        if not (stays and is_notable) or (is_faint and not is_regular):
            return None
        trend = replace(self._trend, rate=rate, onset=0, start=int(at[0]), in_steps=True)
        # The steps before these may have been too small to see, if they add up to the same rate.
        before = (below[0] - self._lowest) / at[0]
        has_more = rate.value < SAME_RATE * before < SAME_RATE**2 * rate.value
        if len(steps) < RECURRING and not (has_more or self.steady()):
            is_even = np.ptp(np.diff(at)) < np.diff(at).min()
            is_due = self._end - at[-1] > np.diff(at).max()
            return replace(trend, shape="unsettled", doubtful=True) if is_even > is_due else None
        return replace(trend, shape="growing")

    def steady(self) -> Trend | None:
        trend, x, rate = self._trend, self._x[self._window], self._trend.rate
        # A few samples of a few calls can all be warm-up.
        if rate.value <= trend.limit or (len(self._x) < 5 and self._end < 100):
            return None
        if not self._is_late and 2 * trend.onset > self._end and not self._has_shown_enough():
            return None
        early, late = (self._rate_of(self._window[half]) for half in halves_of(x))
        # A series that seldom comes down has little noise, however far it is from a line.
        jump = np.abs(np.diff(self._fit.lasting[self._window]) - rate.value * np.diff(x)).max()
        noise = self._swing + self._resolution / 8 + (0 if self._has_only_slowed() else jump)
        hopeful = late.value + min(2 * (early.error + late.error), 2 * noise / np.ptp(x))
        ratio = hopeful / early.value if early.value > 0 else 1
        if ratio < _least_ratio(x) and not self._is_late:
            return None
        last = self._slope(self._last_piece, -1)
        is_behind = (rate.value - last) * (self._end - self._x[self._last_piece]) > 2 * noise
        if is_behind and last < rate.value / 2:
            return None
        doubtful = ratio < _STRAIGHT or (is_behind and SAME_RATE * last < rate.value)
        if self._swing < self._resolution:  # noise that never comes down adds up
            level = self._fit.lasting[self._window]
            parts = rate_by_parts(gains_by_part(x, level), np.ptp(x))
            rate = rate._replace(low=min(rate.low, parts.low), high=max(rate.high, parts.high))
        return replace(trend, shape="growing", rate=rate, doubtful=bool(doubtful))

    def uneven(self) -> Trend | None:
        """Growth in every part of the run, at a pace that varies with the load or by chance."""
        fit, first = self._fit, self._index_at(_WARM_UP_SHARE)
        x, level = fit.x[first:], self._jobs_level[first:]
        gains = gains_by_part(x, level)
        early, late = (half.sum() for half in np.split(gains, 2))
        is_clear = gains.min() > max(swing_of(level), self._resolution / 3, gains.mean() / 20)
        goes_on = late > _least_ratio(x) * early and gains[-1] > gains.mean() / 4
        if len(x) < 2 * len(gains) or not (is_clear and goes_on):
            return None
        rate, bend = rate_by_parts(gains, np.ptp(x)), self._last_piece - first
        if bend >= len(x) / 2 and final_pause(zip(x, level, strict=True), rate.value):
            return None
        # A last stretch that is too short to be judged may be one burst, so it sets no rate.
        if bend >= max(len(x) / 2, len(x) - FEWEST_LATE_SAMPLES):
            value = float((level[bend] - level[0]) / (x[bend] - x[0]))
            rate = rate._replace(value=value, low=min(rate.low, value), high=max(rate.high, value))
        return replace(self._trend, shape="growing", rate=rate, onset=0, start=int(x[0]))

    def level(self) -> Trend:
        """There is no steady growth: the signal is flat by now, or moves in some other way."""
        fit, trend, noise = self._fit, self._trend, self._resolution + self._swing
        last = self._kept[self._kept >= min(self._index_at(1 - _LAST_SHARE), self._kept[-3])]
        seen = self._rate_of(last)
        pace = float(
            np.clip(self._slope(last[0], last[-1]), seen.value, seen.value + 2 * seen.error)
        )
        rise = trend.rate.value * (self._end - trend.start)
        is_likely = trend.rate.low > 0 and rise > noise - self._swing / 2
        is_likely = is_likely and trend.noisy and not self._is_faint and pace > trend.rate.value / 2
        level = fit.y - fit.repeating
        since_halfway = level[self._index_at(1 / 2) :]
        is_rising = pace * (self._end - fit.x[last[0]]) > noise - self._resolution / 2
        # One small jump, as of a table that is resized, is too small to be fitted as a shift.
        jump = min(self._resolution, np.diff(since_halfway).max(initial=0))
        if is_likely or (is_rising and np.ptp(since_halfway) - jump > self._resolution):
            # A tolerance must not accept a steep late rise because of the level part before it.
            rate = trend.rate._replace(
                value=max(trend.rate.value, pace), high=max(trend.rate.high, pace)
            )
            return replace(trend, shape="unsettled", rate=rate, doubtful=True)
        late_gain = float(level[-2:].min() - since_halfway.min())
        doubtful = late_gain > noise + self._swing / 2
        before = len(level) - (2 if len(level) > 24 else 1)
        last_rise = float(level[-1] - level[:before].max())
        # Faster growth would not have been flat, whatever became of its fit.
        limit = min(trend.limit, (self._resolution + 3 * self._swing) / (self._end / 2))
        return replace(
            trend,
            # A late jump may be the first of many.
            limit=max(limit, late_gain / self._end if doubtful else 0),
            doubtful=doubtful,
            last_rise=last_rise if last_rise > noise else 0.0,
        )

    def _stretch_before(self, end: int) -> int:
        """Where the stretch begins that has the piece before this index. Like pieces are joined."""
        edges = [0, *self._fit.bent_at.tolist(), len(self._x) - 1]
        first = max(0, min(int(np.searchsorted(edges, end)) - 1, len(edges) - 2))
        last = edges[first + 1]
        while first:
            slopes = self._slope(edges[first - 1], edges[first]), self._slope(edges[first], last)
            # A tracer's own tables make growth look faster for as long as it runs, and a sample
            # or two after it cannot show the job's own slope.
            periods = self._fit.tracing[edges[first] :]
            untraced = (periods[1:] == periods[:-1]) & (periods[1:] % 2 == 0)
            is_tracers = slopes[1] > slopes[0] and not untraced.all() and untraced.sum() < 4
            if max(slopes) > SAME_RATE * min(slopes) and not is_tracers:
                break
            first -= 1
        return int(edges[first])

    def _is_new_growth(self, onset: int) -> bool:
        """Whether a faster stretch began late, and has already taken memory higher than before."""
        at, length = self._x[onset], self._end - self._x[onset]
        if length >= _LAST_SHARE * self._end or not onset:
            return False
        before = self._index_at((at - max(length, _LAST_SHARE * at)) / self._end)
        is_faster = self._slope(onset, -1) > SAME_RATE * self._slope(min(before, onset - 1), onset)
        has_samples = np.sum(~self._fit.is_traced[onset + 1 :]) >= FEWEST_LATE_SAMPLES
        return bool(is_faster and has_samples and self._passes_earlier(at))

    def _has_only_slowed(self) -> bool:
        """Whether every earlier piece was faster, as in a curve that fades."""
        bends = self._fit.bent_at
        edges = [0, *bends[self._x[bends] <= self._trend.onset].tolist()]
        slowest = min(itertools.starmap(self._slope, itertools.pairwise(edges)), default=0)
        return slowest > SAME_RATE * self._trend.rate.value

    def _has_shown_enough(self) -> bool:
        """For a stretch of less than half the run."""
        onset = self._trend.onset
        bends = self._fit.bent_at
        latest = 2 / 3 if len(bends) and np.ptp(bends) <= 3 else 0.55  # a sharp bend is no fading
        may_fade = self._has_only_slowed() and onset > latest * self._end
        has_samples = np.sum(self._x >= onset) >= FEWEST_LATE_SAMPLES
        return bool(has_samples and not may_fade and self._passes_earlier(onset))

    def _passes_earlier(self, at: float) -> bool:
        """The rising part of a slow cycle only returns to where memory has been."""
        lasting, index = self._fit.lasting, self._index_at(at / self._end)
        earlier = self._kept[(self._kept <= index) & (self._x[self._kept] >= at / 4)]
        highest = lasting[earlier].max(initial=lasting[index])
        return bool(self._fit.trend[-1] - highest > (self._fit.trend[-1] - lasting[index]) / 2)

    def _window_from(self, onset: int) -> Indexes:
        start = self._x[onset] + _WARM_UP_SHARE * (self._end - self._x[onset])
        window = self._kept[min(len(self._kept) - 3, np.sum(self._x[self._kept] < start)) :]
        # A tracer's own tables grow with what it traces.
        untraced = window[~self._fit.is_traced[window]]
        return untraced if len(untraced) > max(4, len(window) // 3) else window

    def _rate_of(self, points: Indexes) -> Rate:
        fit = self._fit
        shifts = np.searchsorted(points, fit.shifted_at)
        return fit_rate(fit.x[points], fit.lasting[points], shifts)

    def _slope(self, first: int, last: int) -> float:
        trend: Values = self._fit.trend
        return float((trend[last] - trend[first]) / (self._x[last] - self._x[first] or 1))

    def _index_at(self, share: float) -> int:
        return max(0, int(np.searchsorted(self._x, share * self._end, "right")) - 1)
