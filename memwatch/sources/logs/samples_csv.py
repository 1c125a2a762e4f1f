"""The CSV of samples that memwatch's own reports hold."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from memwatch.errors import MemwatchError
from memwatch.model import Sample
from memwatch.sources.logs.cells import is_gap, number_and_unit
from memwatch.sources.logs.table import Table
from memwatch.sources.logs.text_blocks import Block

_REQUIRED = ("scenario", "iteration", "seconds", "rss", "heap")
_MOST_SAMPLES = 2_000


def holds_samples(table: Table) -> bool:
    return set(_REQUIRED) <= set(_titles(table))


def read_samples(table: Table, blocks: Iterable[Block], name: str) -> dict[str, list[Sample]]:
    titles = _titles(table)
    fields = {
        title: index for index, title in enumerate(titles) if title in Sample.__struct_fields__
    }
    scenario = titles.index("scenario")
    kept: dict[str, list[Sample]] = defaultdict(list)
    seen: dict[str, int] = defaultdict(int)
    for line, row in table.rows(blocks, name):
        label = row[scenario].strip().removeprefix("'")
        samples, count = kept[label], seen[label]
        seen[label] += 1
        # The stride doubles, and every other sample goes, each time that the list is full.
        if count % (1 << (count // _MOST_SAMPLES).bit_length()) == 0:
            if len(samples) == _MOST_SAMPLES:
                del samples[1::2]
            samples.append(_sample(row, fields, table.decimal_mark, f"{name}, line {line:,}"))
    return {
        label: sorted({s.iteration: s for s in samples}.values(), key=lambda s: s.iteration)
        for label, samples in kept.items()
    }


def _sample(row: list[str], fields: dict[str, int], mark: str, place: str) -> Sample:
    values: dict[str, Any] = {}
    for field, index in fields.items():
        if field in _REQUIRED or not is_gap(row[index]):
            try:
                number, _ = number_and_unit(row[index], mark)
            except ValueError:
                raise MemwatchError(
                    f"{place}: `{field}` is {row[index][:40]!r}, not a number; correct the row"
                ) from None
            values[field] = number if field.endswith("seconds") else round(number)
    return Sample(**values)


def _titles(table: Table) -> list[str]:
    return [title.lower().replace(" ", "_") for title in table.header]
