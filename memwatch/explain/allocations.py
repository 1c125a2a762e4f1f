"""Growth at one call stack, whichever tracer saw it."""

import math
from dataclasses import dataclass
from typing import Protocol

from memwatch.explain.user_code import Line

_MOST_ROUND_BYTES = 256 << 20


@dataclass(frozen=True)
class Allocation:
    bytes_per_iteration: float
    blocks_per_iteration: float
    stack: tuple[Line, ...]
    """Python frames, innermost first. Empty on a thread that runs no Python."""
    functions: tuple[str, ...] = ()
    """The names of those frames' functions, where the tracer knows them."""
    native: tuple[str, ...] = ()
    """C and C++ frames below the innermost Python frame, innermost first."""
    small_object: bool = False
    """Whether it lies in pymalloc, where a native tracer does not see it."""
    line: Line | None = None
    """The user's line that it is charged to. `ExplainedLoop.located` fills this and the rest."""
    installed_line: Line | None = None
    """A nearer line in a distribution on PYTHONPATH, which baselines know it by."""
    known: str | None = None
    """The catalogue's entry that matches its stack."""
    in_framework: bool = False

    @classmethod
    def at(cls, line: Line | None, rate: float) -> "Allocation":
        """Growth that no tracer saw."""
        return cls(rate, 0, (line,) if line else (), line=line)


class Advance(Protocol):
    def __call__(self, iterations: int, seconds: float) -> int:
        """Calls the step that many times, or until the time is up. Returns how many ran."""


class RoundsEnded(Exception):
    """A job's loop cannot be traced any further. The message says why."""


class TracerUnavailable(Exception):
    """One stage of an explanation cannot run. The message says why."""


class ExplanationAbandoned(Exception):
    """There is nothing to explain after all, because the growth has a cap."""


def most_iterations(bytes_per_iteration: float) -> int:
    """The longest round that will not use much memory."""
    return max(2, min(20_000, int(_MOST_ROUND_BYTES / max(1.0, bytes_per_iteration))))


def with_overhead(size: float) -> int:
    """What a request takes from the heap: 16 bytes asked of malloc take 32."""
    return max(32, 16 * math.ceil((size + 8) / 16))
