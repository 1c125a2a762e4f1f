"""Live bytes on the native heap, from the allocator's own count."""

import contextlib
import ctypes
import functools
import mmap
import os
import platform
import re
import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol

from memwatch.model import Instrument

_CALIBRATION_BYTES = 4 << 20


class HeapReading(NamedTuple):
    live: int
    reserved: int
    """What the allocator has taken from the system, in use or not."""
    in_plain_mappings: int
    """The part of `reserved` that the mappings probe cannot tell from other mappings."""


class Allocator(Protocol):
    instrument: Instrument

    def read(self) -> HeapReading: ...

    def rough(self) -> int:
        """Reads live bytes quickly. Two readings may then differ by a few bytes."""
        return self.read().live


@functools.cache  # each handle makes a class, which would become garbage in the job
def c_library() -> ctypes.CDLL:
    """The process's global symbols, with prototypes that users' own handles do not share."""
    # These calls keep the GIL. Getting it back from a busy thread would take 5 ms each time.
    library = ctypes.PyDLL(None)
    library.malloc.restype = ctypes.c_void_p
    library.malloc.argtypes = [ctypes.c_size_t]
    library.free.restype = None
    library.free.argtypes = [ctypes.c_void_p]
    return library


def return_freed_memory() -> None:
    with contextlib.suppress(AttributeError, OSError, TypeError):  # only glibc can
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def _program_break() -> Callable[[int], int]:
    sbrk = c_library().sbrk
    sbrk.restype, sbrk.argtypes = ctypes.c_size_t, [ctypes.c_ssize_t]
    return sbrk


def address_space() -> list[int] | None:
    """The size of all mappings and of the private writable ones, each less the program's break."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            total, *_, writable, _ = map(int, file.read().split())
    except (OSError, ValueError):
        return None
    # A sandbox's kernel may not count them.
    return (
        [pages * mmap.PAGESIZE - _program_break()(0) for pages in (total, writable)]
        if writable
        else None
    )


class _Mallinfo2(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


class Glibc(Allocator):
    instrument = Instrument("glibc", 4 << 10, resolution_per_thread=8 << 10)

    _CACHED_SIZES = range(24, 1033, 16)
    _OLD_CACHE_DEPTH, _CACHE_DEPTH, _DEEPER_SINCE = 7, 16, (2, 43)
    """Filling the cache further than it goes would make each reading slower and less exact."""
    _DEEPEST_CACHE = 256

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._mallinfo2 = library.mallinfo2
        self._mallinfo2.restype = _Mallinfo2
        tuned = re.findall(r"tcache_count=(\d+)", os.environ.get("GLIBC_TUNABLES", ""))
        version = tuple(map(int, re.findall(r"\d+", platform.libc_ver()[1])))
        default = self._CACHE_DEPTH if version >= self._DEEPER_SINCE else self._OLD_CACHE_DEPTH
        self._depth = min(max([default, *map(int, tuned)]), self._DEEPEST_CACHE)

    def read(self) -> HeapReading:
        self._fill_thread_cache()
        info = self._mallinfo2()
        return HeapReading(info.uordblks + info.hblkhd, info.arena + info.hblkhd, info.hblkhd)

    def rough(self) -> int:
        info = self._mallinfo2()
        return int(info.uordblks + info.hblkhd)

    def free_blocks(self) -> int:
        return int(self._mallinfo2().ordblks)

    def _fill_thread_cache(self) -> None:
        # glibc counts the freed blocks in a thread's cache as live. A cache that is
        # full at every reading is a constant; one that fills slowly looks like a leak.
        malloc, free = self._library.malloc, self._library.free
        for size in self._CACHED_SIZES:
            for block in [malloc(size) for _ in range(self._depth)]:
                free(block)


class Tcmalloc(Allocator):
    instrument = Instrument("tcmalloc", 4 << 10, resolution_per_thread=2 << 10)

    def __init__(self, library: ctypes.CDLL) -> None:
        self._get_property = library.MallocExtension_GetNumericProperty

    def read(self) -> HeapReading:
        taken = self._property(b"generic.heap_size")
        returned = self._property(b"tcmalloc.pageheap_unmapped_bytes")
        live = self._property(b"generic.current_allocated_bytes")
        return HeapReading(live, taken - returned, taken)

    def _property(self, name: bytes) -> int:
        value = ctypes.c_size_t()
        self._get_property(name, ctypes.byref(value))
        return value.value


class Jemalloc(Allocator):
    # Other threads' caches count as live, are large, and cannot be flushed from here.
    instrument = Instrument("jemalloc", 16 << 10, resolution_per_thread=128 << 10)

    def __init__(self, library: ctypes.CDLL) -> None:
        self._mallctl = library.mallctl
        self._mallctl.argtypes = [ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t]

    def read(self) -> HeapReading:
        self._mallctl(b"thread.tcache.flush", None, None, None, 0)
        epoch = ctypes.c_uint64(1)  # writing here makes jemalloc refresh its statistics
        self._mallctl(b"epoch", None, None, ctypes.byref(epoch), ctypes.sizeof(epoch))
        taken = self._statistic(b"stats.mapped") + self._statistic(b"stats.retained")
        live = self._statistic(b"stats.allocated")
        return HeapReading(live, self._statistic(b"stats.resident"), taken)

    def _statistic(self, name: bytes) -> int:
        value = ctypes.c_size_t()
        size = ctypes.c_size_t(ctypes.sizeof(value))
        self._mallctl(name, ctypes.byref(value), ctypes.byref(size), None, 0)
        return value.value


_CANDIDATES: tuple[Callable[[ctypes.CDLL], Allocator], ...] = (Tcmalloc, Jemalloc, Glibc)


def find_allocator() -> Allocator | None:
    """The allocator whose count rises with some large Python objects, or None if no count does."""
    if sys.platform != "linux":
        return None
    library = c_library()
    for candidate in _CANDIDATES:
        try:
            allocator = candidate(library)
        except AttributeError:
            continue
        # Another thread may free memory during one attempt.
        if any(_sees_large_objects(allocator) for _ in range(3)):
            return allocator
    return None


def _sees_large_objects(allocator: Allocator) -> bool:
    """They come from `malloc`, unless Python has its own mimalloc, as a free-threaded one does."""
    # The blocks are below the mmap threshold, because freeing a larger one makes glibc raise it.
    block_bytes = 64 << 10
    before = allocator.rough()
    blocks = [bytes(block_bytes) for _ in range(_CALIBRATION_BYTES // block_bytes)]
    return allocator.rough() - before > len(blocks) * block_bytes // 2
