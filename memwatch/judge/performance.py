"""Throughput and latency over a soak, and whether they drift."""

import itertools
from collections.abc import Callable

import numpy as np

from memwatch.judge.rate import fit_rate
from memwatch.model import Drift, Performance
from memwatch.model.latencies import Slice, joined

_WARM_UP_SHARE = 0.1
"""Thread pools and caches settle in this first part of a soak."""
_MOST_DRIFT_PARTS, _FEWEST_DRIFT_PARTS = 24, 8
"""A drift is fitted over parts of equal time. With fewer parts, its interval means little."""
_LEAST_DRIFT = 0.05
"""Other load on the machine easily changes a speed by less than this."""

_MOST_SLICES = 256


class Speeds:
    """Takes the slices of a soak. The first one includes the time for tracing."""

    def __init__(self) -> None:
        self._first: Slice | None = None
        self._slices: list[Slice] = []

    def add(self, part: Slice) -> None:
        if self._first is None:
            self._first = part
            return
        self._slices.append(part)
        if len(self._slices) == _MOST_SLICES:
            self._slices = _grouped(self._slices, _MOST_SLICES // 2)

    def performance(self, examples_per_step: int | None) -> Performance | None:
        if self._first is None or not self._slices:
            return None
        ends = list(itertools.accumulate(part.seconds for part in self._slices))
        cold = sum(end <= _WARM_UP_SHARE * ends[-1] for end in ends[:-1])
        warm = self._slices[cold:]
        whole = joined(warm)
        pace = whole.steps / whole.seconds
        return Performance(
            steps=whole.steps,
            warm_up_steps=joined([self._first, *self._slices[:cold]]).steps,
            steps_per_second=pace,
            examples_per_second=examples_per_step and pace * examples_per_step,
            median_seconds=whole.quantile(0.5),
            p99_seconds=whole.quantile(0.99),
            throughput_drift=_drift(warm, 1, lambda part: part.steps / part.seconds),
            median_drift=_drift(warm, 1, lambda part: part.quantile(0.5)),
            p99_drift=_drift(warm, 100, lambda part: part.quantile(0.99)),
        )


def _grouped(slices: list[Slice], count: int) -> list[Slice]:
    """Joins neighbouring slices into at most `count` parts of about the same length."""
    total = sum(part.seconds for part in slices)
    starts = itertools.accumulate((part.seconds for part in slices), initial=0.0)
    placed = zip((int(count * start / total) for start in starts), slices, strict=False)
    return [
        joined(part for _, part in group)
        for _, group in itertools.groupby(placed, key=lambda entry: entry[0])
    ]


def _drift(slices: list[Slice], steps_per_part: int, of: Callable[[Slice], float]) -> Drift | None:
    parts = _grouped(slices, min(_MOST_DRIFT_PARTS, joined(slices).steps // steps_per_part))
    if len(parts) < _FEWEST_DRIFT_PARTS:
        return None
    lengths = np.array([part.seconds for part in parts])
    values = np.array([of(part) for part in parts])
    middles = (lengths.cumsum() - lengths / 2) / lengths.sum()
    change, low, high = fit_rate(middles, values / np.median(values))[:3]
    drifts = abs(change) >= _LEAST_DRIFT and (low > 0 or high < 0)
    return Drift(change, (low, high), drifts)
