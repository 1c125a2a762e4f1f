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
from memwatch.sources.logs.dates import Dates, iso_seconds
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


def choose_clock(table: Table, labels: Sequence[int], wanted: str | None, name: str) -> Clock:
    if wanted is not None:
        return _with_order(_clock_of(table, table.index_of(wanted, name)), table, labels)
    words = [names.words(title) for title in table.header]
    named = [
        index
        for index, title in enumerate(words)
        if (names.TIME.search(title) or names.COUNTER.fullmatch(title) or _has_dates(table, index))
        and index not in labels
        and not (names.is_pod(table.header[index]) and title[-1].isdigit())
        and not names.MEMORY.search(title)
    ]
    clocks = [_clock_of(table, index) for index in named]
    has_count = any(clock.kind == Kind.COUNT for clock in clocks)
    clocks = [*_date_with_time(table, clocks), *clocks]
    running = [clock for clock in clocks if _runs(clock, table, labels, has_count)]
    if running:
        # Among counts, the finest one that does not start again in each epoch.
        best = min(running, key=lambda clock: (clock.kind, *_rank(clock, table, labels)))
        return _with_order(best, table, labels)
    for clock in clocks:
        if 2 * len(_readings(clock, table, ())[()]) <= len(table.sample) or len(table.sample) < 3:
            return clock  # reading it tells which rows are at fault, or that there are too few
    if not any(_may_give_the_order(table, i, labels) for i in range(len(words)) if i not in labels):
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
    forward, _, back = _steps(_clock_of(table, index), table, labels)
    is_in_order = max(forward, back) > _IN_ORDER_SHARE * (forward + back)
    return is_in_order or bool(names.TIME.search(words))


def positions(clock: Clock, table: Table) -> list[float | None]:
    """For each row of the sample. None where it is unreadable."""
    read = clock.reader()
    found: list[float | None] = []
    for row in table.sample:
        try:
            found.append(read(row))
        except (ValueError, OverflowError):
            found.append(None)
    return found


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
        dates = Dates()

        def read(row: Row) -> float:
            text = text_of(row)
            if text[4:5] == "-" or text.isdigit():
                try:
                    return iso_seconds(
                        f"{text[:8]}T{text[8:]}" if text.isdigit() and text[8:] else text
                    )
                except ValueError:
                    pass
            return dates.seconds(text)

        return read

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


def _readings(clock: Clock, table: Table, labels: Sequence[int]) -> dict[Row, list[float]]:
    series: dict[Row, list[float]] = defaultdict(list)
    for row, position in zip(table.sample, positions(clock, table), strict=True):
        if position is not None:
            series[tuple(row[index] for index in labels)].append(position)
    return series


def _steps(clock: Clock, table: Table, labels: Sequence[int]) -> tuple[int, int, int]:
    """How often it goes forward, stays and goes back, from a series' row to its next."""
    series = _readings(clock, table, labels).values()
    steps = [b - a for found in series for a, b in itertools.pairwise(found)]
    return sum(step > 0 for step in steps), steps.count(0), sum(step < 0 for step in steps)


def _runs(clock: Clock, table: Table, labels: Sequence[int], has_count: bool) -> bool:
    """Whether it is a running time, and not a constant or the duration of each step."""
    found = _readings(clock, table, ())[()]
    if not found or min(found) == max(found):
        return False
    if clock.kind == Kind.COUNT or (clock.kind == Kind.MOMENT and min(found) > _DAY):
        return True
    forward, _, back = _steps(clock, table, labels)
    is_in_order = max(forward, back) >= _IN_ORDER_SHARE * (forward + back)
    words = names.words(table.header[clock.columns[0]])
    # A step's duration may rise steadily too, but it does not start from nearly nothing.
    starts_at_zero = 5 * min(found) <= max(found)
    if _DURATION.search(words) and not _ELAPSED.search(words):
        return is_in_order and starts_at_zero
    if has_count and not _ELAPSED.search(words):
        return is_in_order and (starts_at_zero or clock.kind == Kind.MOMENT)
    return is_in_order or (not has_count and (starts_at_zero or min(found) > _DAY))


def _rank(clock: Clock, table: Table, labels: Sequence[int]) -> tuple[bool, int]:
    forward, _, back = _steps(clock, table, labels)
    if clock.kind != Kind.COUNT:
        # A time of day or a duration is no better for being written with colons.
        return max(_readings(clock, table, ())[()]) < _UNIX_2001 / 2, 0
    return bool(forward and back), -max(forward, back)


def _with_order(clock: Clock, table: Table, labels: Sequence[int]) -> Clock:
    forward, same, back = _steps(clock, table, labels)
    runs_forward = back <= (1 - _IN_ORDER_SHARE) * (forward + back)
    if clock.kind == Kind.MOMENT or not runs_forward:
        return clock
    found = _readings(clock, table, ())[()]
    is_uneven = same > forward or any(number % 1 for number in found)
    if clock.kind == Kind.COUNT and is_uneven:
        return replace(clock, counts="sample", may_restart=True, numbers_rows=True)
    return replace(clock, may_restart=True)
