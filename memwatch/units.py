"""Sizes and times, as people type and read them."""

import math
import re

from memwatch.errors import MemwatchError

_NUMBER_AND_UNIT = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([a-z]*)\s*")
_SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_TIME_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def parse_size(value: str | float) -> float:
    """Bytes, from a number or from text such as `64B`, `1 KiB` or `2GB`."""
    return _parse(value, _SIZE_UNITS, "a size; write it like 64B, 1KiB or 2GB")


def parse_size_unit(unit: str) -> float:
    """The bytes in a unit such as `MiB` or `bytes`."""
    name = unit.strip().lower().removesuffix("ytes").removesuffix("yte")
    if not name or name not in _SIZE_UNITS:
        raise MemwatchError(f"{unit!r} is not a unit of size; write B, KB, KiB, MB, MiB, GB or GiB")
    return _SIZE_UNITS[name]


def parse_seconds(value: str | float) -> float:
    """Seconds, from a number or from text such as `90s` or `10m`."""
    return _parse(value, _TIME_UNITS, "a time; write it like 30, 90s or 10m")


def parse_share(value: str | float) -> float:
    """A fraction, from `25%` or `0.25`."""
    wanted = "a share; write it like 25% or 0.25"
    if str(value).strip().endswith("%"):
        return _parse(str(value).strip()[:-1], {"": 1}, wanted) / 100
    if (share := _parse(value, {"": 1}, wanted)) > 1:
        raise MemwatchError(f"{value!r} could be a percentage or a factor; add a % sign")
    return share


def _parse(value: str | float, units: dict[str, int], wanted: str) -> float:
    match = _NUMBER_AND_UNIT.fullmatch(str(value).lower())
    if not match or match[2] not in units or math.isinf(float(match[1]) * units[match[2]]):
        raise MemwatchError(f"{value!r} is not {wanted}")
    return float(match[1]) * units[match[2]]


def format_number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if abs(value) >= 99.95 or value == 0:
        return f"{value:,.0f}"
    digits = (3 if abs(value) >= 1 else 2) - 1 - math.floor(math.log10(abs(value)))
    return f"{value:.{digits}f}".rstrip("0").rstrip(".")


def format_size(size: float, *, signed: bool = False) -> str:
    sign = "+" if signed and size > 0 else ""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size) < 1024:
            return f"{sign}{format_number(size)} {unit}"
        size /= 1024
    return f"{sign}{format_number(size)} TiB"


def format_duration(seconds: float) -> str:
    """Such as "45 s", "3 h 10 min" or "12 days"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 72:
        return counted(round(hours / 24), "day")
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def counted(count: float, noun: str) -> str:
    """Such as "1 item" or "2,500 items"."""
    number = format_number(count)
    return f"{number} {noun if number == '1' else plural(noun)}"


def plural(noun: str) -> str:
    return noun + ("es" if noun.endswith(("s", "tch")) else "s")
