"""All that the tracers, searches and trials found, as plain data that can be saved and replayed."""

from typing import Literal

from msgspec import Struct

from memwatch.explain.allocations import Allocation
from memwatch.explain.user_code import Line
from memwatch.frameworks.pipelines import Stage
from memwatch.frameworks.protocol import CatalogueEntry
from memwatch.model import HEAP_SIGNALS, Cap, Grower, Holder, Package, Remedy, SignalName, Site

Contents = Literal[
    "open figures", "cell outputs", "tasks", "threads", "log handlers", "hooks", "exceptions",
    "scalar tensors", "other",
]  # fmt: skip
Search = Literal["own objects", "everything", "unfinished"]


class KeptAlive(Struct, frozen=True):
    """Items that keep far more alive than they show. The sizes are per iteration."""

    kind: Literal["tensor view", "array view", "memoryview", "data frame", "graph", "traceback"]
    what: str
    own_bytes: float
    other_bytes: float


class HolderEvidence(Struct, frozen=True, kw_only=True):
    """A reference under which the heap grew."""

    holder: Holder
    digest: str
    """Of its path, with the keys that may be hidden in `holder`."""
    weight: float
    """All that it keeps alive, per iteration, by the sizes that its objects state."""
    grows: list[Grower] = []
    contents: Contents = "other"
    item_library: str | None = None
    kept_alive: KeptAlive | None = None
    tensor_bytes: float = 0.0
    """The part of `weight` in the data of tensors, which tracemalloc does not see."""
    rebound_gain: float | None = None
    """Where a name was bound to a new object: how much larger that is, per iteration."""
    length: int | None = None
    can_empty: bool = False
    known: str | None = None
    """The catalogue's entry that it was recognised as, by what it gains."""
    made_by: str | None = None
    """The catalogue's entry whose stacks made its objects."""
    lines: tuple[Line, ...] = ()
    """Where its newest objects were made."""
    tensor_lines: tuple[tuple[Line, float], ...] = ()
    items_made_at: Site | None = None
    """Where its items themselves were made, which need not be where most of their data was."""
    read_at_epoch_end: Site | None = None
    lasts: bool = True
    """False for a buffer or cache that has stopped growing, and for weak references."""

    @property
    def is_container(self) -> bool:
        return bool(self.holder.items_per_iteration)


class Resource(Struct, frozen=True):
    """Growth beside the heap: descriptors, threads, children or mappings."""

    signal: SignalName
    rate: float
    grows: list[Grower] = []
    line: Line | None = None
    library: str | None = None
    """For mappings: the compiled library that the line calls, unless it maps them itself."""
    maps_directly: bool = False


class HolderTrial(Struct, frozen=True):
    """Containers that were emptied after each epoch, in a fresh worker."""

    expressions: tuple[str, ...]
    share: float
    """Of the growth, which they held according to the traces."""
    remedy: Remedy = Remedy(name="", bytes_per_iteration=None, outcome="failed")

    @property
    def outcome(self) -> str:
        return self.remedy.outcome

    @property
    def left(self) -> float:
        return self.remedy.bytes_per_iteration or 0.0


class Evidence(Struct, kw_only=True):
    """Rates are per iteration."""

    signal: SignalName
    heap_rate: float
    """The measured growth of the heap, with that of the containers in `caps`."""
    unit: str = "iteration"
    is_lower_bound: bool = False
    target: str | None = None
    """What `memwatch bisect` can be given."""
    python: str | None = None
    """The interpreter that was measured, if it is not memwatch's own."""
    warm_up: int = 0
    """The calls before the growth is the lasting one, which a trial has to make first."""
    system: str = ""
    catalogue: list[CatalogueEntry] = []
    caps: list[Cap] = []

    python_allocations: list[Allocation] = []
    native_allocations: list[Allocation] = []
    rest_line: Line | None = None
    """The line at which the heap's counter rose by as much as the tracers could give no line."""
    rest_bytes: float = 0.0
    """The part of that rise which no tracer saw."""
    holders: list[HolderEvidence] = []
    """Largest first."""
    search: Search = "own objects"
    growing_types: list[Grower] = []
    garbage: str | None = None
    """A description of the garbage that piles up because the collector is switched off."""
    stages: list[tuple[HolderEvidence, Stage]] = []
    resources: list[Resource] = []
    native_calls: list[tuple[Line, Package | None]] = []
    """The lines that call compiled code, each with its package if only one can be meant."""
    seen_in_loop: list[str] = []
    """The catalogue's entries whose `in_loop` pattern matches a line that was seen to run."""
    sites: list[tuple[Line, Site]] = []
    trials: list[HolderTrial] = []
    remedies: list[Remedy] = []
    missing: list[str] = []
    has_ended: bool = False
    """Whether every stage has run."""

    @property
    def leak_rate(self) -> float:
        """The growth of the heap that has no cap."""
        capped = sum(cap.bytes_per_iteration for cap in self.caps)
        return max(0.0, self.heap_rate - capped) if self.signal in HEAP_SIGNALS else self.heap_rate

    def entry(self, name: str | None) -> CatalogueEntry | None:
        return next((entry for entry in self.catalogue if entry.name == name), None)
