"""Finding a format's records among whatever else a log holds."""

import re
from collections.abc import Iterable, Iterator

from memwatch.sources.logs.text_blocks import Block


def records(
    pattern: re.Pattern[str], blocks: Iterable[Block]
) -> Iterator[tuple[int, re.Match[str]]]:
    """Each match, with its line number."""
    for text, line in blocks:
        position = 0
        for match in pattern.finditer(text):
            start = match.start()
            line += text.count("\n", position, start)
            position = start
            yield line, match
