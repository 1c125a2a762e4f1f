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


def without_children(sample: Sample) -> Sample:
    """For a list of processes, in which a child's memory must not count in its parent again."""
    return replace(sample, child_memory=None)
