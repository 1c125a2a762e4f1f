"""The model of a signal: a piecewise-linear trend + level shifts + a repeating part + noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from memwatch.judge.cycles import Cycle, exact_cycle, likely_frequencies
from memwatch.judge.jumps import Jumps, without_spikes
from memwatch.judge.rate import Indexes, Values, fit_rate, swing_of
from memwatch.judge.regression import Axis, Regression, term_cost

_MOST_EVEN_POINTS, _POINTS_NEAR_THE_END = 128, 12
"""A long series is thinned to even points, and to more for each step closer to its end."""
_FIRST_SHARE = 1 / 20
"""The start of a run is left out. It has many samples, and they show only its warm-up."""
_FEWEST_AFTER_A_BEND = 3


@dataclass(frozen=True)
class Fit:
    x: Values
    y: Values
    tracing: Values
    trend: Values
    shifts: Values
    repeating: Values
    bent_at: Indexes
    shifted_at: Indexes
    """The first point after each level shift. A shift happens once, and is no part of a rate."""
    jumped_at: Indexes
    """Those, and the jumps that were left to the trend because there are several like them."""
    score: float = 0.0
    slack: float = 0.0
    """How far the repeating part may be off, because each fall lies between two samples."""

    @property
    def is_traced(self) -> NDArray[np.bool_]:
        return np.asarray(self.tracing % 2 == 1)

    @property
    def largest_flush(self) -> float:
        """The height of what repeats, as far as the samples have been seen to fall."""
        return min(float(self.repeating.max()), swing_of(self.y))

    @cached_property
    def lasting(self) -> Values:
        """The trend with its noise."""
        return self.y - self.shifts - self.repeating


def fit_signal(x: Values, y: Values, resolution: float, tracing: Values | None = None) -> Fit:
    """Fits at least three points. `tracing` has the field of that name of each sample."""
    kept = _thinned(x)
    kept = kept[without_spikes(y[kept], resolution)]
    fitter = _Fitter(
        x[kept], y[kept], resolution, 0 * x[kept] if tracing is None else tracing[kept]
    )
    if np.ptp(y[kept]) <= resolution:
        return fitter.level
    fit = fitter.or_with_a_cycle(fitter.beside_flushes() or fitter.fit())
    if not fit.repeating.any():
        return fit
    # Two things may repeat, each at its own pace, as a collector does under a daily load.
    rest = fitter.without(fit.repeating, fit.slack)
    second = rest.or_with_a_cycle(replace(fit, y=fit.y - fit.repeating, repeating=0 * fit.y))
    if not second.repeating.any() or len(second.shifted_at) > len(fit.shifted_at):
        return fit
    both, slack = fit.repeating + second.repeating, fit.slack + second.slack
    return replace(second, y=fit.y, repeating=both, slack=slack)


def _thinned(x: Values) -> Indexes:
    """One point from each part, taken at random so that no cycle keeps in time with them."""
    share = (x - x[0]) / (x[-1] - x[0])
    parts = _MOST_EVEN_POINTS * share - _POINTS_NEAR_THE_END * np.log(1.0001 - share)
    _, firsts, counts = np.unique(np.floor(parts), return_index=True, return_counts=True)
    # Squares times the golden ratio scatter well enough, and need no generator.
    kept = firsts + (np.square(firsts + 1) * 0.6180339887 % 1 * counts).astype(np.intp)
    kept[-1] = len(x) - 1
    return np.asarray(kept[min(len(kept) - 3, np.sum(x[kept] < _FIRST_SHARE * x[-1])) :])


class _Fitter:
    def __init__(self, x: Values, y: Values, resolution: float, tracing: Values) -> None:
        self._x, self._y, self._resolution = x, y, resolution
        self.at = (x - x[0]) / (x[-1] - x[0])
        self._tracing_changes = np.flatnonzero(np.diff(tracing)) + 1
        none = np.zeros(0, np.intp)
        self.level = Fit(x, y, tracing, 0 * y + y.mean(), 0 * y, 0 * y, none, none, none)

    def without(self, repeating: Values, slack: float) -> "_Fitter":
        return _Fitter(
            self._x, self._y - repeating, self._resolution + slack / 2, self.level.tracing
        )

    def or_with_a_cycle(self, plain: Fit) -> Fit:
        sloped = plain.y - plain.shifts
        frequencies = likely_frequencies(self.at, sloped - plain.trend, sloped)
        cyclic = [self._beside_a_cycle(frequency, plain) for frequency in frequencies]
        # With a wrong period, shifts take the place of the teeth.
        least = max(self._resolution, np.median(plain.repeating))
        most = len(plain.shifted_at) + (0 if plain.repeating.any() else 2)
        cyclic = [f for f in cyclic if f.repeating.max() > least and len(f.shifted_at) <= most]
        return min([plain, *cyclic], key=lambda fit: fit.score)

    def beside_flushes(self) -> Fit | None:
        """With memory that gathers from each flush to the next, however uneven they are."""
        jumps = self._jumps
        flushes = np.array(
            [at for at in jumps.flushes() if not self._may_be_a_tracers(at)], np.intp
        )
        if not len(flushes):
            return None
        times, sizes = (self.at[flushes - 1] + self.at[flushes]) / 2, -jumps.sizes[flushes]
        if sizes.sum() < np.ptp(self._y - np.cumsum(jumps.lone_sizes())) / 4:
            return None  # they are noise beside the rest of what the series does
        paces = sizes / np.diff(times, prepend=-self._x[0] / np.ptp(self._x))
        # The last tooth has not ended, so it is taken to rise as the others did.
        paces = np.append(paces, sizes.sum() / (sizes / paces).sum())
        tooth = np.searchsorted(times, self.at)
        starts = np.append(times[0] - sizes[0] / paces[0], times)
        gathered = paces[tooth] * (self.at - starts[tooth])
        slack = float(np.median(paces[:-1] * (self.at[flushes] - self.at[flushes - 1]))) * 2
        fit = replace(
            self.without(gathered, slack).fit(), y=self._y, repeating=gathered, slack=slack
        )
        # Where the samples are too far apart for the teeth, some flushes are not recognized.
        missed = np.abs(np.diff(fit.shifts) + np.median(sizes)) < np.median(sizes) / 4
        # A buffer fills again. If memory does not, the fall has freed something for good.
        last = slice(flushes[-1], None)
        again = fit_rate(self.at[last], (self._y - fit.shifts)[last])
        stays_down = len(flushes) == 1 and len(self.at[last]) > 2 and again.high < paces[-1] / 2
        # A trend that has to fall makes up for memory that was never gathered.
        makes_up = swing_of(fit.trend) > np.median(sizes) / 4
        return None if missed.any() or stays_down or (makes_up and len(flushes) == 1) else fit

    def _may_be_a_tracers(self, fall: int) -> bool:
        """A tracer that ends frees its tables, but no more than came while it ran."""
        changes = self._tracing_changes
        began = changes[changes < fall][-1] if fall in changes[1:] else fall
        return bool(fall in changes and self._y[fall] >= self._y[began - 1])

    def _beside_a_cycle(self, frequency: float, without: Fit) -> Fit:
        """The period is sought twice, the second time on a trend that was fitted beside it."""
        first = exact_cycle(self.at, self._y - without.shifts - without.trend, frequency)
        fit = self._beside(first)
        shifts = (fit if len(fit.shifted_at) <= len(without.shifted_at) + 1 else without).shifts
        again = exact_cycle(self.at, self._y - shifts - fit.trend, first.frequency)
        if abs(again.frequency - first.frequency) < 1 / len(self.at):
            return fit
        return min(fit, self._beside(again), key=lambda fit: fit.score)

    def _beside(self, cycle: Cycle) -> Fit:
        """A sawtooth and a wave, and the shifts and bends within a cycle that its shape needs."""
        waves = [wave(2 * np.pi * cycle.phase) for wave in (np.cos, np.sin)]
        # These two let the wave's period and its height change a little.
        drifting = [wave * (self.at - 1 / 2) for wave in waves]
        fit = self.fit([cycle.phase, *waves, *drifting], Axis(cycle.phase))
        tooth = abs(fit.repeating[cycle.phase.argmax()] - fit.repeating[cycle.phase.argmin()])
        score = fit.score + 4 * term_cost(len(self.at))  # for its period, its phase and its shape
        # A shift by one tooth may be a point on the wrong side of it, and then the period is off.
        is_off = (np.abs(np.abs(np.diff(fit.shifts)) - tooth) < tooth / 10).any()
        return replace(fit, score=score, slack=float(tooth * (1 / 2 if is_off else cycle.doubt)))

    def fit(
        self,
        repeating: list[Values] | None = None,
        phase: Axis | None = None,
    ) -> Fit:
        count = len(self.at)
        costs = np.full((4 if phase else 2) * count, term_cost(count))
        costs[self._tracing_changes] /= 3  # their places need no search
        costs[2 * count - _FEWEST_AFTER_A_BEND : 2 * count] = np.inf
        fit = self._with_costs(costs, repeating or [], phase)
        if not len(fit.shifted_at):
            return fit
        # Shifts that keep coming belong to the trend, so the search is repeated without them.
        jumps = Jumps(self._x, self._y - fit.repeating, self._resolution)
        sizes = np.diff(fit.shifts)
        lone = [
            i for i in fit.shifted_at if i in self._tracing_changes or jumps.is_lone(sizes[i - 1])
        ]
        if len(lone) == len(fit.shifted_at):
            return fit
        costs[np.setdiff1d(range(count), [*lone, *self._tracing_changes])] = np.inf
        return replace(self._with_costs(costs, repeating or [], phase), jumped_at=fit.shifted_at)

    @cached_property
    def _jumps(self) -> Jumps:
        return Jumps(self._x, self._y, self._resolution)

    @cached_property
    def _time(self) -> Axis:
        return Axis(self.at)

    def _with_costs(self, costs: Values, repeating: list[Values], phase: Axis | None) -> Fit:
        fixed, count = np.array([0 * self.at + 1, self.at, *repeating]), len(self.at)
        axes = [self._time, phase] if phase else [self._time]
        regression = Regression(self._y, fixed, axes, costs, max(1, self._resolution) / 4)
        model = regression.best(
            tuple(int(at) for at in np.flatnonzero(self._jumps.lone_sizes()) if costs[at] < np.inf)
        )
        terms = np.array(model.terms, np.intp)
        shift, bend, cycle = 0, 1, 2
        kinds = np.concatenate(([bend] * 2, [cycle] * len(repeating), terms // count))
        parts = regression.parts(model)
        repeats = parts[kinds >= cycle].sum(0)
        return replace(
            self.level,
            trend=self._y[0] + parts[kinds == bend].sum(0) + repeats.min(),
            shifts=parts[kinds == shift].sum(0),
            repeating=repeats - repeats.min(),
            bent_at=np.sort(terms[terms // count == bend] - count),
            shifted_at=np.sort(terms[terms // count == shift]),
            jumped_at=np.sort(terms[terms // count == shift]),
            score=model.score,
        )
