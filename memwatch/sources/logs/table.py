"""Finding the header, the delimiter and the rows of a CSV file."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from memwatch.errors import MemwatchError, nearest
from memwatch.sources.logs import names
from memwatch.sources.logs.cells import decimal_mark, is_gap, plain
from memwatch.sources.logs.text_blocks import Block

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_SAMPLE_ROWS, _SAMPLE_CELLS = 1_000, 20_000
_FIGURE = re.compile(r"[+-]?\d[\d.,' ]*(e[+-]?\d+)? ?([kmgt]i?b?|b|bytes|%)?( ?/ ?\d.*)?")
_SIZE = re.compile(r"\d[\d.,]* ?[kmgt]i?b")
_UNIT_CELL = re.compile(r"[(\[]?([^\W\d]{0,7}|%|-)[)\]]?")
_GROUPED = re.compile(r"\d{1,3}[.,]\d{3}(?!\d)")


@dataclass(frozen=True)
class Table:
    header: list[str]
    """Trimmed, with look-alike characters made plain, and with any row of units joined to it."""
    header_line: int
    delimiter: str
    decimal_mark: str
    guessed_figure: str | None
    """A figure such as 1.234, where no other shows whether its mark is the decimal one."""
    sample: list[list[str]]
    """Some rows from the start, padded to the header."""

    def rows(self, blocks: Iterable[Block], name: str) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, padded to the header, with its line number."""
        lines = itertools.chain.from_iterable(block.text.split("\n")[:-1] for block in blocks)
        reader = _reader(itertools.islice(lines, self.header_line, None), self.delimiter)
        width, above = len(self.header), self.header_line
        try:
            for row in reader:
                if any(row):
                    if len(row) < width:
                        row += [""] * (width - len(row))
                    yield above + reader.line_num, row
        except csv.Error as error:
            raise MemwatchError(
                f"{name}, line {above + reader.line_num:,}: {error}; look for an unclosed quote"
            ) from None

    def cells(self, index: int) -> list[str]:
        """A column of the sample, without its gaps."""
        return [row[index].strip() for row in self.sample if not is_gap(row[index])]

    def index_of(self, wanted: str, name: str) -> int:
        for same in (str.lower, names.words):
            for index, title in enumerate(self.header):
                if same(title) == same(wanted.strip()):
                    return index
        hint = nearest(wanted, self.header) or f"it has {self.titles()}"
        raise MemwatchError(f"{name} has no column {wanted!r}; {hint}")

    def titles(self, without: Iterable[int] = ()) -> str:
        """For a message."""
        others = set(without)
        titles = [title for i, title in enumerate(self.header) if title and i not in others]
        return ", ".join(titles[:10])


def find_table(block: Block, chosen: Iterable[str] = ()) -> Table | None:
    """The first line of names that is followed by figures, whatever titles come before.

    One of the names is of a time, a count or memory, or is among those that the user has chosen.
    """
    lines = block.text.split("\n")
    wanted = {names.words(title) for title in chosen}
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            try:
                if delimiter in line and (table := _table_at(lines, index, delimiter, wanted)):
                    return table
            except csv.Error:
                continue
    return None


def _table_at(lines: list[str], index: int, delimiter: str, wanted: set[str]) -> Table | None:
    reader = _reader(lines[index : index + _SAMPLE_ROWS], delimiter)
    header = [" ".join(unicodedata.normalize("NFKC", cell).split()) for cell in next(reader)]
    while header and not header[-1]:
        header.pop()
    if sum(map(bool, header)) < 2 or not any(_is_known(names.words(t), wanted) for t in header):
        return None
    rows = (row + [""] * (len(header) - len(row)) for row in reader if not all(map(is_gap, row)))
    first: list[str] = next(rows, [])
    last_line = index + 1
    if first and _is_row_of_units(first):
        units = (cell.strip("()[] ") for cell in first)
        header = [f"{t} ({u})" if u else t for t, u in zip(header, units, strict=False)]
        last_line = index + reader.line_num
        first = next(rows, [])
    if not any(cell.strip()[:1].isdigit() for cell in first) or _shape(first) == _shape(header):
        return None
    sample = [first, *itertools.islice(rows, max(10, _SAMPLE_CELLS // len(header)))]
    if not _holds_figures(sample, header):
        return None
    mark = decimal_mark(itertools.chain.from_iterable(sample))
    figures = (cell for row in sample for cell in row if _GROUPED.match(cell))
    guessed = None if mark or delimiter == "," else next(figures, None)
    mark = mark or ("," if delimiter == ";" else ".")
    return Table(header, last_line, delimiter, mark, guessed, sample)


def _is_known(words: str, wanted: set[str]) -> bool:
    patterns = (names.TIME.search, names.COUNTER.fullmatch, names.MEMORY.search)
    return words in wanted or any(matches(words) for matches in patterns)


def _is_row_of_units(row: list[str]) -> bool:
    cells = [plain(cell) for cell in row]
    is_header = any(names.MEMORY.search(cell) or cell in ("time", "date") for cell in cells)
    return not is_header and all(_UNIT_CELL.fullmatch(cell) for cell in cells)


def _holds_figures(sample: list[list[str]], header: list[str]) -> bool:
    """A log's lines may have commas too, and so may the details above an export's table."""
    is_detail = any(re.match(r"\d+[./-]\d+[./-]\d|.*\d\d:\d\d:\d\d", title) for title in header)
    is_detail |= any(_SIZE.fullmatch(plain(title)) for title in header)
    too_wide = sum(any(row[len(header) :]) for row in sample)
    cells = (cell for row in sample for cell in row)
    has_figure = any(_FIGURE.fullmatch(plain(cell)) for cell in cells)
    return has_figure and not is_detail and 2 * too_wide <= len(sample)


def _shape(row: list[str]) -> list[str]:
    return [re.sub(r"[\d.\s]+", "", cell) for cell in row if cell]


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
