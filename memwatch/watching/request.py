"""What the user asked of a watch, and what is asked of the agent in the job."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from memwatch.adapter.checkpoint import check_checkpoint
from memwatch.errors import MemwatchError
from memwatch.files import check_writable
from memwatch.model import Result
from memwatch.model.events import Event, Tolerance

DEFAULT_TOLERANCE = "1%"


class Request(Struct, frozen=True, kw_only=True):
    """Its paths are absolute, since the job may change its folder."""

    tolerance: Tolerance
    limit: float | None = None
    explain: bool = True
    record: str | None = None
    trace: str | None = None
    trace_calls: bool = False
    stop_before_limit: bool = False
    checkpoint: str | None = None

    def __post_init__(self) -> None:
        if self.limit == 0:
            raise MemwatchError("the limit is 0; give more, or leave it out")

    @property
    def stops(self) -> bool:
        return self.stop_before_limit or self.checkpoint is not None

    @property
    def traces(self) -> bool:
        return self.trace_calls or self.trace is not None

    def check_paths(self) -> None:
        paths = [path for path in (self.record, self.trace, self.checkpoint) if path]
        if len(set(paths)) < len(paths):
            raise MemwatchError("two outputs have the same path; give each its own")
        for path in paths:
            (check_checkpoint if path == self.checkpoint else check_writable)(Path(path))


class Order(Struct, frozen=True):
    """Find the cause of this leak, in rounds of `stride` iterations."""

    result: Result
    stride: int


Send = Callable[[Event], Order | None]
