"""What a log or a recorded curve showed, beside its verdict."""

from typing import Literal

from msgspec import Struct

GIVEN = "as given"
"""The source of a limit that the user named."""

OddityKind = Literal["double release", "unmatched release", "reused while live", "unreadable"]


class AllocationGroup(Struct, frozen=True, kw_only=True):
    """Allocations of one kind that were still live after the log's last allocation."""

    what: str
    count: int
    bytes: int | None
    """None where the log gives no sizes."""
    released_at_end: int
    """How many of them the log's closing run of releases frees, as when a process exits."""
    first_line: int
    by_tenth: list[int]
    """How many were made in each tenth of the log's allocations."""


class Oddity(Struct, frozen=True):
    kind: OddityKind
    count: int
    first_line: int


class LogFindings(Struct, frozen=True, kw_only=True):
    format: str
    lines: int
    allocations: int | None = None
    """None for a memory curve, which lists no allocations."""
    groups: list[AllocationGroup] = []
    oddities: list[Oddity] = []


class Forecast(Struct, frozen=True):
    limit: float
    source: str
    seconds: float
    """From the last sample until the limit is reached, at the measured rate."""
    iteration: int | None = None
    """The iteration that a job's loop will have reached by then."""
