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


class CurveReading(Struct, frozen=True, kw_only=True):
    """How one series of a file was read."""

    time: str
    """The column or field that was the clock, and how it was read."""
    column: str
    unit: str
    series: str = ""
    """The pod, card, rank or the like, where the file names one."""
    rows: int
    seconds: float | None
    """From the first row to the last. None where the file has no clock."""
    on_gpu: bool = False
    left_out: list[str] = []
    """The file's other columns that hold figures."""
    remarks: list[str] = []
    """What was assumed where the file does not say."""


class Fall(Struct, frozen=True, kw_only=True):
    """A sudden fall in a curve, or the start of a new process."""

    before: float
    after: float
    has_gap: bool
    """Whether samples are missing there."""
    is_new_process: bool
    """Whether the pod or pid changes there, or the count of epochs starts again."""


class LogFindings(Struct, frozen=True, kw_only=True):
    format: str
    lines: int
    allocations: int | None = None
    """None for a memory curve, which lists no allocations."""
    groups: list[AllocationGroup] = []
    oddities: list[Oddity] = []
    curve: CurveReading | None = None
    falls: int = 0
    """How often the curve fell suddenly, where it grew in between or was restarted."""
    restarts: int = 0
    """How many of those falls look like restarts."""


class Forecast(Struct, frozen=True):
    limit: float
    source: str
    seconds: float
    """From the last sample until the limit is reached, at the measured rate."""
    iteration: int | None = None
    """The iteration that a job's loop will have reached by then."""
