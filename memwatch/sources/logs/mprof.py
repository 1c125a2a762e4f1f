"""The `.dat` files of memory_profiler's `mprof run`."""

import copy
import re
from collections.abc import Iterable, Iterator

from memwatch.sources.logs.curves import Curve, CurveFile, Unit
from memwatch.sources.logs.envelope import Envelope
from memwatch.sources.logs.text_blocks import Block

_NUMBER = r"(\d{1,18}(?:[.,]\d{1,20})?)"
RECORD = re.compile(
    rf"(?:MEM|CHLD[ \t;]+(\d+))[ \t;]+{_NUMBER}[ \t;]+{_NUMBER}[ \t;]*$", re.MULTILINE
)
_MIB = Unit("MiB", 1 << 20)
# The children are read a moment after MEM, so the two never move exactly alike.
_SLOPE_ERROR, _SMALLER_SHARE = 0.25, 0.1


class _Comparison:
    """Whether MEM includes the children, as it does under `-C`. The file does not record that."""

    def __init__(self) -> None:
        self._count = self._smaller = 0
        self._first = self._last = (0.0, 0.0)
        self._sums = [0.0] * 6

    def add(self, parent: float, children: float) -> None:
        if not self._count:
            self._first = self._last = parent, children
        self._count += 1
        self._smaller += parent < children
        y, x = parent - self._first[0], children - self._first[1]
        dy, dx = parent - self._last[0], children - self._last[1]
        terms = (x, y, x * x, x * y, dx * dx, dx * dy)
        self._sums = [total + term for total, term in zip(self._sums, terms, strict=True)]
        self._last = parent, children

    @property
    def includes_children(self) -> bool:
        """It does if it is the larger, and moves as much as they do: overall, or row by row."""
        x, y, xx, xy, dxx, dxy = self._sums
        fits = ((xy - x * y / self._count, xx - x * x / self._count), (dxy, dxx))
        return self._smaller <= _SMALLER_SHARE * self._count and any(
            spread > 0 and abs(shared / spread - 1) <= _SLOPE_ERROR for shared, spread in fits
        )


def read_mprof(blocks: Iterable[Block]) -> CurveFile:
    """One curve, for the process together with its children."""
    alone, added = Envelope(), None
    comparison, before = _Comparison(), 0.0
    for seconds, parent, children in _samples(blocks):
        if children and added is None:
            added = copy.deepcopy(alone)
            if len(alone):
                comparison.add(before, 0)
        alone.add(seconds, before := parent)
        if added is not None:
            added.add(seconds, parent + children)
            comparison.add(parent, children)
    curve = Curve("MEM", unit=_MIB, envelope=alone)
    file = CurveFile("mprof", [curve], "the last figure of each line, Unix time")
    if added is not None and comparison.includes_children:
        file.remarks.append("MEM moves with the CHLD lines, so it includes them, as under `-C -M`")
    elif added is not None:
        curve.column, curve.envelope = "MEM plus CHLD", added
    return file


def _samples(blocks: Iterable[Block]) -> Iterator[tuple[float, float, float]]:
    """The time, MEM, and the sum of the children, whose lines follow their parent's."""
    seconds: float | None = None
    parent = children = 0.0
    for block in blocks:
        for child, size, time in RECORD.findall(block.text.replace(",", ".")):
            if child:
                children += float(size)
                continue
            if seconds is not None:
                yield seconds, parent, children
            seconds, parent, children = float(time), float(size), 0.0
    if seconds is not None:
        yield seconds, parent, children
