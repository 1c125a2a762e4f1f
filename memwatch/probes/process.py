"""What the operating system counts: resident memory, descriptors, threads and children."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import psutil

from memwatch.probes import status

if sys.platform != "win32":
    import resource

Value = TypeVar("Value")

own_processes: set[int] = set()
"""The children that memwatch itself has started in the measured process. They are not counted."""


class ProcessReading(NamedTuple):
    rss: int
    private: int
    peak: int
    descriptors: int
    threads: int
    children: int
    child_memory: int


def read_process(pid: int | None = None, *, shared_once: bool = False) -> ProcessReading:
    process = psutil.Process(pid)  # a new one, because one from before a fork reads the parent
    children = descendants(process)
    rss, private = process.memory_info().rss, private_bytes(process)
    return ProcessReading(
        rss=rss,
        private=private,
        # Libraries' pages are left out, because a fork touches far fewer than a new process does.
        peak=private if pid else max(private, _peak_rss(process) - (rss - private)),
        descriptors=open_descriptors(process),
        threads=process.num_threads(),
        children=len(children),
        child_memory=(
            added_by(children, process) if shared_once else sum(read_each(children, private_bytes))
        ),
    )


def descendants(process: psutil.Process) -> list[psutil.Process]:
    if _has_no_children(process.pid):
        return []
    found: list[psutil.Process] = process.children(recursive=True)
    ours = [child for child in found if child.pid in own_processes]
    ours += [below for some in read_each(ours, lambda c: c.children(True)) for below in some]
    return [child for child in found if child not in ours]


def _has_no_children(pid: int) -> bool:
    """A quick test, since psutil reads every process on the machine."""
    if sys.platform != "linux":
        return False
    if pid != os.getpid():
        return status.has_no_children(pid)
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # this reaps nothing
    except ChildProcessError:
        return True
    return False


def family(pid: int) -> list[psutil.Process]:
    try:
        worker = psutil.Process(pid)
        return [worker, *descendants(worker)]
    except psutil.Error:
        return []


def runs_python(process: psutil.Process) -> bool:
    return os.path.basename(process.exe()).lower().startswith("python")


class KnownFamily:
    """For frequent checks. To find children, psutil reads every process on the machine."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._pids: list[int] = []
        self._members: list[psutil.Process] = []

    def members(self) -> list[psutil.Process]:
        """They are looked for again only if a process has started or ended."""
        if (pids := psutil.pids()) != self._pids:
            self._pids, self._members = pids, family(self._pid)
        return self._members


def family_memory(members: list[psutil.Process], cap: float) -> int:
    """Resident bytes. Shared pages are counted once, which is slow, only if they could matter."""
    total = sum(read_each(members, lambda member: member.memory_info().rss))
    if total > cap and len(members) > 1:
        with contextlib.suppress(psutil.Error):
            return int(members[0].memory_info().rss) + added_by(members[1:], members[0])
    return total


def added_by(children: list[psutil.Process], parent: psutil.Process) -> int:
    """What children add to their parent's resident memory, with each shared page counted once."""
    if sys.platform != "linux":
        return sum(read_each(children, _unique_bytes))
    readings = read_each(children, psutil.Process.memory_full_info)
    unique = int(sum(reading.uss for reading in readings))
    if not readings:
        return unique
    # Pages that the children share only with each other are in no one's unique set.
    own = parent.memory_full_info()
    return max(unique, int(sum(reading.pss for reading in readings) + own.pss - own.rss))


def _unique_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().uss)
    except psutil.AccessDenied:  # macOS tells this of another process only to root
        return private_bytes(process)


def read_each(
    processes: list[psutil.Process], read: Callable[[psutil.Process], Value]
) -> list[Value]:
    values = []
    for process in processes:
        with contextlib.suppress(psutil.Error):  # it has ended
            values.append(read(process))
    return values


def private_bytes(process: psutil.Process) -> int:
    """Memory that no file backs. Unlike USS, it does not change as a fork's pages are copied."""
    memory = process.memory_info()
    if sys.platform == "win32":
        return int(memory.private)
    return int(memory.rss - getattr(memory, "shared", 0))


def _peak_rss(process: psutil.Process) -> int:
    if sys.platform == "win32":
        return int(process.memory_info().peak_wset)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def open_descriptors(process: psutil.Process) -> int:
    if sys.platform == "win32":
        return process.num_handles()
    return process.num_fds()
