"""What the operating system counts: resident memory, descriptors, threads and children."""

import contextlib
import sys
from typing import NamedTuple

import psutil


class ProcessReading(NamedTuple):
    rss: int
    private: int
    peak: int
    descriptors: int
    threads: int
    children: int
    child_memory: int


def read_process() -> ProcessReading:
    process = psutil.Process()  # made anew: one from before a fork reads the parent
    children = process.children(recursive=True)
    child_memory = 0
    for child in children:
        with contextlib.suppress(psutil.Error):
            child_memory += private_bytes(child)
    rss, private = process.memory_info().rss, private_bytes(process)
    return ProcessReading(
        rss=rss,
        private=private,
        # Less the libraries' pages, of which a fork has touched far fewer than a new process.
        peak=max(private, _peak_rss(process) - (rss - private)),
        descriptors=open_descriptors(process),
        threads=process.num_threads(),
        children=len(children),
        child_memory=child_memory,
    )


def private_bytes(process: psutil.Process) -> int:
    """Memory that no file backs. Unlike USS, it stays put as a fork's pages are copied."""
    memory = process.memory_info()
    if sys.platform == "win32":
        return int(memory.private)
    return int(memory.rss - getattr(memory, "shared", 0))


def _peak_rss(process: psutil.Process) -> int:
    if sys.platform == "win32":
        return int(process.memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def open_descriptors(process: psutil.Process) -> int:
    if sys.platform == "win32":
        return process.num_handles()
    return process.num_fds()
