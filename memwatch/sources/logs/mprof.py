"""The `.dat` files of memory_profiler's `mprof run`."""

import re
from collections.abc import Iterable

from memwatch.sources.logs.envelope import Envelope
from memwatch.sources.logs.records import records
from memwatch.sources.logs.text_blocks import Block

_NUMBER = r"(\d{1,18}(?:[.,]\d{1,20})?)"
RECORD = re.compile(
    rf"(?:MEM|CHLD[ \t;]+(\d+))[ \t;]+{_NUMBER}[ \t;]+{_NUMBER}[ \t;]*$", re.MULTILINE
)
_MIB = 1 << 20


def read_mprof(blocks: Iterable[Block]) -> Envelope:
    """Bytes against seconds, for the process together with its children."""
    curve = Envelope()
    seconds: float | None = None
    total = 0.0
    for _, match in records(RECORD, blocks):
        size = float(match[2].replace(",", ".")) * _MIB
        if match[1] is not None:  # children follow their parent's line
            total += size
            continue
        if seconds is not None:
            curve.add(seconds, total)
        seconds, total = float(match[3].replace(",", ".")), size
    if seconds is not None:
        curve.add(seconds, total)
    return curve
