"""A loop's samples in bounded memory, and the one way in which a series is thinned."""

import array
import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any

from memwatch.model.measurement import Sample

CAPACITY = 400

NUMBERS = tuple(field for field in Sample.__struct_fields__ if field != "mapped_file")
"""The fields of a sample that are not text."""
_FRACTIONAL = {"seconds", "background_seconds"}


def thin(
    positions: Sequence[float], count: int, levels: Sequence[float] | None = None
) -> list[int]:
    """The indexes to keep: one point from each of `count` equal stretches of sorted positions.

    It is the first point of the stretch, or the lowest one if `levels` are given.
    """
    first, span = positions[0], positions[-1] - positions[0]
    starts = [bisect.bisect_left(positions, first + span * part / count) for part in range(count)]
    stretches = itertools.pairwise(dict.fromkeys([*starts, len(positions)]))
    if levels is None:
        return [start for start, _ in stretches]
    return [levels.index(min(levels[start:end]), start, end) for start, end in stretches]


class Series:
    """When it is full, the older samples are thinned. The newest stay, to show a late leak.

    All its memory is allocated at the start, because it may live in the measured process.
    """

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._cells = array.array("d", [math.nan]) * (capacity * len(NUMBERS))
        self._count = 0
        self._mapped_file: str | None = None
        """It is text, so only the newest sample keeps it."""

    def __len__(self) -> int:
        return self._count

    def add(self, sample: Sample) -> None:
        if self._count == self._capacity:
            self._make_room()
        for index, field in enumerate(NUMBERS, self._count * len(NUMBERS)):
            value = getattr(sample, field)
            self._cells[index] = math.nan if value is None else value
        self._count += 1
        self._mapped_file = sample.mapped_file

    def samples(self) -> list[Sample]:
        return [self._row(row) for row in range(self._count)]

    @property
    def first(self) -> Sample:
        return self._row(0)

    @property
    def last(self) -> Sample:
        return self._row(self._count - 1)

    def _make_room(self) -> None:
        samples, newest = self.samples(), self._capacity // 4
        older = [sample.iteration for sample in samples[:-newest]]
        # The second sample marks the end of the warm-up.
        kept = sorted({1, *thin(older, self._capacity // 2)})
        self._count = 0
        for sample in (*(samples[index] for index in kept), *samples[-newest:]):
            self.add(sample)

    def _row(self, row: int) -> Sample:
        cells = self._cells[row * len(NUMBERS) : (row + 1) * len(NUMBERS)]
        values: dict[str, Any] = {
            field: value if field in _FRACTIONAL else int(value)
            for field, value in zip(NUMBERS, cells, strict=True)
            if not math.isnan(value)
        }
        return Sample(**values, mapped_file=self._mapped_file if row == self._count - 1 else None)
