"""The sudden moves of a series, and whether they happen once or keep coming."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from memwatch.judge.rate import Indexes, Values

_CLEAR = 5
"""A jump is this many times what three quarters of the moves between samples stay under."""
_SPIKE = 8
"""A spike is this many times the median move."""
RECURRING = 4
"""Fewer jumps of a similar size can be one-time costs."""
_SIMILAR = 2.5
"""Sizes or waiting times within this factor are alike. An array that doubles stays within it."""
_FLUSH_SLACK = 1.2
"""A flush gives back what was gathered since the one before, to within this factor."""


def without_spikes(y: Values, resolution: float, most_in_a_row: int = 5) -> NDArray[np.bool_]:
    """Which points to keep: all but the few in a row that lie far from those on both sides."""
    reach = min(most_in_a_row, len(y) // 8)
    if reach < min(2, most_in_a_row):  # a median of so few would take real moves for spikes
        return np.ones(len(y), bool)
    moves = np.diff(y)
    far = y - _running_median(y, reach, "edge")
    windows = sliding_window_view(np.pad(moves, reach), reach)
    way = np.sign(far)[:, None]
    there, back = (way * windows[: len(y)]).max(1), (-way * windows[reach:]).max(1)
    is_far = np.abs(far) > max(resolution, _SPIKE * np.median(np.abs(moves)))
    return np.asarray(~(is_far & (np.minimum(there, back) > np.abs(far) / 2)))


class Jumps:
    def __init__(self, x: Values, y: Values, resolution: float, known: Iterable[int] = ()) -> None:
        """`known` are the places of shifts that a fit has found, which may be within the noise."""
        self._x, self._y = x, y
        gains, gaps = np.diff(y), np.diff(x)
        self.drift = np.append(0, _running_median(gains / gaps, 2, "reflect") * gaps)
        """The move into each point that the slope around it accounts for."""
        self.sizes = np.append(0, gains) - self.drift
        least = np.full(
            len(x), max(resolution, _CLEAR * float(np.quantile(np.abs(self.sizes), 3 / 4)))
        )
        least[list(known)] = resolution
        self.places = np.flatnonzero(np.abs(self.sizes) > least)
        self._rises = np.flatnonzero(self.sizes > least)
        self.falls = np.flatnonzero(self.sizes < -least)
        self.steps = self._rises[:0]
        self._set_temporaries_aside()
        self.steps = self._steps()
        """Three or more rises that keep coming at their pace, as those of a resized array do."""

    def is_lone(self, size: float) -> bool:
        """Whether few other moves are like a level shift of this size, in either direction."""
        if size > 0 and len(self.steps) >= RECURRING:
            return bool(size > _SIMILAR * self.sizes[self.steps].max())
        alike = self.sizes[_SIMILAR * np.abs(self.sizes) >= abs(size)]
        return bool(np.sum(alike * size > 0) < RECURRING and len(alike) <= RECURRING)

    def lone_sizes(self) -> Values:
        """The size of each lone jump at its place, and 0 at the others."""
        places = [at for at in (*self._rises, *self._releases) if self.is_lone(self.sizes[at])]
        places += self._temporaries
        return np.where(np.isin(range(len(self.sizes)), places), self.sizes, 0)

    def flushes(self) -> Indexes:
        """The falls that give back what was gathered before them, as a buffer or a collector does.

        Any other fall frees something that has nothing to do with the growth.
        """
        falls, found = self._releases, []
        # Beside real falls, a move that is only slower than the others is a pause in the work.
        goes_down = self._y[falls] < self._y[falls - 1]
        is_minor = -(_SIMILAR**2) * self.sizes[falls] < -self.sizes[falls].min(initial=0)
        falls = falls[goes_down | ~is_minor]
        for start, fall in zip(np.append(0, falls), falls, strict=False):
            size, rises = -self.sizes[fall], self.sizes[start + 1 : fall]
            # A tooth begins and ends between two samples. What came all at once was not gathered.
            gathered = self._y[fall - 1] - self._y[start] + self.drift[fall]
            gathered -= rises[rises > size / 2].sum()
            if not start:  # the first tooth began before the samples that are fitted
                gathered *= self._x[fall] / (self._x[fall] - self._x[0])
            factor = _FLUSH_SLACK if self.is_lone(-size) else _SIMILAR
            if size <= factor * gathered + abs(self.drift[fall]):
                found.append(fall)
                # What else was gathered does not count if it has stopped since, as a cache does.
                pace = self.drift[fall:].sum() / (self._x[-1] - self._x[fall - 1])
                is_partial = min(gathered, pace * self._x[fall]) > _FLUSH_SLACK * size
        # The samples may have begun in the middle of the first tooth.
        if found and self.sizes[falls[0]] >= _FLUSH_SLACK * self.sizes[found].min():
            found = sorted({falls[0], *found})
        if (
            not found
            or (len(found) == 1 and is_partial)
            or self._is_overdue(np.append(0, self._x[found]))
        ):
            return np.zeros(0, np.intp)
        return np.array(found)

    def _set_temporaries_aside(self) -> None:
        """A lone fall that takes back one earlier rise is neither a flush nor the end of a step."""
        self._temporaries: list[int] = []
        for fall in self.falls:
            rises, size = self._rises[self._rises < fall], -self.sizes[fall]
            alike = rises[np.abs(self.sizes[rises] - size) < (_FLUSH_SLACK - 1) * size]
            if len(alike) and self.is_lone(-size):
                self._temporaries += [int(alike[-1]), int(fall)]
                self._rises = self._rises[self._rises != alike[-1]]
        self._releases = np.setdiff1d(self.falls, self._temporaries)

    def _steps(self) -> Indexes:
        # The way up to a spike is no step, and neither is the way back from a dip.
        moves = self.sizes + np.maximum(0, self.drift)
        beside = np.minimum(np.append(moves[1:], 0), np.roll(moves, 1))
        rises: Indexes = self._rises[beside[self._rises] > -self.sizes[self._rises] / 2]
        if len(rises) > 1:  # one of them may be a one-time cost
            rises = rises[self.sizes[rises] <= 3 * np.sort(self.sizes[rises])[-2]]
        if len(rises) >= RECURRING - 1:
            gaps, sizes = np.diff(self._x[rises]), self.sizes[rises[1:]]
            half = len(gaps) // 2
            early, late = (np.median(sizes[s]) / gaps[s].mean() for s in np.s_[:half, half:])
            if _SIMILAR * late >= early and not self._is_overdue(self._x[rises]):
                return rises
        return rises[:0]

    def _is_overdue(self, times: Values) -> bool:
        return bool(self._x[-1] - times[-1] > _SIMILAR * np.diff(times).max())


def _running_median(values: Values, reach: int, ends: Literal["edge", "reflect"]) -> Values:
    windows = sliding_window_view(np.pad(values, reach, mode=ends), 2 * reach + 1)
    return np.asarray(np.sort(windows)[:, reach])
