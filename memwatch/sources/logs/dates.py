"""Dates and times of day, in any usual spelling, as seconds."""

import contextlib
import functools
import re
from datetime import UTC, datetime

from dateutil import parser

from memwatch.sources.logs.cells import plain

_TIME_OF_DAY = re.compile(r"(?<![\d+])(\d{1,3}):(\d\d)(?::(\d\d))?([.,]\d+)?(?: ?([ap])\.?m\b\.?)?")
_DAYS = re.compile(r"(\d+) days?,? ")
_HAS_A_DAY = re.compile(
    r"\d[./-]\d+[./-]\d|\d[./-]\d+ 00:00|\d{8}|[a-z]{3}.{0,9}\d.* |\d.{0,3}[a-z]{3}"
)
_UNIX = datetime(1970, 1, 1)
_HOUR, _DAY = 3_600, 86_400
# A date without a year may or may not be in a leap year.
_LEAP_YEAR, _COMMON_YEAR = datetime(2000, 1, 1), datetime(2001, 1, 1)


class Dates:
    """Reads one column's dates, row after row.

    01/02 may be in either order, and a time without a date wraps at midnight. Of the ways to read
    each row, the one nearest the row before is taken.
    """

    def __init__(self) -> None:
        self._days: tuple[float, ...] = ()
        self._day = self._time = 0.0

    def seconds(self, cell: str) -> float:
        """Raises ValueError for what is no date or time."""
        if cell[4:5] == "-" or cell.isdigit():
            try:  # ISO 8601, as nearly always, which Python itself reads far faster
                moment = datetime.fromisoformat(
                    f"{cell[:8]}T{cell[8:]}" if cell[8:] and cell.isdigit() else cell.strip()
                )
                return moment.timestamp() if moment.tzinfo else (moment - _UNIX).total_seconds()
            except ValueError:
                pass
        text = plain(cell)
        found = _TIME_OF_DAY.search(text)
        if not found:
            return self._on(_read_day(f"{text} 00:00"), 0)
        before, after = text[: found.start()], text[found.end() :]
        hours, minutes, seconds, fraction, half = found.groups()
        time = float(f"0.{fraction[1:]}") if fraction else 0.0
        if fraction and not seconds:  # a spreadsheet shows a time with milliseconds as 59:30.1
            return self._wrapped(time + 60 * int(hours) + int(minutes), _HOUR)
        hour = int(hours) % 12 + 12 * (half == "p") if half else int(hours)
        time += _HOUR * hour + 60 * int(minutes) + int(seconds or 0)
        if not before:
            if not _HAS_A_DAY.search(after):
                return self._wrapped(time, _DAY)
        elif days := _DAYS.fullmatch(before):
            return _DAY * int(days[1]) + time
        return self._on(_read_day(f"{before}00:00{after}"), time)

    def _on(self, days: tuple[float, ...], time: float) -> float:
        if days != self._days:
            steps = [now - then for now, then in zip(days, self._days, strict=False)]
            self._day = self._day + min(steps, key=abs) if steps else days[0]
            self._days = days
        return self._day + time

    def _wrapped(self, time: float, period: int) -> float:
        if self._days and time < period:
            self._day += period * round((self._time - time) / period)
        self._days, self._time = (0.0,), time
        return self._day + time


@functools.lru_cache(maxsize=256)
def _read_day(text: str) -> tuple[float, ...]:
    """The start of the day in each way to read it. The library is asked once for all its rows."""
    if len(text) > 100 or not _HAS_A_DAY.search(text):
        raise ValueError(text)
    text = re.sub(r"(?<=\d{4}):(?=00:00)|_| at |\(.*\)|[\[\]]", " ", text).upper()
    may_start_with_day = not re.match(r"\d{4}", text)
    ways = (
        (False, False, _LEAP_YEAR),
        (may_start_with_day, False, _LEAP_YEAR),
        (False, True, _COMMON_YEAR),
    )
    days = []
    for day_first, year_first, default in ways:
        with contextlib.suppress(ValueError, OverflowError):
            day = parser.parse(
                text, default=default, dayfirst=day_first, yearfirst=year_first, tzinfos=_offset
            )
            days.append((day if day.tzinfo else day.replace(tzinfo=UTC)).timestamp())
    if not days:
        raise ValueError(text)
    return tuple(days + days[:1] * (len(ways) - len(days)))


def _offset(name: str | None, offset: int | None) -> int:
    """A zone's name stands for no offset, since only the time between rows matters."""
    return offset or 0
