"""The gaps that tracing leaves in glibc's heap.

Before Python 3.12.5, tracemalloc never frees the stacks that it has seen (CPython's gh-121390).
What lay between them is free again, as thousands of small blocks. glibc hands those out in turn, so
nearly every `malloc` misses the processor's cache, and a Keras job stays about 13% slower.
"""

import contextlib
import functools
import sys

from memwatch.probes.allocators import Glibc, c_library

_SMALLEST_BLOCK, _UNCACHED_BLOCK = 24, 2048
_BLOCKS_AT_ONCE, _MOST_BATCHES = 4096, 32
"""This fills 4 MiB at the most."""
_FEWEST_CLOSED = 100
"""A batch that closes fewer gaps has come to the large ones, which do no harm."""


@functools.cache
def _heap_with_gaps() -> Glibc | None:
    if sys.platform == "linux" and sys.version_info < (3, 12, 5):
        with contextlib.suppress(AttributeError):  # another C library
            return Glibc(c_library())
    return None


def count_gaps() -> int | None:
    """The free blocks of all arenas. It is None where tracing leaves no gaps."""
    heap = _heap_with_gaps()
    return heap.free_blocks() if heap else None


def fill_gaps(down_to: int) -> None:
    """Takes the smallest free blocks of this thread's arena for good, until so many are left."""
    library, left = c_library(), count_gaps() or 0
    for _ in range(_MOST_BATCHES):
        if left < down_to + _BLOCKS_AT_ONCE // 2:
            return
        # Without a large request, glibc would go on cutting the last block that it has cut.
        large = library.malloc(_UNCACHED_BLOCK)
        for _ in range(_BLOCKS_AT_ONCE):
            library.malloc(_SMALLEST_BLOCK)
        library.free(large)
        before, left = left, count_gaps() or 0
        if before - left < _FEWEST_CLOSED:
            return
