"""The one error that memwatch raises on purpose."""

import difflib
from collections.abc import Iterable


class MemwatchError(Exception):
    """Bad usage or an unreadable input. The message is one line: the cause and the way out."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """A hint such as "did you mean a or b?". It is empty if no choice is close."""
    spellings: dict[str, list[str]] = {}
    for choice in choices:
        for spelling in {choice.lower(), choice.rpartition(".")[2].lower()}:
            spellings.setdefault(spelling, []).append(choice)
    close = difflib.get_close_matches(word.lower(), spellings, n=3, cutoff=0.7)
    names = list(dict.fromkeys(name for spelling in close for name in spellings[spelling]))
    return f"did you mean {' or '.join(names[:3])}?" if names else ""
