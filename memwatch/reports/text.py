"""Pieces of text that every format uses. Users' text is made safe here."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

BARS = "▁▂▃▄▅▆▇█"
_MOST_LISTED = 4
_SUSPECT = re.compile(r"[^\x20-\x7e\n]")
# Controls, direction overrides, lone surrogates, non-characters, and line separators.
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Cn", "Zl", "Zp"}


class Row(NamedTuple):
    label: str
    text: str
    is_code: bool = False


def sparkline(values: Sequence[float], least_span: float = 1) -> str:
    low = min(values)
    span = max(max(values) - low, least_span)
    return "".join(BARS[round((value - low) / span * (len(BARS) - 1))] for value in values)


def printable(text: str) -> str:
    """Escapes every character that a terminal or a parser would act on, except line breaks."""
    return _SUSPECT.sub(lambda match: _spelled_out(match[0]), text.replace("\t", "    "))


def one_line(text: str, longest: int | None = None) -> str:
    line = printable(text).replace("\n", r"\n")
    if longest and len(line) > longest:
        return f"{line[: longest // 3]}…{line[longest // 3 + 1 - longest :]}"
    return line


def listed(words: Sequence[str]) -> str:
    """The first few, and the count of the others."""
    more = len(words) - _MOST_LISTED
    return ", ".join(words[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def spans(numbers: Iterable[int]) -> str:
    """Such as `0-2, 4-63`."""
    runs = itertools.groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    ends = [[number for _, number in run] for _, run in runs]
    return listed([f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in ends])


def spreadsheet_cell(text: str) -> str:
    line = one_line(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line  # not a formula


def _spelled_out(character: str) -> str:
    if unicodedata.category(character) in _UNPRINTABLE:
        return character.encode("unicode_escape").decode()
    return character
