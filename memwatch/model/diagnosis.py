"""Why a leak happens: where, what, who holds it, and what stops it."""

from typing import Literal

from msgspec import Struct

Fault = Literal["tensorflow", "torch", "jax", "usage"]
"""Whose fault a known leak is: that of a framework, or of the way in which it is used."""


class Site(Struct, frozen=True, kw_only=True):
    """A line of the user's code, and the growth charged to it."""

    file: str
    line: int
    bytes_per_iteration: float
    function: str = ""
    source: str = ""


class Grower(Struct, frozen=True):
    """A kind of object whose count rises with each iteration."""

    what: str
    per_iteration: float
    bytes_each: float | None = None
    detail: str = ""


class Holder(Struct, frozen=True, kw_only=True):
    """The shortest path from a root to the link that grows, which is the last."""

    path: list[str]
    expression: str
    kind: str
    items_per_iteration: float | None = None
    library: str | None = None
    """The library that owns the container, which is then not the user's to edit."""
    keys: list[str] = []
    """A few of the newest keys of a library's container, cut short."""
    emptied_at: Site | None = None
    """The line that empties it in each turn of an outer loop."""


class KnownLeak(Struct, frozen=True, kw_only=True):
    """A match in the catalogue."""

    name: str
    fault: Fault
    cause: str
    workaround: str
    fixed_in: str | None = None
    """The first release of the framework without this leak."""


class Package(Struct, frozen=True):
    """An installed distribution."""

    name: str
    version: str


class Leak(Struct, frozen=True, kw_only=True):
    """One cause of growth. A step can have several."""

    fingerprint: str
    bytes_per_iteration: float
    share: float
    sites: list[Site] = []
    grows: list[Grower] = []
    holder: Holder | None = None
    keeps: str = ""
    """If the holder's items keep far more alive than they show: what, and both sizes."""
    unheld: str = ""
    """If no holder was found, this says what the search showed."""
    native_frames: list[str] = []
    """The C++ frames that most of the growth passes through, outermost first."""
    known: KnownLeak | None = None
    package: Package | None = None
    """The package whose native code leaks."""
    bug_report: str = ""
    advice: str = ""
    """What to try. Unlike a remedy, it was not measured. It is empty if the cause is unknown."""
    former_fingerprints: list[str] = []
    """What a baseline may call this cause if it was saved before the cause was merged or known."""


class Remedy(Struct, frozen=True, kw_only=True):
    """Something that was tried in a fresh worker, and the rate that was left."""

    name: str
    bytes_per_iteration: float | None
    action: str = ""
    outcome: Literal["stopped", "reduced", "no effect", "failed"] = "no effect"
    of_rss: bool = False
    """Whether the rate is of freed memory that stays in RSS, and not of the leak."""


NO_LINE = "no line of your code could be linked to the growth"


class Diagnosis(Struct, frozen=True, kw_only=True):
    sites: list[Site] = []
    retained_by: list[str] = []
    remedies: list[Remedy] = []
    leaks: list[Leak] = []
    explained_share: float | None = None
    """The share of the measured growth that was traced, up to 1."""
    missing: list[str] = []
    """What could not be found out, and why."""
    complete: bool = False
    """Whether every search ran to its end, so that the fingerprints can be compared."""
    seconds: float = 0.0
