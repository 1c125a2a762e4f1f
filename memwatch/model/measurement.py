"""Samples, and the signals in them."""

from typing import Literal, NamedTuple

from msgspec import Struct

FEWEST_EPOCHS = 3
"""One epoch warms up, and two more are compared."""

Verdict = Literal["leak", "bounded", "fragmentation", "clean", "inconclusive", "error"]
WORST_FIRST = ("leak", "error", "inconclusive", "fragmentation", "bounded", "clean")
SignalName = Literal[
    "heap",
    "python_heap",
    "mapped",
    "child_memory",
    "device",
    "descriptors",
    "threads",
    "children",
    "rss",
    "allocations",
    "object_store",
]


class Signal(NamedTuple):
    label: str
    unit: str

    @property
    def is_memory(self) -> bool:
        return self.unit == "byte"


SIGNALS: dict[SignalName, Signal] = {
    "heap": Signal("live heap", "byte"),
    "python_heap": Signal("small Python objects", "byte"),
    "mapped": Signal("anonymous mappings", "byte"),
    "child_memory": Signal("memory of child processes", "byte"),
    "device": Signal("device memory", "byte"),
    "descriptors": Signal("open descriptors", "descriptor"),
    "threads": Signal("threads", "thread"),
    "children": Signal("child processes", "process"),
    "rss": Signal("process memory", "byte"),
    "allocations": Signal("live allocations", "survivor"),
    "object_store": Signal("Ray's object store", "byte"),
}


HEAP_SIGNALS: tuple[SignalName, ...] = ("heap", "python_heap", "device", "object_store")
"""The signals that count objects in this process, which holders and tracers can explain."""


class Sample(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The process at the end of an epoch. A signal that cannot be read is None."""

    iteration: int
    seconds: float
    """Time spent in the step so far."""
    rss: int
    heap: int
    """Live bytes, native and Python."""
    rss_delta: int | None = None
    peak: int | None = None
    """The most private memory so far. It includes memory that a step has freed again."""
    python_heap: int | None = None
    """The part of `heap` in Python's small-object allocator."""
    reserved: int | None = None
    """What the allocators have taken from the system, in use or not."""
    mapped: int | None = None
    child_memory: int | None = None
    device: int | None = None
    """Bytes in use in the framework's own pools, on GPUs and the CPU."""
    descriptors: int | None = None
    threads: int | None = None
    children: int | None = None
    allocations: int | None = None
    """In a log: how many are live."""
    background_seconds: float | None = None
    """Processor time used so far by threads other than the measuring one."""
    functions: int | None = None
    """The functions that are registered with the framework's runtime."""
    device_reserved: int | None = None
    """What the pools of `device` have taken, in use or not. TensorFlow does not tell."""
    file_pages: int | None = None
    """The part of `rss` in pages of mapped files, which the system can drop and read again."""
    mapped_file: str | None = None
    """The data file that has the most of those pages, once they have grown notably."""
    tracing: int | None = None
    """How often memwatch's search for a cause has started or ended. It is odd while that runs."""
    object_store: int | None = None
    """The bytes of the objects that this process owns in Ray's object store."""
    object_store_size: int | None = None
    engine_logs: int | None = None
    """What the capped logs of an engine hold. `heap` and `python_heap` leave it out."""

    @property
    def is_traced(self) -> bool:
        """Whether the sample includes what a running search or tracer has allocated."""
        return bool((self.tracing or 0) % 2)

    @property
    def resident(self) -> int:
        """The resident memory of the process together with its children."""
        return self.rss + (self.child_memory or 0)

    @property
    def live(self) -> int:
        """The memory in use, or the resident memory where the heap cannot be read."""
        elsewhere = (self.child_memory or 0) + (self.mapped or 0) + (self.object_store or 0)
        return (self.heap or self.rss) + elsewhere


class FittedPoint(NamedTuple):
    """The model of a signal at one sample. What the sample has beyond both parts is noise."""

    iteration: int
    level: int
    """The trend, with its level shifts."""
    repeating: int


class Instrument(Struct, frozen=True):
    """What counts the heap, and the least growth in bytes that it can detect."""

    allocator: str
    resolution: int
    resolution_per_thread: int = 0
    """What each running thread adds to that, where the count includes the thread's cache."""

    signals: tuple[SignalName, ...] = tuple(signal for signal in SIGNALS if signal != "rss")
    """The signals to judge, the main one first. RSS is judged only if there is no better one."""
    count_resolution: int = 2
    """A rise of this many descriptors, threads or children does not count."""

    @property
    def is_coarse(self) -> bool:
        return self.resolution > 1 << 16


class Growth(Struct, frozen=True):
    """The steady growth of one signal, in that signal's unit."""

    signal: SignalName
    unit: str
    per_iteration: float
    interval: tuple[float, float]


GARBAGE = "garbage"
"""The kind of the cap that stands for garbage which Python has not collected yet."""


class Cap(Struct, frozen=True):
    """A container that is filling towards a limit that it states."""

    path: str
    kind: str
    items: int
    limit: int
    items_per_iteration: float
    bytes_per_item: float
    weighed: bool
    """Whether `bytes_per_item` was measured by emptying the container, or only estimated."""
    also_holds: tuple[SignalName, ...] = ()
    """For garbage: the signals beside the heap that fell when it was collected."""
    detail: str = ""
    """For garbage: its type, the links of its cycle, its line, and what a collection would free."""

    @property
    def bytes(self) -> float:
        """Its size when it is full."""
        return self.limit * self.bytes_per_item

    @property
    def bytes_per_iteration(self) -> float:
        return self.items_per_iteration * self.bytes_per_item
