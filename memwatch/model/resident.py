"""What a process's resident memory was made of: its growth, and its peak."""

from typing import Literal

from msgspec import Struct

RssKind = Literal["first_epoch", "live", "freed", "mapped", "files", "children", "unexplained"]


class RssPart(Struct, frozen=True):
    """One part of the growth in RSS. All but `children` add up to the whole of it."""

    kind: RssKind
    bytes: int
    file: str | None = None
    """For `files`: the one with the most resident pages."""


class PeakSite(Struct, frozen=True, kw_only=True):
    """A line of the user's code, and how much of what it allocated was live at the peak."""

    file: str
    line: int
    bytes: int
    source: str = ""


class Peak(Struct, frozen=True, kw_only=True):
    bytes: float
    """The most private memory that the process had at any moment."""
    sites: list[PeakSite] = []
    """Largest first. They are traced only under `--peak`."""
    traced_bytes: int | None = None
    """All the allocations that were live when `sites` was read, on any line or on none."""
