"""All the probes, read together into one sample."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import psutil

from memwatch.model import Instrument, Sample, SignalName
from memwatch.probes.allocators import HeapReading, address_space, find_allocator
from memwatch.probes.mappings import MappedFiles, anonymous_bytes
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


Value = TypeVar("Value")


class Probe(NamedTuple):
    field: str
    """Its place in a `Sample`."""
    label: str
    read: Callable[[], int | None]


class Sampler:
    def __init__(
        self, *, whole_job: bool = False, on_failure: Callable[[str, Exception], None] | None = None
    ) -> None:
        """For a `whole_job`, samples include garbage, because collecting it would change the job.

        A job's pools also start threads and fork workers at any time. So the threads' stacks are
        left out, and pages that workers share are counted once.

        `on_failure` gets the label and the error of a probe that raises, whose value is then None.
        """
        self._whole_job, self._on_failure = whole_job, on_failure
        self._unexplained: list[int] | None = None
        self._last_mapped: int | None = None
        self.weighs_children = True
        """Whether a sample has the memory of child processes, which is slow to read."""
        self.amend: Callable[[Sample], Sample] = lambda sample: sample
        """Adds what the process's engine knows to each sample."""
        self._allocator = find_allocator()
        self._python_heap, self._files = PythonHeap(), MappedFiles()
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

    def sample(self, iteration: int, seconds: float, more: Sequence[Probe] = ()) -> Sample:
        """There is no sample without the heap and the process's size. Any other probe may fail."""
        if self._whole_job:
            clear_type_cache()
        else:
            settle()
        python = self._python_heap.read()
        native = self._allocator.read() if self._allocator else None
        mapped = self._read("anonymous mappings", lambda: native and self._mapped(native, python))
        process = read_process(shared_once=self._whole_job and self.weighs_children)
        file_pages, mapped_file = self._read("mapped files", self._files.read) or (None, None)
        others: dict[str, Any] = {each.field: self._read(each.label, each.read) for each in more}
        sample = Sample(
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
            file_pages=file_pages,
            mapped_file=mapped_file,
            **others,
        )
        return self._read("the engine's memory", lambda: self.amend(sample)) or sample

    def _read(self, label: str, probe: Callable[[], Value]) -> Value | None:
        try:
            return probe()
        except Exception as error:
            if self._on_failure is None:
                raise
            self._on_failure(label, error)
            return None

    def _mapped(self, native: HeapReading, python: PythonHeapReading) -> int | None:
        """Anonymous mappings, less those that the two heaps already count.

        Listing the mappings takes most of a sample's time. So it is done only if the address space
        has changed by more than the two heaps explain.
        """
        if not self._python_heap.exact:
            return None
        counted, sizes = native.in_plain_mappings + python.arenas, address_space()
        unexplained = sizes and [size - counted for size in sizes]
        if unexplained and unexplained == self._unexplained:
            return self._last_mapped
        total = anonymous_bytes(
            without_glibc_heaps=self.instrument.allocator == "glibc", without_stacks=self._whole_job
        )
        # Another thread may have changed the mappings meanwhile.
        self._unexplained = unexplained if sizes == address_space() else None
        self._last_mapped = None if total is None else total - counted
        return self._last_mapped


def unread_note(label: str, error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0][:200]
    return (
        f"{label} could not be read, so a leak there may not show ({type(error).__name__}: {cause})"
    )
