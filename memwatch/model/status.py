"""Where a watched job stands now."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from memwatch.model.measurement import Sample
from memwatch.model.run import Environment, Result


class JobStatus(Struct, frozen=True, kw_only=True):
    state: Literal["running", "ended", "killed"]
    result: Result
    environment: Environment
    quiet_seconds: float
    """How long ago its recording was last written."""
    samples: dict[int, list[Sample]]
    """Those of each process that has not ended, by its pid and in order of time."""


class RunningProcess(Struct, frozen=True, kw_only=True):
    number: int
    """Its number in the journal, which is 0 for the job's first process."""
    role: str
    pid: int | None
    sample: Sample
    """Its latest."""
    growth: Result | None
    """The growth that it was last warned of, while that goes on."""
    leak: Result | None
    """A leak that memwatch stands by."""


def without_children(sample: Sample) -> Sample:
    """For a list of processes, in which a child's memory must not count in its parent again."""
    return replace(sample, child_memory=None)
