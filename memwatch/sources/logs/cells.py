"""Numbers, sizes and times as spreadsheets and monitoring systems write them."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime

from memwatch.errors import MemwatchError
from memwatch.units import parse_size_unit

_NUMBER_AND_UNIT = re.compile(r"([+-]?[\d.,' ]*\d\.?(?:e[+-]?\d+)?) ?([a-z]*)")
_LAST_MARK = re.compile(r"([.,])(\d+)(?:e[+-]?\d+)?\s*[a-z]*\s*$", re.IGNORECASE)
_DAY_AND_CLOCK = re.compile(
    r"(?:(\d{1,4})[./-](\d{1,2})[./-](\d{1,4}),?[ T]+)?"
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?(?: ?(?:utc|gmt|z))?",
    re.IGNORECASE,
)
_GAPS = {"", "-", "--", "n/a", "na", "#n/a", "nan", "null", "none", "undefined"}
_DAY = 86_400


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in _GAPS


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """From a number that leaves no doubt, such as 12,5 or 1.234.567; else by the delimiter."""
    for cell in cells:
        if (
            ":" not in cell
            and _NUMBER_AND_UNIT.fullmatch(_plain(cell))
            and (last := _LAST_MARK.search(cell))
        ):
            mark, other = last[1], ".,".replace(last[1], "")
            if cell.count(mark) > 1:
                return other
            if (
                other in cell
                or len(last[2]) != 3
                or not 0 < len(cell[: last.start()].lstrip(" 0")) <= 3
            ):
                return mark
    return "," if delimiter == ";" else "."


def number_and_unit(cell: str, mark: str) -> tuple[float, str]:
    """Raises ValueError for what is no finite number."""
    unit = ""
    try:
        number = float(cell if mark == "." else cell.replace(".", "").replace(",", "."))
    except ValueError:
        if not (found := _NUMBER_AND_UNIT.fullmatch(_plain(cell))):
            raise
        digits = re.sub(f"[' {'.,'.replace(mark, '')}]", "", found[1])
        number, unit = float(digits.replace(",", ".")), found[2]
    if not abs(number) < 1e24:
        raise ValueError(cell)
    return number, unit


def bytes_in(unit: str) -> float:
    """Raises ValueError for what is no unit of size."""
    try:
        return parse_size_unit(unit)
    except MemwatchError:
        raise ValueError(unit) from None


class Clock:
    """Turns one column's times into seconds since its first row."""

    def __init__(self, mark: str, seconds_per_unit: float | None) -> None:
        self._mark, self._scale = mark, seconds_per_unit
        self._readings: list[float] = []
        self._elapsed = 0.0

    def seconds(self, cell: str) -> float:
        """Raises ValueError for what is no time."""
        if ":" not in cell and cell[4:5] != "-":
            number, _ = number_and_unit(cell, self._mark)
            if self._scale is None:
                # Unix time is about 1e9 s, so its digits tell seconds from milliseconds and finer.
                self._scale = 1000.0 ** -max(0, round(math.log(max(number, 1) / 1.7e9, 1000)))
            return number * self._scale
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(cell.strip())
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        return self._from_local_form(cell)

    def _from_local_form(self, cell: str) -> float:
        # 01/02 may be in either order, and a bare clock wraps at midnight. Of the ways to read
        # each row, the one nearest the row before is taken.
        readings = _readings(cell)
        if len(readings) == 1 and readings[0] < _DAY and self._readings:
            steps = [readings[0] - self._readings[0] + days * _DAY for days in (0, 1, -1)]
        else:
            steps = [now - before for now in readings for before in self._readings] or [0.0]
        self._readings = readings
        self._elapsed += min(steps, key=abs)
        return self._elapsed


def _readings(cell: str) -> list[float]:
    found = _DAY_AND_CLOCK.fullmatch(_plain(cell))
    if not found:
        raise ValueError(cell)
    hour = int(found[4]) % 12 + 12 * (found[7] == "pm") if found[7] else int(found[4])
    clock = 3600 * hour + 60 * int(found[5]) + float((found[6] or "0").replace(",", "."))
    if not found[1]:
        return [clock]
    a, b, c = map(int, found.groups()[:3])
    year = c + 2000 * (c < 100)
    days = []
    for date in [(a, b, c)] if a > 31 else [(year, a, b), (year, b, a)]:
        with contextlib.suppress(ValueError):
            days.append(datetime(*date, tzinfo=UTC).timestamp() + clock)
    if not days:
        raise ValueError(cell)
    return days


def _plain(cell: str) -> str:
    return (
        unicodedata.normalize("NFKC", cell)
        .replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        .strip()
        .lower()
    )
