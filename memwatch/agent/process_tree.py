"""A worker together with everything that it started."""

import contextlib
import ctypes
import os
import signal
import sys

import psutil

from memwatch.probes.process import family

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, makes this process the parent of any daemon whose worker has ended."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def kill_family(pid: int) -> None:
    """Kills its process group, which has the orphans, and any descendant outside that group."""
    members = family(pid)
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for member in members:
        with contextlib.suppress(psutil.Error):
            member.kill()
