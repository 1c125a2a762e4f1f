"""Which columns of a table hold memory, its limit, and the names of its series."""

import contextlib
import itertools
import re
from collections import Counter
from dataclasses import dataclass, field

from memwatch.errors import MemwatchError
from memwatch.sources.logs import names
from memwatch.sources.logs.cells import number_and_unit
from memwatch.sources.logs.clocks import Clock, Row, Trial
from memwatch.sources.logs.curves import Choices, Meaning, Unit
from memwatch.sources.logs.table import Table

_LABEL = re.compile(
    r"(pod|container|instance|host|node|series|process|name|namespace|job|service|run|metric)"
    r"( ?(name|id))?|((local|global|node) )?rank|(gpu )?uuid|(pci |gpu )?bus id|gpu name|command"
)
# These may hold a measurement or a row's number instead.
_NUMBERED_LABEL = re.compile(r"(gpu|device|card|worker|replica|shard)( ?(id|index|idx))?|index|id")
_MOST_NUMBERED = 64
# A lone k, m or g may count something else, as in a processor's "250m".
_SURE_SIZE_UNIT = re.compile(r"[kmgt](i|ib|b)|b|bytes")
_BURST_SHARE = 0.1


@dataclass
class Column:
    index: int
    title: str
    unit: Unit | None
    """The one that its title states."""
    is_named: bool
    """Whether its title or the user says that it is memory. Otherwise its cells have to."""
    meaning: Meaning
    cell_units: set[str] = field(default_factory=set)
    """Those seen so far."""


def named_labels(table: Table, choices: Choices, name: str) -> list[int]:
    """The columns that tell series apart, as far as their titles show it."""
    by, chosen = choices.by, [table.index_of(title, name) for title in choices.labels]
    for index, title in enumerate(map(names.words, table.header)):
        is_label = not by and (_LABEL.fullmatch(title) or _is_numbered_label(table, index, title))
        if index not in chosen and (is_label or names.PROCESS.fullmatch(title)):
            chosen.append(index)
    return sorted(chosen, key=lambda index: names.words(table.header[index]))


def _is_numbered_label(table: Table, index: int, title: str) -> bool:
    values = set(cells := table.cells(index)) if _NUMBERED_LABEL.fullmatch(title) else set()
    if not values or 2 * len(values) > len(cells):
        return False
    numbers = [value for value in values if re.match(r"[\d.,]+ ?(%|[kmg]i?b?)?$", value.lower())]
    if title == "gpu" and len(numbers) > 1:  # it may be the card's load
        return set(numbers) == set(map(str, range(len(numbers))))
    return all(n.isdecimal() and (title != "gpu" or int(n) < _MOST_NUMBERED) for n in numbers)


def rows_at_each_time(table: Table, clock: Clock, labels: list[int]) -> list[list[Row]]:
    """The rows of the sample's first series, grouped by the moment at which they were written."""
    rows = next(iter(Trial(clock, table, labels).series.values()), [])
    if len(rows) < 2:
        return []
    close = _BURST_SHARE * abs(rows[-1][0] - rows[0][0]) / len(rows)
    groups = [[rows[0][1]]]
    for (before, _), (at, row) in itertools.pairwise(rows):
        if abs(at - before) > close:
            groups.append([])
        groups[-1].append(row)
    return groups


def repeating_label(groups: list[list[Row]], candidates: list[int]) -> int | None:
    """A column of any title that has the same few different values at each time."""
    whole = [group for group in groups if len(group) > 1]
    if len(whole) < 3 or 2 * len(whole) < len(groups):
        return None
    for index in candidates:
        values = [frozenset(row[index] for row in group) for group in whole]
        is_distinct = all(len(v) == len(group) for v, group in zip(values, whole, strict=True))
        if is_distinct and 2 * Counter(values).most_common(1)[0][1] > len(whole):
            return index
    return None


def memory_columns(table: Table, others: set[int], choices: Choices, name: str) -> list[Column]:
    """Those that may hold memory, and then those that may hold its limit or the page cache.

    One that is empty in the sample is told by its later cells.
    """
    columns = [_column(table, index) for index, title in enumerate(table.header) if title]
    usable = [c for c in columns if c.index not in others and c.meaning in ("memory", "unknown")]
    if choices.column is not None:
        index = table.index_of(choices.column, name)
        chosen = [_column(table, index, is_chosen=True)]
        columns = [c for c in columns if c.index != index and c.meaning == "limit"]
    else:
        chosen = [column for column in usable if _may_be_memory(table, column)]
        if not any(table.cells(column.index) for column in chosen):
            values = [column for column in usable if _is_a_value(table, column, choices)]
            for column in values:
                column.is_named = True
            chosen += [column for column in values if column not in chosen]
            chosen += [column for column in columns if column.meaning == "share"]
    if not chosen:
        raise no_memory_column(table, others, name)
    return chosen + [column for column in columns if column.meaning in ("limit", "cache")]


def _column(table: Table, index: int, *, is_chosen: bool = False) -> Column:
    title, units = table.header[index], cell_units(table, index)
    meaning, sizes = names.meaning(title), set(filter(_SURE_SIZE_UNIT.fullmatch, units))
    is_percentage = "%" in units or (is_chosen and "percent" in names.words(title))
    if (is_chosen and meaning != "share") or (meaning == "share" and sizes):
        meaning = "memory"
    if meaning == "memory" and is_percentage and not sizes:
        meaning = "share"
    is_named = meaning in ("memory", "share")
    return Column(index, title, names.stated_unit(title), is_named, meaning, sizes)


def no_memory_column(table: Table, others: set[int], name: str) -> MemwatchError:
    titles = table.titles(others) or table.titles()
    return MemwatchError(
        f"{name}: no column is plainly memory in use; choose one of {titles} with --column"
    )


def has_size_units(units: set[str]) -> bool:
    return any(map(_SURE_SIZE_UNIT.fullmatch, units))


def cell_units(table: Table, index: int) -> set[str]:
    """Those of the column's figures in the sample. A bare figure's is empty."""
    units = set()
    for cell in table.cells(index):
        with contextlib.suppress(ValueError):
            units.add(number_and_unit(re.split(r"/ ?(?=\d)", cell)[0], table.decimal_mark)[1])
    return units


def _may_be_memory(table: Table, column: Column) -> bool:
    units = cell_units(table, column.index)
    if not units:
        return not table.cells(column.index)
    return has_size_units(units) or ("%" not in units and bool(column.is_named or column.unit))


def _is_a_value(table: Table, column: Column, choices: Choices) -> bool:
    """Whether it is a panel's unformatted figures, under "value", a pod's name or its labels."""
    if names.words(column.title) == "value":
        return True
    cells = table.cells(column.index)
    is_large = any(re.fullmatch(r"\d{8,}(\.\d+)?", cell) for cell in cells)
    is_series = names.is_pod(column.title) or column.title.startswith("{")
    return is_series and (is_large or bool(choices.unit) or not cells)
