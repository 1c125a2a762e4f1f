"""A file's text in blocks of whole lines, however it was compressed, encoded or ended."""

import contextlib
import gzip
import io
import itertools
import os
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from memwatch.decoding import open_text
from memwatch.errors import MemwatchError
from memwatch.whole_files import check_size

LONGEST_LINE = 1 << 20
_CHUNK = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"
# A repetitive log shrinks 20 to 200 times, and gzip can reach 1,030.
_MOST_EXPANSION, _ANY_EXPANSION_UP_TO = 500, 32 << 20
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


class Block(NamedTuple):
    text: str
    """Ends with a line break."""
    first_line: int


class _Counted(io.RawIOBase):
    """Reports each read, for a progress bar."""

    def __init__(self, stream: BinaryIO, on_read: Callable[[int], object]) -> None:
        self.stream, self._on_read = stream, on_read
        self.size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.stream.read(len(buffer))
        self.size += len(data)
        buffer[: len(data)] = data
        self._on_read(len(data))
        return len(data)


class TextBlocks:
    def __init__(self, stream: BinaryIO, name: str, on_read: Callable[[int], object]) -> None:
        self.lines = 0
        self._name = name
        self._source = _Counted(stream, on_read)
        self._characters = 0
        with self._errors_explained():
            data: io.BufferedReader[Any] = io.BufferedReader(self._source, _CHUNK)
            if data.peek(2).startswith(_GZIP_MAGIC):
                data = io.BufferedReader(gzip.GzipFile(fileobj=data), _CHUNK)
            self._text = open_text(data, name)
        self.start = self._read()
        """The first characters, by which a format that has no lines is told."""

    def __iter__(self) -> Iterator[Block]:
        unfinished = ""
        for chunk in self._chunks():
            if len(unfinished) + len(chunk.partition("\n")[0]) > LONGEST_LINE:
                raise MemwatchError(
                    f"{self._name}, line {self.lines + 1:,}: it is over {LONGEST_LINE:,} "
                    "characters long; check that this is a text log"
                )
            whole, newline, unfinished = (unfinished + chunk).rpartition("\n")
            if newline:
                yield self._block(whole + newline)
        if unfinished:
            yield self._block(f"{unfinished}\n")

    def whole(self) -> bytearray:
        """All the text, as UTF-8."""
        with contextlib.suppress(OSError):  # a stream in memory has no descriptor
            check_size(os.fstat(self._source.stream.fileno()).st_size, self._name)
        content = bytearray()
        for chunk in self._chunks():
            content += chunk.encode()
            check_size(len(content), self._name)
        self.lines = content.count(b"\n") + (not content.endswith(b"\n"))
        return content

    def _chunks(self) -> Iterator[str]:
        return itertools.chain([self.start], iter(self._read, ""))

    def _read(self) -> str:
        with self._errors_explained():
            chunk = self._text.read(_CHUNK)
        self._characters += len(chunk)
        if self._characters > max(_ANY_EXPANSION_UP_TO, _MOST_EXPANSION * self._source.size):
            raise MemwatchError(
                f"{self._name} expands to over {_MOST_EXPANSION} times its size, which is the "
                "limit for gzip; if it is a log, pipe it through `zcat`"
            )
        return chunk

    def _block(self, text: str) -> Block:
        first_line = self.lines + 1
        self.lines += text.count("\n")
        if "\x1b" in text:
            text = _COLOUR.sub("", text)
        # Text from a web page has no-break spaces, and a file that was cut by a crash has zeros.
        return Block(text.replace("\xa0", " ").replace("\0", ""), first_line)

    @contextlib.contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise MemwatchError(
                f"{self._name} is a damaged gzip file ({error}); recover it with `zcat` first"
            ) from None
        except OSError as error:
            raise MemwatchError(f"cannot read {self._name}: {error.strerror}") from None
