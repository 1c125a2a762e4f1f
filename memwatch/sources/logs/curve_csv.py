"""CSV of time and memory, as a monitoring system exports it."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable

from memwatch.errors import MemwatchError, nearest
from memwatch.sources.logs.cells import Clock, bytes_in, is_gap, number_and_unit
from memwatch.sources.logs.envelope import Envelope
from memwatch.sources.logs.ledger import Oddities
from memwatch.sources.logs.table import TIME_NAME, Table
from memwatch.sources.logs.text_blocks import Block

_MEMORY_NAME = re.compile(
    r"mem|rss|pss|uss|heap|resident|working.?set|bytes|speicher|\b[kmgt]i?b\b"
)
_NOT_USE = re.compile(r"limit|request|total|free|avail|percent|%|delta|virt|vms|vsz|cpu")
_LABEL_NAME = re.compile(r"(pod|container|instance|host|series|process|name|pid)( ?name)?")
_SIZE_UNIT = re.compile(r"\b([kmgt]i?b|bytes)\b")
_TIME_UNITS = {r"ms|millis\w*": 1e-3, r"min\w*": 60.0, r"h|hours?": 3600.0}
_SURELY_BYTES = 10_000_000  # no process has that many MiB, and few that many KiB
_MOST_SERIES = 500


def read_curves(
    table: Table, blocks: Iterable[Block], name: str, column: str | None, unit: float | None
) -> tuple[dict[str, Envelope], Oddities]:
    """Bytes against seconds: a curve for each memory column, and each pod or host in the file."""
    words = [
        re.sub(r"[_\W]+", " ", title.lower().replace("%", " percent ")).strip()
        for title in table.header
    ]
    time = next(
        index for index, title in enumerate(table.header) if TIME_NAME.search(title.lower())
    )
    labels = [index for index, title in enumerate(words) if _LABEL_NAME.fullmatch(title)]
    columns = _memory_columns(table, words, {time, *labels}, column, name)
    scales = {index: unit or _scale(table, index, words[index], name) for index in columns}
    time_unit = (s for names, s in _TIME_UNITS.items() if re.search(rf"\b({names})\b", words[time]))
    clock, mark = Clock(table.decimal_mark, next(time_unit, None)), table.decimal_mark

    curves: dict[tuple[str, int], Envelope] = defaultdict(Envelope)
    oddities, rows = Oddities(), 0
    for line, row in table.rows(blocks, name):
        rows += 1
        try:
            seconds = clock.seconds(row[time])
            label = " ".join(row[index].strip() for index in labels) if labels else ""
            for index, scale in scales.items():
                try:
                    number, suffix = number_and_unit(row[index], mark)
                except ValueError:
                    if is_gap(row[index]):
                        continue
                    raise
                curves[label, index].add(seconds, number * (bytes_in(suffix) if suffix else scale))
        except (ValueError, OverflowError):
            oddities.add("unreadable", line)
        if len(curves) > _MOST_SERIES:
            raise MemwatchError(f"{name} has over {_MOST_SERIES} series; export fewer")
    for oddity in oddities.summary():
        if oddity.count > max(2, rows / 20) or not curves:
            raise MemwatchError(
                f"{name}, line {oddity.first_line:,}: this and {oddity.count - 1:,} more rows have "
                "no readable time or size; write times as seconds or ISO 8601"
            )
    named = {
        f"{label} {table.header[index]}".strip(): curve for (label, index), curve in curves.items()
    }
    return named, oddities


def _memory_columns(
    table: Table, words: list[str], others: set[int], wanted: str | None, name: str
) -> list[int]:
    candidates = [index for index in range(len(words)) if index not in others and words[index]]
    titles = [table.header[index] for index in candidates]
    if wanted is not None:
        chosen = [index for index in candidates if table.header[index].lower() == wanted.lower()]
        if not chosen:
            hint = nearest(wanted, titles) or f"it has {', '.join(titles[:10])}"
            raise MemwatchError(f"{name} has no column {wanted!r}; {hint}")
        return chosen[:1]
    usable = [index for index in candidates if not _NOT_USE.search(words[index])]
    # A dashboard titles its columns by pod, and writes the unit in each cell.
    chosen = [
        index for index in usable if _MEMORY_NAME.search(words[index]) or _has_units(table, index)
    ]
    if not chosen and words[usable[0] if usable else 0] != "value":
        raise MemwatchError(
            f"{name}: no column is plainly memory in use; choose one of {', '.join(titles[:10])} "
            "with --column"
        )
    return chosen or usable[:1]


def _figures(table: Table, index: int) -> list[tuple[float, str]]:
    figures = []
    for row in table.sample:
        with contextlib.suppress(ValueError, IndexError):
            figures.append(number_and_unit(row[index], table.decimal_mark))
    return figures


def _has_units(table: Table, index: int) -> bool:
    return any(_SIZE_UNIT.fullmatch(suffix) for _, suffix in _figures(table, index))


def _scale(table: Table, index: int, words: str, name: str) -> float:
    if stated := _SIZE_UNIT.search(words):
        return bytes_in(stated[1])
    if _has_units(table, index) or any(n >= _SURELY_BYTES for n, _ in _figures(table, index)):
        return 1.0
    raise MemwatchError(
        f"{name}: column {table.header[index]!r} does not say what unit it is in; "
        "give one, such as --unit MiB"
    )
