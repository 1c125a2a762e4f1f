"""Writable mappings that no file on disk backs: memory that bypasses the heap."""

import re

_GLIBC_THREAD_HEAP = 64 << 20
# start-end, permissions, offset, device, inode, then nothing or the name of a memory file
_ANONYMOUS = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) (rw|--)\S+ \S+ \S+ \d+ +"
    rb"(|\[heap\]|\[anon.*|/dev/zero.*|/dev/shm/.*|/memfd:.*|/SYSV.*)$",
    re.MULTILINE,
)


def anonymous_bytes(*, without_glibc_heaps: bool) -> int | None:
    """Their total size, touched or not; None where the system does not list them."""
    try:
        with open("/proc/self/maps", "rb", buffering=0) as maps:
            # The quick test spares the pattern the many lines that name libraries.
            lines = [line for line in maps.read().splitlines() if b".so" not in line]
    except OSError:
        return None
    regions = [
        (int(start, 16), int(end, 16), access, name)
        for start, end, access, name in _ANONYMOUS.findall(b"\n".join(lines))
    ]
    reserve_ends = {start: end for start, end, access, _ in regions if access == b"--"}
    total = 0
    for start, end, access, name in regions:
        # A thread's heap is an aligned 64 MiB, whose unused tail is inaccessible.
        aligned = not (
            start % _GLIBC_THREAD_HEAP or reserve_ends.get(end, end) % _GLIBC_THREAD_HEAP
        )
        if access == b"rw" and not (without_glibc_heaps and (aligned or name == b"[heap]")):
            total += end - start
    return total
