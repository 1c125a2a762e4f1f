"""Choosing the column of a table that places its rows in time, and reading it."""

import contextlib
import itertools
import math
import operator
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from memwatch.errors import MemwatchError
from memwatch.sources.logs import names
from memwatch.sources.logs.cells import LARGEST_FIGURE, number_and_unit
from memwatch.sources.logs.dates import Dates
from memwatch.sources.logs.table import Table

Row = Sequence[str]

_DAY = 86_400
_UNITS = {
    "milliseconds": (r"ms|msecs?|millis\w*", 1e-3),
    "microseconds": (r"us|μs|micros\w*", 1e-6),
    "nanoseconds": (r"ns|nanos\w*", 1e-9),
    "minutes": (r"m|min|mins|minutes?", 60.0),
    "hours": (r"h|hrs?|hours?", 3600.0),
    "days": (r"d|days?", 86_400.0),
    "seconds": (r"s|secs?|seconds?", 1.0),
}
_DURATION = re.compile(
    r"epoch|step|batch|iter|duration|latency|\b(per|data|load|cpu|user|sys|eta)\b"
)
_ELAPSED = re.compile(r"elapsed|up ?time|run ?time|relative|wall|total|cumul|since|stamp")
_COMPACT_DATE = re.compile(r"20\d\d[01]\d[0-3]\d(\d{6})?")
_UNIX_2001, _UNIX_TODAY = 1e9, 1.7e9
_DAY_2000, _DAY_2100 = 36_526, 73_051  # as a spreadsheet counts
_IN_ORDER_SHARE = 0.9


class Kind(IntEnum):
    """The best clock comes first."""

    MOMENT = 0
    ELAPSED = 1
    COUNT = 2


@dataclass(frozen=True)
class Clock:
    columns: tuple[int, ...]
    kind: Kind
    description: str
    reader: Callable[[], Callable[[Row], float]]
    """Makes the function that reads each row in turn. That raises ValueError for no time."""
    counts: str | None = None
    """What it counts, where that is not seconds."""
    may_restart: bool = False
    """Whether it runs forward from a start, so that a step back is a new process."""
    numbers_rows: bool = False
    """Whether it repeats its counts, so that the rows are numbered in its place."""


class Trial:
    """How a clock runs in the table's first rows."""

    def __init__(self, clock: Clock, table: Table, labels: Sequence[int]) -> None:
        self.clock, read = clock, clock.reader()
        self.series: dict[Row, list[tuple[float, Row]]] = defaultdict(list)
        """The rows that it can read, with their positions, by their labels."""
        for row in table.sample:
            with contextlib.suppress(ValueError, OverflowError):
                at = read(row)
                self.series[tuple(row[index] for index in labels)].append((at, row))
        self.positions = [at for rows in self.series.values() for at, _ in rows]
        steps = [b[0] - a[0] for rows in self.series.values() for a, b in itertools.pairwise(rows)]
        self.forward, self.back = sum(step > 0 for step in steps), sum(step < 0 for step in steps)
        self.still = steps.count(0)
        self._moves = self.forward + self.back

    @property
    def is_in_order(self) -> bool:
        return max(self.forward, self.back) >= _IN_ORDER_SHARE * self._moves > 0

    def runs(self, words: str, *, has_count: bool) -> bool:
        """Whether it is a running time, and not a constant or the duration of each step."""
        kind, least, most = self.clock.kind, *(f(self.positions, default=0) for f in (min, max))
        if least == most or kind == Kind.COUNT or (kind == Kind.MOMENT and least > _DAY):
            return least != most
        # A step's duration may rise steadily too, but it does not start from nearly nothing.
        starts_at_zero, is_in_order = 5 * least <= most, self.is_in_order or not self._moves
        if not _ELAPSED.search(words) and (_DURATION.search(words) or has_count):
            is_time_of_day = kind == Kind.MOMENT and not _DURATION.search(words)
            return is_in_order and (starts_at_zero or is_time_of_day)
        return is_in_order or (not has_count and (starts_at_zero or least > _DAY))

    def rank(self) -> tuple[Kind, bool, int]:
        if self.clock.kind == Kind.COUNT:  # the finest one that does not start again in each epoch
            return Kind.COUNT, bool(self.forward and self.back), -max(self.forward, self.back)
        # A time of day or a duration is no better for being written with colons.
        return self.clock.kind, max(self.positions) < _UNIX_2001 / 2, 0

    def chosen(self) -> Clock:
        """The clock, with what a step back in it means."""
        if self.clock.kind == Kind.MOMENT or self.back > (1 - _IN_ORDER_SHARE) * self._moves:
            return self.clock
        is_uneven = self.still > self.forward or any(at % 1 for at in self.positions)
        if self.clock.kind == Kind.COUNT and is_uneven:
            return replace(self.clock, counts="sample", may_restart=True, numbers_rows=True)
        return replace(self.clock, may_restart=True)


def choose_clock(table: Table, labels: Sequence[int], wanted: str | None, name: str) -> Clock:
    if wanted is not None:
        return Trial(_clock_of(table, table.index_of(wanted, name)), table, labels).chosen()
    words = {i: names.words(title) for i, title in enumerate(table.header) if i not in labels}
    clocks = [
        _clock_of(table, index)
        for index, title in words.items()
        if (names.TIME.search(title) or names.COUNTER.fullmatch(title) or _has_dates(table, index))
        and not (names.is_pod(table.header[index]) and title[-1].isdigit())
        and not names.MEMORY.search(title)
    ]
    has_count = any(clock.kind == Kind.COUNT for clock in clocks)
    trials = [Trial(clock, table, labels) for clock in (*_date_with_time(table, clocks), *clocks)]
    if running := [t for t in trials if t.runs(words[t.clock.columns[0]], has_count=has_count)]:
        return min(running, key=Trial.rank).chosen()
    for trial in trials:
        if 2 * len(trial.positions) <= len(table.sample) or len(table.sample) < 3:
            return (
                trial.clock
            )  # reading it tells which rows are at fault, or that there are too few
    if not any(_may_give_the_order(table, index, labels) for index in words):
        description = "none, so the rows are taken in order, and there is no rate per hour"
        return Clock((), Kind.COUNT, description, lambda: lambda _: 0, "sample", True, True)
    raise MemwatchError(
        f"{name}: no column is plainly a running time or a count of steps; "
        f"choose one of {table.titles()} with --time-column"
    )


def _may_give_the_order(table: Table, index: int, labels: Sequence[int]) -> bool:
    """Whether the rows might have to be sorted by this column, though it is not plainly a time."""
    title = table.header[index]
    words = names.words(title)
    if names.meaning(title) != "unknown" or names.stated_unit(title) or _DURATION.search(words):
        return False
    return (
        bool(names.TIME.search(words)) or Trial(_clock_of(table, index), table, labels).is_in_order
    )


def _clock_of(table: Table, index: int) -> Clock:
    title, cells = table.header[index], table.cells(index)
    words, numbers = names.words(title), []
    for cell in cells:
        with contextlib.suppress(ValueError):
            numbers.append(number_and_unit(cell, table.decimal_mark)[0])
    is_compact = all(map(_COMPACT_DATE.fullmatch, cells)) and names.TIME.search(words)
    if is_compact or not numbers or _has_dates(table, index):
        clock = _date_clock((index,), title, operator.itemgetter(index))
        if cells and all(re.fullmatch(r"\d+:\d\d", cell) for cell in cells):
            return replace(clock, description=f"column {title}, taken as hours and minutes")
        return clock
    typical, counter = statistics.median(numbers), names.COUNTER.fullmatch(words)
    counts, kind, (form, scale) = None, Kind.ELAPSED, _time_unit(words) or ("", 1.0)
    if (typical >= _UNIX_2001 and not counter) or (words == "epoch" and typical >= _UNIX_2001):
        kind = Kind.MOMENT
        if scale == 1 or typical * scale >= _UNIX_2001:
            # Unix time is about 1e9 s, so its digits tell seconds from milliseconds and finer.
            form, scale = "Unix time", 1000.0 ** -round(math.log(typical / _UNIX_TODAY, 1000))
    elif counter:
        kind, scale = Kind.COUNT, 1.0
        counts = "step" if counter[1] == "iter" else counter[1]
        form = "a count, so there is no rate per hour"
    elif not form and _are_day_numbers(numbers, words):
        kind, form, scale = Kind.MOMENT, "a spreadsheet's day numbers", _DAY
    elif not form:
        form = "with the unit in each cell" if cells[-1][-1].isalpha() else "taken as seconds"
    read = _number_reader(index, table.decimal_mark, scale)
    return Clock((index,), kind, f"column {title}, {form}", lambda: read, counts)


def _number_reader(index: int, mark: str, scale: float) -> Callable[[Row], float]:
    def read(row: Row) -> float:
        if mark == ".":
            try:  # a plain figure, as nearly always, in half the time
                if 0 <= (number := float(row[index])) < LARGEST_FIGURE:
                    return number * scale
            except ValueError:
                pass
        number, suffix = number_and_unit(row[index], mark)
        if not suffix:
            return number * scale
        if not (unit := _time_unit(suffix)):
            raise ValueError(suffix)
        return number * unit[1]

    return read


def _time_unit(words: str) -> tuple[str, float] | None:
    for unit, (spellings, seconds) in _UNITS.items():
        if re.search(rf"\b({spellings})\b", words):
            return f"in {unit}", seconds
    return None


def _are_day_numbers(numbers: list[float], words: str) -> bool:
    """Days have long fractions that come to whole seconds, or steps too small for seconds."""
    is_date = all(_DAY_2000 <= number < _DAY_2100 for number in numbers)
    if is_date and re.search("date|datum", words):
        return True
    if not (is_date or max(numbers) < 2) or all(round(n, 4) == n for n in numbers):
        return False
    step = (max(numbers) - min(numbers)) / len(numbers)
    in_seconds = all(abs(n * _DAY - round(n * _DAY)) < 0.02 for n in numbers)
    return in_seconds or (is_date and step < 0.005)


def _has_dates(table: Table, index: int) -> bool:
    cells, dates = table.cells(index)[:3], Dates()
    try:
        for cell in cells:
            if not re.search(r"\d:\d\d(?!\d)|\d[./-]\w+[./-]\d|[a-zA-Z]{3}.* \d{4}$", cell):
                return False
            if re.fullmatch(r"\d{1,3}(\.\d{3})+(,\d+)?", cell):
                return False
            dates.seconds(cell)
    except ValueError:
        return False
    return bool(cells)


def _date_clock(columns: tuple[int, ...], title: str, text_of: Callable[[Row], str]) -> Clock:
    def reader() -> Callable[[Row], float]:
        seconds = Dates().seconds
        return lambda row: seconds(text_of(row))

    noun = "columns" if len(columns) > 1 else "column"
    return Clock(columns, Kind.MOMENT, f"{noun} {title}, dates and times", reader)


def _date_with_time(table: Table, clocks: list[Clock]) -> list[Clock]:
    """One clock, where the date and the time of day stand in two columns."""
    first_cells = {
        clock.columns[0]: table.sample[0][clock.columns[0]].strip()
        for clock in clocks
        if _has_dates(table, clock.columns[0])
    }
    date = next((i for i, cell in first_cells.items() if ":" not in cell), None)
    time = next((i for i, cell in first_cells.items() if re.match(r"\d\d?:", cell)), None)
    if date is None or time is None:
        return []
    title = f"{table.header[date]} and {table.header[time]}"
    return [_date_clock((date, time), title, lambda row: f"{row[date].strip()} {row[time]}")]
