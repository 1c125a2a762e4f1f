"""Finding the header, the delimiter and the rows of a CSV file."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from memwatch.errors import MemwatchError
from memwatch.sources.logs.cells import decimal_mark, is_gap
from memwatch.sources.logs.text_blocks import Block

TIME_NAME = re.compile(r"time|date|elapsed|second|minute|hour|^(t|ts|s|secs?|ms|zeit)\b")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50


@dataclass(frozen=True)
class Table:
    header: list[str]
    """Trimmed, and with look-alike characters made plain."""
    header_line: int
    delimiter: str
    decimal_mark: str
    sample: list[list[str]]
    """Some rows from the start."""

    def rows(self, blocks: Iterable[Block], name: str) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, padded to the header, with its line number."""
        lines = itertools.chain.from_iterable(block.text.split("\n")[:-1] for block in blocks)
        reader = _reader(itertools.islice(lines, self.header_line, None), self.delimiter)
        width = len(self.header)
        try:
            for row in reader:
                if any(row):
                    yield self.header_line + reader.line_num, row + [""] * (width - len(row))
        except csv.Error as error:
            line = self.header_line + reader.line_num
            raise MemwatchError(
                f"{name}, line {line:,}: {error}; look for an unclosed quote"
            ) from None


def find_table(block: Block) -> Table | None:
    """The first line that names a time and is followed by figures, whatever titles come before."""
    lines = block.text.split("\n")
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            try:
                header, *rows = _reader(lines[index : index + 200], delimiter)
            except csv.Error:
                continue
            names = [" ".join(unicodedata.normalize("NFKC", cell).split()) for cell in header]
            while names and not names[-1]:
                names.pop()
            sample = [row for row in rows if not all(map(is_gap, row))]
            if _is_header(names) and sample and _has_figures(sample[0]):
                mark = decimal_mark(itertools.chain.from_iterable(sample), delimiter)
                return Table(names, index + 1, delimiter, mark, sample)
    return None


def _is_header(names: list[str]) -> bool:
    return sum(map(bool, names)) >= 2 and any(TIME_NAME.search(name.lower()) for name in names)


def _has_figures(row: list[str]) -> bool:
    return len(row) >= 2 and any(cell.strip()[:1].isdigit() for cell in row)


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
