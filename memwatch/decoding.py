"""The one place where the bytes of a user's file become text."""

import io
from typing import Any

from memwatch.errors import MemwatchError

SAMPLE_BYTES = 1 << 16
# What editors, PowerShell and spreadsheets write. A few letters among figures are too little
# evidence to choose between more code pages, and a wrong one changes the digits' separators.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def open_text(stream: "io.BufferedReader[Any]", name: str) -> io.TextIOWrapper:
    """The stream as text, in which CRLF and a lone CR both read as a line feed."""
    from charset_normalizer import from_bytes  # here, so that a command without a file starts fast

    sample = _first_block(stream)
    match = from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise MemwatchError(f"{name} is not a text file; save it as CSV or plain text, in UTF-8")
    encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding  # drops the BOM
    return io.TextIOWrapper(stream, encoding, errors="replace")


def decode(content: bytes, name: str) -> str:
    return open_text(io.BufferedReader(io.BytesIO(content), SAMPLE_BYTES), name).read()


def _first_block(stream: "io.BufferedReader[Any]") -> bytes:
    """It ends between two characters, because half a character would rule out its encoding."""
    block = stream.peek(SAMPLE_BYTES)[:SAMPLE_BYTES]
    if len(block) < SAMPLE_BYTES:
        return block
    ends = (end for end in range(SAMPLE_BYTES, 0, -4) if block[end - 1] < 0x80)
    return block[: next(ends, SAMPLE_BYTES)]
