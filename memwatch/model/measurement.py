"""Samples, and the signals in them."""

from typing import Literal, NamedTuple

from msgspec import Struct

FEWEST_EPOCHS = 3
"""One to warm up, and two more to compare."""

Verdict = Literal["leak", "bounded", "fragmentation", "clean", "inconclusive", "error"]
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
}


HEAP_SIGNALS: tuple[SignalName, ...] = ("heap", "python_heap", "device")
"""The signals that objects in this process, and so holders and allocation tracers, account for."""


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
    """The most private memory so far, which takes in what a step frees again."""
    python_heap: int | None = None
    """The part of `heap` in Python's small-object allocator."""
    reserved: int | None = None
    """What the allocators have taken from the system, in use or not."""
    mapped: int | None = None
    child_memory: int | None = None
    device: int | None = None
    """Bytes in use in TensorFlow's own pools, on GPUs and the CPU."""
    descriptors: int | None = None
    threads: int | None = None
    children: int | None = None
    allocations: int | None = None
    """In a log: how many are live."""
    background_seconds: float | None = None
    """Processor time used so far by threads other than the measuring one."""
    functions: int | None = None
    """Functions registered with TensorFlow's runtime."""


class Instrument(Struct, frozen=True):
    """What counts the heap, and the least growth in bytes that it can vouch for."""

    allocator: str
    resolution: int
    resolution_per_thread: int = 0
    """More for each thread that runs, where the count includes that thread's cache."""

    signals: tuple[SignalName, ...] = tuple(signal for signal in SIGNALS if signal != "rss")
    """What to judge, the main one first. RSS is judged only where there is nothing better."""
    count_resolution: int = 2
    """How many more descriptors, threads or children mean nothing."""

    @property
    def is_coarse(self) -> bool:
        return self.resolution > 1 << 16


class Growth(Struct, frozen=True):
    """The steady growth of one signal, in that signal's unit."""

    signal: SignalName
    unit: str
    per_iteration: float
    interval: tuple[float, float]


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
