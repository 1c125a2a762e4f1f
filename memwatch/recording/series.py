"""One loop's samples, in the same memory after a week as after a minute."""

import bisect

from memwatch.model import Sample
from memwatch.model.sample_table import SampleTable

_CAPACITY = 400
_SPREAD, _RECENT = 200, 100


class Series:
    """When it is full, old samples are thinned evenly. Recent ones stay, to show a late leak."""

    def __init__(self) -> None:
        self._table = SampleTable(_CAPACITY)

    def __len__(self) -> int:
        return len(self._table)

    def add(self, sample: Sample) -> None:
        if len(self._table) == _CAPACITY:
            self._table.keep(_thinned(self._table.samples()))
        self._table.append(sample)

    def samples(self) -> list[Sample]:
        return self._table.samples()

    @property
    def first(self) -> Sample:
        return self._table.row(0)

    @property
    def last(self) -> Sample:
        return self._table.row(len(self._table) - 1)


def _thinned(samples: list[Sample]) -> list[Sample]:
    old = [sample.iteration for sample in samples[:-_RECENT]]
    marks = (old[0] + (old[-1] - old[0]) * step // _SPREAD for step in range(_SPREAD))
    kept = sorted({0, 1, *(bisect.bisect_left(old, mark) for mark in marks)})
    return [samples[index] for index in kept] + samples[-_RECENT:]
