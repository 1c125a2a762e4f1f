"""The memory that a forked process shares with its parent, until one of them writes to it."""

import mmap
import re

_FIELD = re.compile(rb"^(Private_Dirty|Anonymous): +(\d+) kB", re.MULTILINE)


def anonymous_resident_bytes(pid: int) -> int:
    """It is 0 where the system does not say."""
    fields = _read(pid, "statm").split()
    return (int(fields[1]) - int(fields[2])) * mmap.PAGESIZE if fields else 0


def copied_bytes(pid: int, inherited: int) -> int:
    """How much of the inherited memory is no longer shared. What it added since is left out."""
    sizes = {name: int(size) << 10 for name, size in _FIELD.findall(_read(pid, "smaps_rollup"))}
    added = max(0, sizes.get(b"Anonymous", 0) - inherited)
    return min(inherited, max(0, sizes.get(b"Private_Dirty", 0) - added))


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
