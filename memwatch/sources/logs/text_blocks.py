"""A file's text in blocks of whole lines, however it was compressed, encoded or ended."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from memwatch.errors import MemwatchError

LONGEST_LINE = 1 << 20
_CHUNK = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"


class Block(NamedTuple):
    text: str
    """Ends with a line break."""
    first_line: int


class _Counted(io.RawIOBase):
    """Reports each read, for a progress bar."""

    def __init__(self, stream: BinaryIO, on_read: Callable[[int], object]) -> None:
        self._stream, self._on_read = stream, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self._on_read(len(data))
        return len(data)


class TextBlocks:
    def __init__(self, stream: BinaryIO, name: str, on_read: Callable[[int], object]) -> None:
        self.lines = 0
        self._name = name
        self._stream = io.BufferedReader(_Counted(stream, on_read), _CHUNK)

    def __iter__(self) -> Iterator[Block]:
        try:
            yield from self._blocks()
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise MemwatchError(
                f"{self._name} is a damaged gzip file ({error}); recover it with `zcat` first"
            ) from None
        except OSError as error:
            raise MemwatchError(f"cannot read {self._name}: {error.strerror}") from None

    def _blocks(self) -> Iterator[Block]:
        stream: io.BufferedReader[Any] = self._stream
        if stream.peek(2).startswith(_GZIP_MAGIC):
            stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))
        # Universal newlines, so CRLF and a lone CR both end a line.
        text = io.TextIOWrapper(stream, _encoding(stream.peek(64)[:64]), errors="replace")
        unfinished = ""
        while chunk := text.read(_CHUNK):
            if len(unfinished) + len(chunk.partition("\n")[0]) > LONGEST_LINE:
                raise MemwatchError(
                    f"{self._name}, line {self.lines + 1:,}: it is over {LONGEST_LINE:,} "
                    "characters long; check that this is a text log"
                )
            whole, newline, unfinished = (unfinished + chunk).rpartition("\n")
            if newline:
                yield self._counted(whole + newline)
        if unfinished:
            yield self._counted(f"{unfinished}\n")

    def _counted(self, text: str) -> Block:
        block = Block(text.replace("\xa0", " "), self.lines + 1)  # as pasted from a web page
        self.lines += text.count("\n")
        return block


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for name, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > 0.75 * len(high_bytes):
            return name
    return "utf-8-sig"
