"""What the reader of every curve format returns."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from memwatch.errors import MemwatchError
from memwatch.model import Oddity
from memwatch.sources.logs.envelope import Envelope

MOST_SERIES = 500
RESOLUTION, RESOLUTION_SHARE = 4 << 20, 0.01
"""A curve shows RSS, which moves by this much without any new allocation."""

Meaning = Literal["memory", "share", "limit", "cache", "other", "unknown"]
"""A share is memory in use as a percentage or a fraction. The cache is the kernel's page cache."""


class Unit(NamedTuple):
    name: str
    bytes: float
    is_in_cells: bool = False
    """Whether each figure came with its own unit, which no flag overrides."""


@dataclass(frozen=True)
class Choices:
    """What the user said about a file, with the flags of the same names."""

    column: str | None = None
    unit: float | None = None
    time_column: str | None = None
    by: tuple[str, ...] = ()
    limit: float | None = None
    is_percentage: bool = False
    """Whether the unit is `%`."""

    @property
    def labels(self) -> tuple[str, ...]:
        """`--by none` names no column, and only stops the search for one."""
        return tuple(title for title in self.by if title.lower() != "none")


@dataclass
class Curve:
    column: str
    labels: dict[str, str] = field(default_factory=dict)
    """The value of each column that tells series apart, by that column's title."""
    unit: Unit | None = None
    """Of the envelope's values. None where the file gives bare figures."""
    envelope: Envelope = field(default_factory=Envelope)
    on_gpu: bool = False
    limit: float | None = None
    """In bytes, where the file states it."""
    may_be_other_bytes: bool = False
    """Whether only its unit suggests that it is memory."""
    restarts: list[float] = field(default_factory=list)
    """Where its count of epochs or its elapsed time started again."""
    meaning: Meaning = "memory"
    metric: str = ""
    """What was measured. It is the column's title, unless a label names it."""
    place: dict[str, str] = field(default_factory=dict)
    """All its labels, where `labels` has only those that differ between the series."""

    def __post_init__(self) -> None:
        self.metric = self.metric or self.column


@dataclass
class CurveFile:
    format: str
    curves: list[Curve]
    time: str
    """The clock, in words."""
    counts: str | None = None
    """What the positions count, such as epochs. None where they are seconds."""
    may_merge_series: bool = False
    """Whether the format lets rows of several series follow one another without a label."""
    left_out: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    oddities: list[Oddity] = field(default_factory=list)


def check_series_count(count: int, name: str) -> None:
    if count > MOST_SERIES:
        raise MemwatchError(
            f"{name} has over {MOST_SERIES} series, which is the limit; export fewer, "
            "or choose among them with --column or --by"
        )
