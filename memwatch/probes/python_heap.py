"""Live bytes in pymalloc, whose small objects no native allocator counts."""

import ctypes
import gc
import re
import sys
from typing import NamedTuple

_TYPICAL_BLOCK_BYTES = 64
_LIVE = re.compile(rb"# bytes in allocated blocks\s*=\s*([\d,]+)")
_ARENAS = re.compile(rb"bytes/arena\s*=\s*([\d,]+)")


class PythonHeapReading(NamedTuple):
    live: int
    arenas: int


def clear_type_cache() -> None:
    """It keeps the names of recently used attributes alive, and fills slowly."""
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def settle() -> None:
    """Frees garbage and Python's own fixed-size caches, so that they are not read as growth.

    This runs finalizers, so it is never called in a watched job.
    """
    clear_type_cache()
    re.purge()
    # In a program that switched the collector off, garbage cycles are a real leak.
    if collects_garbage():
        gc.collect()


def collects_garbage() -> bool:
    return gc.isenabled() and bool(gc.get_threshold()[0])


def estimated_live_bytes() -> int:
    return sys.getallocatedblocks() * _TYPICAL_BLOCK_BYTES


class PythonHeap:
    """Reads pymalloc's statistics, or estimates from the block count where they are missing."""

    def __init__(self) -> None:
        self._report = ctypes.create_string_buffer(16 << 10)
        self._last_exact, self._blocks_then = PythonHeapReading(0, 0), 0
        self.exact = sys.platform != "win32" and self._bind() and self._parse() is not None

    def read(self) -> PythonHeapReading:
        if self.exact and (reading := self._parse()):
            return reading
        estimate = estimated_live_bytes()
        return PythonHeapReading(estimate, estimate)

    def _bind(self) -> bool:
        try:
            self._library = ctypes.PyDLL(None)
            self._library.fmemopen.restype = ctypes.c_void_p
            self._library.fmemopen.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]
            self._library.fclose.argtypes = [ctypes.c_void_p]
            self._write_report = ctypes.pythonapi["_PyObject_DebugMallocStats"]
            self._write_report.argtypes = [ctypes.c_void_p]
        except (AttributeError, OSError):
            return False
        return True

    def _parse(self) -> PythonHeapReading | None:
        stream = self._library.fmemopen(self._report, len(self._report), b"w")
        if not stream:
            return None
        in_use = self._write_report(stream)
        self._library.fclose(stream)
        if not in_use:
            return self._continued()
        report = self._report.value
        live, arenas = _LIVE.search(report), _ARENAS.search(report)
        if not (live and arenas):
            return None
        sizes = (int(match[1].replace(b",", b"")) for match in (live, arenas))
        self._last_exact, self._blocks_then = PythonHeapReading(*sizes), sys.getallocatedblocks()
        return self._last_exact

    def _continued(self) -> PythonHeapReading:
        """Python gives no statistics under tracemalloc, but it still counts the blocks.

        With PYTHONMALLOC=malloc that count is 0, and the native heap has every object.
        """
        gained = (sys.getallocatedblocks() - self._blocks_then) * _TYPICAL_BLOCK_BYTES
        live = max(0, self._last_exact.live + gained)
        return PythonHeapReading(live, max(live, self._last_exact.arenas))
