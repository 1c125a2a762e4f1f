"""A series of any length in bounded memory."""

import array
import heapq
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from memwatch.judge.rate import Values
from memwatch.model.series import thin

_BATCH, _MOST_NEW = 2_048, 512
_OLDER_POINTS = 1_000
_MOST_GAPS = 1_000
_GAP_FACTOR, _GAP_QUANTILE = 1.9, 0.75
"""One missing row doubles the interval. The upper quartile allows for uneven sampling."""

Gap = tuple[float, float]
"""The positions of the points before it and after it."""


@dataclass(frozen=True)
class Points:
    """In order of position."""

    at: Values
    values: Values
    gaps: list[Gap]
    count: int
    """How many there were before any were thinned."""
    spacing: float
    """Their mean distance then, without the gaps."""
    whole: tuple[float, float] = (-math.inf, math.inf)
    """The positions between which none was thinned."""

    @property
    def is_whole(self) -> NDArray[np.bool_]:
        return (self.at >= self.whole[0]) & (self.at <= self.whole[1])

    def lowest(self, most: int, start: int = 0, end: int | None = None) -> tuple[Values, Values]:
        """The lowest point of each stretch, since the judge reads a signal's floor."""
        at, values = self.at[start:end], self.values[start:end]
        if len(at) <= most:
            return at, values
        if self.count > len(self.at):
            kept = thin(at.tolist(), most, values.tolist())
        else:  # by rows, so that a long gap takes no stretches
            kept = thin(range(len(at)), len(at) // math.ceil(len(at) / most), values.tolist())
        return at[kept], values[kept]


class Envelope:
    """Keeps the latest points whole, and the lowest point of each stretch of the older ones."""

    def __init__(self) -> None:
        self._at, self._values = array.array("d"), array.array("d")
        # Positions and values in turn. A list is faster to add to, and an array is smaller.
        self._new: list[float] = []
        self._older: list[tuple[float, float]] = []
        self._older_count = 0
        self._first, self._last = math.inf, -math.inf
        self._gaps: list[Gap] = []

    def __len__(self) -> int:
        return self._older_count + len(self._at) + len(self._new) // 2

    def add(self, at: float, value: float) -> None:
        new = self._new
        new.append(at)
        new.append(value)
        if len(new) == _MOST_NEW:
            positions, values = new[::2], new[1::2]
            new.clear()
            self.extend(positions, values)

    def latest(self) -> tuple[Values, Values]:
        """The positions and values that are still whole, in the order in which they were added."""
        return np.append(self._at, self._new[::2]), np.append(self._values, self._new[1::2])

    def extend(self, at: list[float], values: list[float]) -> None:
        """Faster than `add` for each. Use one or the other on a series, to keep its order."""
        self._at.fromlist(at)
        self._values.fromlist(values)
        while len(self._at) >= 2 * _BATCH:
            self._thin_a_batch()

    def points(self) -> Points:
        at, values = self.latest()
        gaps = sorted([*self._gaps, *_find_gaps(np.sort(at))])
        whole = (at.min(), at.max()) if self._older else (-math.inf, math.inf)
        older_at, older_values = np.array(self._older).reshape(-1, 2).T
        at, values = _in_order(np.append(older_at, at), np.append(older_values, values))
        span = max(self._last, at[-1]) - min(self._first, at[0]) if len(at) else 0
        covered = span - sum(end - start for start, end in gaps)
        # The gaps of rows that are out of order overlap, and can add up to more than the span.
        spacing = (covered if covered > 0 else span) / max(1, len(self) - 1 - len(gaps))
        return Points(at, values, gaps, len(self), float(spacing) or 1.0, whole)

    def _thin_a_batch(self) -> None:
        at, values = self.latest()
        # With the next point, so that a gap between two batches is seen.
        self._gaps += _find_gaps(np.sort(at[: _BATCH + 1]))
        if len(self._gaps) > 2 * _MOST_GAPS:
            self._gaps = heapq.nlargest(_MOST_GAPS, self._gaps, key=lambda gap: gap[1] - gap[0])
        at, values = _in_order(at[:_BATCH], values[:_BATCH])
        del self._at[:_BATCH], self._values[:_BATCH]
        self._older_count += _BATCH
        self._first, self._last = min(self._first, at[0]), max(self._last, at[-1])
        share = (at[-1] - at[0]) / (self._last - self._first or 1)
        self._older += _lows(at.tolist(), values.tolist(), math.ceil(share * _OLDER_POINTS) or 1)
        if len(self._older) > 2 * _OLDER_POINTS:
            positions, levels = map(list, zip(*sorted(self._older), strict=True))
            self._older = _lows(positions, levels, _OLDER_POINTS)


def _lows(at: list[float], values: list[float], count: int) -> list[tuple[float, float]]:
    return [(at[index], values[index]) for index in thin(at, count, values)]


def _in_order(at: Values, values: Values) -> tuple[Values, Values]:
    order = np.argsort(at, kind="stable")
    return at[order], values[order]


def _find_gaps(at: Values) -> list[Gap]:
    steps = np.diff(at)
    if not steps.any():
        return []
    moves = np.sort(steps[steps > 0])
    usual = moves[int(_GAP_QUANTILE * (len(moves) - 1))]
    places = np.flatnonzero(steps > _GAP_FACTOR * usual)
    return list(zip(at[places].tolist(), at[places + 1].tolist(), strict=True))
