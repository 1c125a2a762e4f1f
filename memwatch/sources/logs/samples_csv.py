"""The CSV of samples that memwatch's own reports hold."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from memwatch.errors import MemwatchError
from memwatch.model import Sample
from memwatch.model.series import thin
from memwatch.sources.logs.cells import is_gap, number_and_unit
from memwatch.sources.logs.curves import Curve, CurveFile, Unit
from memwatch.sources.logs.table import Table
from memwatch.sources.logs.text_blocks import Block

_REQUIRED = ("scenario", "iteration", "seconds", "rss", "heap")
# The judge fits at most 400 points, so a longer run loses little by being thinned.
_MOST_SAMPLES, _THINNED_SAMPLES = 12_000, 2_000
_MOST_SCENARIOS = 10_000


def holds_samples(table: Table) -> bool:
    return set(_REQUIRED) <= set(_titles(table))


def read_samples(table: Table, blocks: Iterable[Block], name: str) -> dict[str, list[Sample]]:
    titles = _titles(table)
    fields = {
        title: index for index, title in enumerate(titles) if title in Sample.__struct_fields__
    }
    scenario = titles.index("scenario")
    counter = {"iteration": fields["iteration"]}
    kept: dict[str, dict[int, tuple[int, list[str]]]] = defaultdict(dict)
    for line, row in table.rows(blocks, name):
        cell = row[fields["iteration"]]
        if cell.isdecimal() and len(cell) < 20:
            iteration = int(cell)
        elif not re.search(r"\d", "".join(row)):  # a second header, a row of units, or a remark
            continue
        else:
            iteration = _values(row, counter, table.decimal_mark, name, line)["iteration"]
        rows = kept[row[scenario].strip().removeprefix("'")]
        rows[iteration] = line, row
        if len(rows) > _MOST_SAMPLES:
            _thin(rows)
        elif len(kept) > _MOST_SCENARIOS:
            raise MemwatchError(f"{name} has over {_MOST_SCENARIOS:,} scenarios; split it")
    return {
        label: [
            Sample(**_values(row, fields, table.decimal_mark, name, line))
            for _, (line, row) in sorted(rows.items())
        ]
        for label, rows in kept.items()
        if len(rows) > 1 or label.lower() != "total"  # as a spreadsheet adds
    }


def curve_of(samples: list[Sample]) -> CurveFile | None:
    """Samples with RSS and no heap were written from a curve, and are judged as one again."""
    if any(sample.heap for sample in samples) or not any(sample.rss for sample in samples):
        return None
    curve, is_timed = Curve("rss", unit=Unit("bytes", 1)), samples[-1].seconds > 0
    for sample in samples:
        curve.envelope.add(sample.seconds if is_timed else sample.iteration, sample.rss)
    time, counts = ("column seconds", None) if is_timed else ("column iteration", "step")
    return CurveFile("memwatch's samples", [curve], time, counts)


def _thin(rows: dict[int, tuple[int, list[str]]]) -> None:
    """The second sample marks the end of the warm-up, and the last one the end of the run."""
    iterations = sorted(rows)
    indexes = {1, len(iterations) - 1, *thin(iterations, _THINNED_SAMPLES)}
    kept = {iterations[index]: rows[iterations[index]] for index in indexes}
    rows.clear()
    rows.update(kept)


def _values(
    row: list[str], fields: dict[str, int], mark: str, name: str, line: int
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for field, index in fields.items():
        if field in _REQUIRED or not is_gap(row[index]):
            try:
                number, _ = number_and_unit(row[index], mark)
            except ValueError:
                raise MemwatchError(
                    f"{name}, line {line:,}: `{field}` is {row[index][:40]!r}, not a number; "
                    "correct the row"
                ) from None
            values[field] = number if field.endswith("seconds") else round(number)
    return values


def _titles(table: Table) -> list[str]:
    return [title.lower().replace(" ", "_") for title in table.header]
