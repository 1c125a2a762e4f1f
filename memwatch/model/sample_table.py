"""Samples, stored so that taking one more allocates nothing."""

import array
import math
from typing import Any

from memwatch.model.measurement import Sample

_FIELDS = Sample.__struct_fields__
_FRACTIONAL = {"seconds", "background_seconds"}


class SampleTable:
    def __init__(self, capacity: int) -> None:
        self._cells = array.array("d", [math.nan]) * (capacity * len(_FIELDS))
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def append(self, sample: Sample) -> None:
        for index, field in enumerate(_FIELDS, self._count * len(_FIELDS)):
            value = getattr(sample, field)
            self._cells[index] = math.nan if value is None else value
        self._count += 1

    def keep(self, samples: list[Sample]) -> None:
        self._count = 0
        for sample in samples:
            self.append(sample)

    def samples(self) -> list[Sample]:
        return [self.row(row) for row in range(self._count)]

    def row(self, row: int) -> Sample:
        cells = self._cells[row * len(_FIELDS) : (row + 1) * len(_FIELDS)]
        values: dict[str, Any] = {
            field: value if field in _FRACTIONAL else int(value)
            for field, value in zip(_FIELDS, cells, strict=True)
            if not math.isnan(value)
        }
        return Sample(**values)
