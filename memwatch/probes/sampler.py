"""All the probes, read together into one sample."""

import time
from collections.abc import Callable

import psutil

from memwatch.model import Instrument, Sample, SignalName
from memwatch.probes.allocators import HeapReading, find_allocator
from memwatch.probes.mappings import anonymous_bytes
from memwatch.probes.process import open_descriptors, private_bytes, read_process
from memwatch.probes.python_heap import (
    PythonHeap,
    PythonHeapReading,
    clear_type_cache,
    estimated_live_bytes,
    settle,
)

# Private memory hides a leak until it has filled the heap's free space: 10 to 15 MB
# after importing TensorFlow.
_PSUTIL = Instrument("psutil", 16 << 20)


class Sampler:
    def __init__(self, *, whole_job: bool = False) -> None:
        """For a `whole_job`, samples include garbage, because collecting it would change the job.

        A job's pools also start threads and fork workers at any time. So the threads' stacks are
        left out, and pages that workers share are counted once.
        """
        self._whole_job = whole_job
        self.weighs_children = True
        """Whether a sample has the memory of child processes, which is slow to read."""
        self._allocator = find_allocator()
        self._python_heap = PythonHeap()
        self.instrument = self._allocator.instrument if self._allocator else _PSUTIL

    def live_bytes(self) -> tuple[int, int]:
        """The whole heap, and the part of it in small Python objects."""
        settle()
        python = self._python_heap.read().live
        if not self._allocator:
            return read_process().private, python
        return self._allocator.read().live + python, python

    def rough_live_bytes(self) -> int:
        """Takes a tenth of a millisecond. It includes garbage, and estimates small objects."""
        if not self._allocator:
            return private_bytes(psutil.Process())
        return self._allocator.rough() + estimated_live_bytes()

    def counters(self) -> dict[SignalName, Callable[[], float]]:
        """A quick reader for each signal that has one. The heap's leaves Python's objects out."""
        counters: dict[SignalName, Callable[[], float]] = {
            "descriptors": lambda: open_descriptors(psutil.Process()),
            "threads": lambda: psutil.Process().num_threads(),
            "children": lambda: len(psutil.Process().children(recursive=True)),
        }
        if allocator := self._allocator:
            counters["heap"] = lambda: allocator.read().live
            counters["mapped"] = lambda: (
                self._mapped(allocator.read(), self._python_heap.read()) or 0
            )
        return counters

    def sample(self, iteration: int, seconds: float) -> Sample:
        if self._whole_job:
            clear_type_cache()
        else:
            settle()
        python = self._python_heap.read()
        native = self._allocator.read() if self._allocator else None
        mapped = self._mapped(native, python) if native else None
        process = read_process(shared_once=self._whole_job and self.weighs_children)
        return Sample(
            iteration=iteration,
            seconds=seconds,
            rss=process.rss,
            peak=process.peak,
            heap=native.live + python.live if native else process.private,
            python_heap=python.live,
            reserved=native.reserved + python.arenas if native else None,
            mapped=mapped,
            child_memory=process.child_memory if self.weighs_children else None,
            descriptors=process.descriptors,
            threads=process.threads,
            children=process.children,
            background_seconds=round(max(0.0, time.process_time() - time.thread_time()), 4),
        )

    def _mapped(self, native: HeapReading, python: PythonHeapReading) -> int | None:
        """Anonymous mappings, less those that the two heaps already count."""
        total = anonymous_bytes(
            without_glibc_heaps=self.instrument.allocator == "glibc", without_stacks=self._whole_job
        )
        if total is None or not self._python_heap.exact:
            return None
        return total - native.in_plain_mappings - python.arenas
