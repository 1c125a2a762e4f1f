"""A worker together with everything that it started."""

import contextlib
import ctypes
import os
import signal
import sys

import psutil

from memwatch.probes.process import added_by, read_each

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
    total = sum(read_each(members, lambda member: member.memory_info().rss))
    if total > cap and len(members) > 1:
        with contextlib.suppress(psutil.Error):
            return int(members[0].memory_info().rss) + added_by(members[1:], members[0])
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
