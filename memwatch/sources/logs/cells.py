"""Numbers and sizes as spreadsheets and monitoring systems write them."""

import functools
import re
import unicodedata
from collections.abc import Iterable

from memwatch.errors import MemwatchError
from memwatch.units import parse_size_unit

LARGEST_FIGURE = 1e24

_NUMBER_AND_UNIT = re.compile(r"([+-]?(?=[.,]?\d)[\d.,' ]*\d\.?(?:e[+-]?\d+)?) ?([a-zμ]*|%)")
_LAST_MARK = re.compile(r"([.,])(\d+)(?:e[+-]?\d+)?\s*[a-z]*\s*$", re.IGNORECASE)
_DATE_OR_ADDRESS = re.compile(r"\d\.\d\d?\.\d|\d\.\d{3}\.\d+\.\d\d?$")
_GAPS = {"", "-", "--", "n/a", "[n/a]", "na", "#n/a", "nan", "null", "none", "undefined"}
# Kubernetes writes a size that is no whole number of bytes in thousandths, with `m`.
_FEWEST_MILLIBYTES = 1e9


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in _GAPS


def decimal_mark(cells: Iterable[str]) -> str | None:
    """From a number that leaves no doubt, such as 12,5 or 1.234.567."""
    for cell in cells:
        last = _LAST_MARK.search(cell)
        if last and _NUMBER_AND_UNIT.fullmatch(plain(cell)) and not _DATE_OR_ADDRESS.search(cell):
            mark, other = last[1], ".,".replace(last[1], "")
            if cell.count(mark) > 1:
                return other
            digits_before = len(cell[: last.start()].lstrip(" 0"))
            if other in cell or len(last[2]) != 3 or not 0 < digits_before <= 3:
                return mark
    return None


def number_and_unit(cell: str, mark: str) -> tuple[float, str]:
    """Raises ValueError for what is no finite number."""
    unit = ""
    try:
        if mark == "," and "." in cell:
            raise ValueError(cell)
        number = float(cell if mark == "." else cell.replace(",", "."))
    except ValueError:
        if not (found := _NUMBER_AND_UNIT.fullmatch(plain(cell))):
            raise
        number, unit = _without_grouping(found[1], mark), found[2]
    if not abs(number) < LARGEST_FIGURE:
        raise ValueError(cell)
    return number, unit


def _without_grouping(figure: str, mark: str) -> float:
    other = "," if mark == "." else "."
    if other in figure and mark not in figure and len(figure.rpartition(other)[2]) != 3:
        mark, other = other, mark  # it does not group thousands, so it is the decimal mark
    return float(figure.replace(other, "").replace(" ", "").replace("'", "").replace(",", "."))


def size_in_bytes(number: float, unit: str) -> float:
    """Raises ValueError for what is no unit of size."""
    if unit == "m" and number >= _FEWEST_MILLIBYTES:
        return number / 1000
    return number * bytes_in(unit)


@functools.lru_cache(maxsize=64)
def bytes_in(unit: str) -> float:
    """Raises ValueError for what is no unit of size."""
    try:
        return parse_size_unit(unit)
    except MemwatchError:
        raise ValueError(unit) from None


def unit_name(unit: str) -> str:
    """The usual spelling of a unit of size, such as MiB for `mib`."""
    return "bytes" if unit.startswith("b") else unit.upper().replace("I", "i")


def plain(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return cell.strip().lower()
