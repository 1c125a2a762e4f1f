"""A worker together with everything that it started."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Callable

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, keep hold of a worker's daemons when the worker itself has gone."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def family(pid: int) -> list[psutil.Process]:
    try:
        worker = psutil.Process(pid)
        return [worker, *worker.children(recursive=True)]
    except psutil.Error:
        return []


def family_memory(pid: int, cap: float) -> int:
    """Resident bytes. Shared pages are counted once, which is slow, only if they could matter."""
    members = family(pid)
    total = _sum_of(members, lambda member: member.memory_info().rss)
    if total > cap and len(members) > 1 and sys.platform == "linux":
        own = _sum_of(members[:1], lambda member: member.memory_info().rss)
        return own + _sum_of(members[1:], lambda member: member.memory_full_info().uss)
    return total


def kill_family(pid: int) -> None:
    """The process group catches orphans; the tree catches those that left the group."""
    members = family(pid)
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for member in members:
        with contextlib.suppress(psutil.Error):
            member.kill()


def _sum_of(members: list[psutil.Process], read: Callable[[psutil.Process], int]) -> int:
    total = 0
    for member in members:
        with contextlib.suppress(psutil.Error):
            total += read(member)
    return total
