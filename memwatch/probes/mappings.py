"""Memory that bypasses the heap: anonymous mappings, and the pages of mapped files."""

import contextlib
import mmap
import os
import re
import struct
import sys
from collections import Counter
from collections.abc import Iterable

if sys.platform != "win32":
    import resource

_Region = tuple[int, int, bytes, bytes]
"""Its start, end, access and name."""

_GLIBC_THREAD_HEAP = 64 << 20
_UNLIMITED_STACK = 2 << 20  # what glibc gives a thread then
_HEAP_INFO = struct.Struct("PPNN")  # its arena, the heap before it, its size, its writable size
# start-end, permissions, offset, device, inode, then nothing or the name of a memory file
_ANONYMOUS = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) (rw|--)\S+ \S+ \S+ \d+ +"
    rb"(|\[heap\]|\[anon.*|/dev/zero.*|/dev/shm/.*|/memfd:.*|/SYSV.*)$",
    re.MULTILINE,
)
_FILE_PAGES = re.compile(rb"^RssFile:\s*(\d+) kB", re.MULTILINE)
_FILE_REGION = re.compile(rb"([0-9a-f]+)-([0-9a-f]+) \S+ \S+ \S+ \d+ *(.*)")
_NOT_DATA = re.compile(rb"\.so(\.|$)|^/(dev/|memfd:|SYSV)|^(?!/)")
_NOTABLE_FILE_PAGES = 16 << 20


class MappedFiles:
    """The pages of mapped files that are resident. They count in RSS, but can be dropped."""

    def __init__(self) -> None:
        self._first = _file_pages() or 0
        self._next_look = _NOTABLE_FILE_PAGES
        self._largest: str | None = None

    def read(self) -> tuple[int | None, str | None]:
        """Their size, and the data file with the most of them once they have grown notably."""
        size = _file_pages()
        # The kernel walks every page table to list them by file, so that is done seldom.
        if size and size - self._first >= self._next_look:
            self._next_look = (size - self._first) * 5 // 4
            self._largest = _largest_data_file()
        return size, self._largest


def _file_pages() -> int | None:
    with contextlib.suppress(OSError), open("/proc/self/status", "rb", buffering=0) as status:
        if found := _FILE_PAGES.search(status.read()):
            return int(found[1]) << 10
    return None


def _largest_data_file() -> str | None:
    if _mapped_data_bytes() < _NOTABLE_FILE_PAGES / 2:
        return None
    sizes: Counter[bytes] = Counter()
    name = b""
    with contextlib.suppress(OSError), open("/proc/self/smaps", "rb") as regions:
        for line in regions:
            if line.startswith(b"Rss:") and not _NOT_DATA.search(name):
                sizes[name] += int(line.split()[1]) << 10
            elif not line[:1].isupper() and (region := _FILE_REGION.match(line)):
                name = region[3]
    for name, size in sizes.most_common(1):
        if size >= _NOTABLE_FILE_PAGES / 2:
            return name.decode(errors="replace")
    return None


def _mapped_data_bytes() -> int:
    """Resident or not, which needs no walk. Most jobs have mapped only their libraries."""
    regions = filter(None, map(_FILE_REGION.match, _listed_regions() or ()))
    return sum(int(r[2], 16) - int(r[1], 16) for r in regions if not _NOT_DATA.search(r[3]))


def _listed_regions() -> list[bytes] | None:
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb", buffering=0) as maps:
        return maps.read().splitlines()
    return None


def anonymous_bytes(*, without_glibc_heaps: bool, without_stacks: bool = False) -> int | None:
    """Their total size, touched or not; None where the system does not list them."""
    if (listed := _listed_regions()) is None:
        return None
    # This quick test skips the many lines that name libraries.
    lines = [line for line in listed if b".so" not in line]
    regions = _with_whole_heaps(
        (int(start, 16), int(end, 16), access, name)
        for start, end, access, name in _ANONYMOUS.findall(b"\n".join(lines))
    )
    reserve_ends = {start: end for start, end, access, _ in regions if access == b"--"}
    guard_ends = {end for start, end in reserve_ends.items() if end - start == mmap.PAGESIZE}
    total = 0
    for start, end, access, name in regions:
        if access != b"rw":
            continue
        is_heap = name == b"[heap]" or _is_thread_heap(start, reserve_ends.get(end, end))
        if not (without_glibc_heaps and is_heap):
            total += end - start
        if without_stacks and start in guard_ends and not is_heap:
            total -= min(end - start, _stack_bytes())  # a neighbour may have merged with it
        elif without_stacks and not (is_heap or name):
            total -= _stacks_with_inner_guards(start, end)
    return total


def _stacks_with_inner_guards(start: int, end: int) -> int:
    """Since glibc 2.42, on Linux 6.13 or newer, a stack's guard page is no mapping of its own.

    Neighbouring stacks then merge into one mapping, in which only the guards cannot be read.
    """
    size, position = _stack_bytes() + mmap.PAGESIZE, start
    if end - start < size:
        return 0
    with contextlib.suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
        while position + size <= end and not _is_readable(memory.fileno(), position):
            position += size
    return position - start


def _is_readable(memory: int, address: int) -> bool:
    try:
        return bool(os.pread(memory, 1, address))
    except OSError:
        return False


def _with_whole_heaps(regions: Iterable[_Region]) -> list[_Region]:
    """In a forked process, the kernel lists the new part of a thread's heap as another region."""
    joined: list[_Region] = []
    for start, end, access, name in regions:
        first = joined[-1][0] if joined and joined[-1][1:] == (start, access, name) else None
        if first and first % _GLIBC_THREAD_HEAP == 0 and end <= first + _GLIBC_THREAD_HEAP:
            joined[-1] = (first, end, access, name)
        else:
            joined.append((start, end, access, name))
    return joined


def _stack_bytes() -> int:
    size = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return size if size > 0 else _UNLIMITED_STACK


def _is_thread_heap(start: int, end: int) -> bool:
    """Recognises an arena's heap: an aligned 64 MiB that starts with glibc's `heap_info`."""
    if start % _GLIBC_THREAD_HEAP or end % _GLIBC_THREAD_HEAP:
        return False
    # Plain mappings that fill the hole between two heaps are aligned too.
    try:
        with open("/proc/self/mem", "rb", buffering=0) as memory:  # a stale address cannot crash
            memory.seek(start)
            arena, _, size, writable = _HEAP_INFO.unpack(memory.read(_HEAP_INFO.size))
    except (OSError, OverflowError, struct.error):
        return True
    return bool(arena) and 0 < size <= writable <= _GLIBC_THREAD_HEAP and not writable % 4096
