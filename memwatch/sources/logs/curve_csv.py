"""CSV of time and memory, as a monitoring system or a training loop exports it."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable

from memwatch.errors import MemwatchError
from memwatch.sources.logs import columns, names
from memwatch.sources.logs.cells import is_gap, number_and_unit, plain, size_in_bytes, unit_name
from memwatch.sources.logs.clocks import Kind, Row, choose_clock
from memwatch.sources.logs.columns import Column
from memwatch.sources.logs.curves import Choices, Curve, CurveFile, Unit, check_series_count
from memwatch.sources.logs.ledger import Oddities
from memwatch.sources.logs.progress import Progress
from memwatch.sources.logs.table import Table
from memwatch.sources.logs.text_blocks import Block

_USED_AND_LIMIT = re.compile(r"([^/]*[a-zA-Z]) ?/ ?(\d[^/]*)")
_UNREADABLE_SHARE = 1 / 20
_MOST_SPELLINGS = 10_000
_LEAST_PROCESS = 1 << 20


class _Series:
    """The rows that have the same labels."""

    def __init__(self, labels: dict[str, str], chosen: list[Column]) -> None:
        self.labels = labels
        self.curves = [(column, Curve(column.title, labels)) for column in chosen]
        self.progress: Progress | None = None
        self.restarts: list[float] = []


class CsvReader:
    """Reads a curve for each memory column, and for each pod, card or rank in the file."""

    def __init__(self, table: Table, choices: Choices, name: str) -> None:
        self._table, self._choices, self._name = table, choices, name
        self._labels = columns.named_labels(table, choices, name)
        self._clock = choose_clock(table, self._labels, choices.time_column, name)
        self._labels = [index for index in self._labels if index not in self._clock.columns]
        self._columns = columns.memory_columns(table, self._used(), choices, name)
        # A column that is empty so far, such as one for remarks, may never hold memory.
        expected = (
            c.is_named or names.is_pod(c.title) or c.unit or c.cell_units
            for c in self._columns
            if c.meaning not in ("limit", "cache")
        )
        self._curves_in_a_row = max(1, sum(map(bool, expected)))
        self._cards = 1
        if not choices.by:
            self._find_unnamed_series()
        self._by_spelling: dict[Row, _Series] = {}
        self._series: dict[Row, _Series] = {}

    def read(self, blocks: Iterable[Block]) -> CurveFile:
        table, labels, cards = self._table, self._labels, self._cards
        read_time, mark, known = self._clock.reader(), table.decimal_mark, self._by_spelling
        oddities, rows = Oddities(), 0
        series = None if labels or cards > 1 else self._series_of(())
        is_single = series is not None
        for line, row in table.rows(blocks, self._name):
            try:
                at = read_time(row)
            except (ValueError, OverflowError):
                if not self._is_header_or_blank(row):
                    oddities.add("unreadable", line)
                continue
            if series is None or not is_single:
                key = (str(rows % cards),) if cards > 1 else tuple([row[i] for i in labels])
                series = known.get(key) or self._series_of(key)
            rows += 1
            if series.progress:
                at = series.progress.position(at)
            is_readable = True
            for column, curve in series.curves:
                cell = row[column.index]
                try:
                    if cell:
                        number, suffix = number_and_unit(cell, mark)
                        if column.cell_units or (suffix and column.meaning != "share"):
                            number = _in_title_unit(column, number, suffix, self._choices.unit)
                        curve.envelope.add(at, number)
                except ValueError:
                    is_readable &= self._add_unusual(column, curve, at, cell)
            if not is_readable:
                oddities.add("unreadable", line)
        return self._result(oddities, rows)

    def _used(self) -> set[int]:
        return {*self._clock.columns, *self._labels}

    def _find_unnamed_series(self) -> None:
        """Several rows at each time may be series that no usual title names."""
        groups = columns.rows_at_each_time(self._table, self._clock, self._labels)
        taken = self._used() | {column.index for column in self._columns}
        others = [
            index
            for index, title in enumerate(self._table.header)
            if index not in taken
            and names.meaning(title) == "unknown"
            and not names.COUNTER.fullmatch(names.words(title))
        ]
        if (label := columns.repeating_label(groups, others)) is not None:
            self._labels.append(label)
            self._clock = choose_clock(
                self._table, self._labels, self._choices.time_column, self._name
            )
        elif len(groups) > 2 and any(".used" in c.title.lower() for c in self._columns):
            # nvidia-smi writes its cards in the same order each time, with or without their index.
            ((size, count),) = Counter(map(len, groups)).most_common(1)
            spellings = {tuple(row[i] for i in self._labels) for row in self._table.sample}
            has_fractions = any("." in self._table.sample[0][i] for i in self._clock.columns)
            if count >= len(groups) - 1 and len(spellings) == 1 and has_fractions:
                self._cards = size

    def _series_of(self, spelling: Row) -> _Series:
        values = [" ".join(value.split()) for value in spelling]
        key = tuple(plain(value).rstrip(".") for value in values)  # a name may be typed two ways
        if key not in self._series:
            titles = ["card"] if self._cards > 1 else [self._table.header[i] for i in self._labels]
            series = _Series(dict(zip(titles, values, strict=True)), self._columns)
            if self._clock.may_restart:
                series.progress = Progress(
                    series.restarts,
                    is_count=self._clock.kind == Kind.COUNT,
                    numbers_rows=self._clock.numbers_rows,
                )
            self._series[key] = series
            check_series_count(len(self._series) * self._curves_in_a_row, self._name)
        if len(self._by_spelling) < _MOST_SPELLINGS:
            self._by_spelling[spelling] = self._series[key]
        return self._series[key]

    def _is_header_or_blank(self, row: Row) -> bool:
        """A file that was appended to has its header again."""
        index = self._clock.columns[0]
        return row[index].strip() == self._table.header[index] or all(map(is_gap, row))

    def _add_unusual(self, column: Column, curve: Curve, at: float, cell: str) -> bool:
        """Returns whether the cell is readable, or is a gap."""
        with contextlib.suppress(ValueError):
            if both := _USED_AND_LIMIT.fullmatch(cell):
                used, limit = (number_and_unit(p, self._table.decimal_mark) for p in both.groups())
                curve.limit = size_in_bytes(*limit)
                curve.envelope.add(at, _in_title_unit(column, *used, None))
                return True
        if is_gap(cell) or column.meaning in ("limit", "cache"):
            return True
        return not (column.is_named or columns.has_size_units(column.cell_units))

    def _result(self, oddities: Oddities, rows: int) -> CurveFile:
        table, clock = self._table, self._clock
        found = [
            (column, curve)
            for series in self._series.values()
            for column, curve in series.curves
            if len(curve.envelope) and self._describe(column, curve, series)
        ]
        memory = [pair for pair in found if pair[1].meaning in ("memory", "share")]
        for oddity in oddities.summary():
            if oddity.count > max(2, _UNREADABLE_SHARE * rows) or not memory:
                raise MemwatchError(
                    f"{self._name}, line {oddity.first_line:,}: this and {oddity.count - 1:,} more "
                    "rows have no readable time or size; write times as seconds or ISO 8601, "
                    "give --unit for bare figures, or choose with --time-column and --column"
                )
        check_series_count(len(memory), self._name)
        if not memory:
            if empty := [c.title for c in self._columns if c.is_named and not table.cells(c.index)]:
                raise MemwatchError(
                    f"{self._name}: column {empty[0]!r} has no figures; export it again, "
                    "or choose another with --column"
                )
            raise columns.no_memory_column(table, self._used(), self._name)
        if any(column.is_named for column, _ in memory):
            for column, curve in memory:
                curve.may_be_other_bytes = not (column.is_named or names.suggests_use(column.title))
        used = self._used() | {column.index for column, _ in found}
        left_out = [
            title
            for index, title in enumerate(table.header)
            if title and index not in used and columns.cell_units(table, index)
        ]
        file = CurveFile("CSV", [curve for _, curve in found], clock.description, clock.counts)
        file.left_out, file.oddities, file.may_merge_series = left_out, oddities.summary(), True
        if table.guessed_figure:
            number, _ = number_and_unit(table.guessed_figure.split("/")[0], table.decimal_mark)
            file.remarks.append(f"figures such as {table.guessed_figure} were read as {number:g}")
        return file

    def _describe(self, column: Column, curve: Curve, series: _Series) -> bool:
        """Fills in what is known only after the last row. Returns whether it is of use."""
        labels = {names.words(title): value for title, value in series.labels.items()}
        metric = labels.get("metric") or labels.get("metric name")
        curve.metric = names.with_kind(metric or column.title, series.labels)
        curve.meaning = "memory" if column.meaning == "unknown" else column.meaning
        if curve.metric != column.title and self._choices.column is None:
            curve.meaning = names.meaning(curve.metric)
        is_size = column.is_named or column.unit or columns.has_size_units(column.cell_units)
        if curve.meaning in ("other", "unknown") or (column.meaning == "unknown" and not is_size):
            return False
        curve.restarts = series.restarts
        curve.on_gpu = names.is_on_gpu(metric or column.title) or (
            any(re.match("gpu|card", title) for title in labels)
            and not re.search(r"rss|host|cpu|\bram\b", names.words(column.title))
        )
        curve.unit = column.unit or (names.stated_unit(metric) if metric else None)
        if column.cell_units:
            spelled = " and ".join(sorted(map(unit_name, column.cell_units)))
            curve.unit = Unit(spelled, column.unit.bytes if column.unit else 1, is_in_cells=True)
        return True


def _in_title_unit(column: Column, number: float, suffix: str, chosen: float | None) -> float:
    """For a column whose cells have units. Where its title states none, the result is bytes."""
    if suffix:
        size = size_in_bytes(number, suffix)
        column.cell_units.add(suffix)
        return size / column.unit.bytes if column.unit else size
    if column.unit:
        return number
    if not chosen and 0 < number < _LEAST_PROCESS:
        raise ValueError(number)  # it has lost its unit
    return number * (chosen or 1)
