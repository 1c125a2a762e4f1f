"""What watching a job or soaking a model showed, beside its verdict."""

from typing import Literal

from msgspec import Struct

from memwatch.model.measurement import Verdict

Strategy = Literal["default", "mirrored", "multi-worker"]


class Job(Struct, frozen=True, kw_only=True):
    loop: str
    """What was counted, and where, in words."""
    planned: int | None = None
    """The loop's whole length, where that is known and it has not ended."""
    first: int = 0
    """The number at which the job's own count began, such as `initial_epoch`."""
    bytes_per_step: float | None = None
    """The rate per batch, if the unit is an epoch."""
    tolerance_share: float | None = None
    """The tolerance, as the share of the process that the whole job may add."""
    exit_code: int | None = None
    route: str | None = None
    """The one route of a server, or kind of task, that was measured to account for the growth."""
    total_peak_bytes: int | None = None
    """The most private memory that the samples of all its processes added up to."""


START_UP = "start-up"
"""The name of the phase before the first loop."""


class Phase(Struct, frozen=True):
    """One part of a job. The `bytes` of all phases add up to what the job gained."""

    name: str
    seconds: float
    bytes: int
    """The change in the resident memory of the process and its children."""
    verdict: Verdict | None = None
    """None for the time before, between and after the loops that were judged."""


class Call(Struct, frozen=True, kw_only=True):
    """All the calls of one function or span under one caller."""

    name: str
    count: int
    seconds: float
    bytes: int
    """The sum of the change in live bytes over these calls."""
    partial: bool = False
    """Whether there were more calls, which were not measured."""
    calls: "list[Call]" = []


class Drift(Struct, frozen=True):
    """The change over a whole soak, as a share of the median."""

    change: float
    interval: tuple[float, float]
    drifts: bool


class Performance(Struct, frozen=True, kw_only=True):
    steps: int
    warm_up_steps: int
    steps_per_second: float
    examples_per_second: float | None
    median_seconds: float
    p99_seconds: float
    throughput_drift: Drift | None
    median_drift: Drift | None
    p99_drift: Drift | None


class Plan(Struct, frozen=True, kw_only=True):
    batch_size: int | None
    """For each replica. It is None if the target is a step, which has its own data."""
    iterations: int | None
    seconds: float
    strategy: Strategy
    replicas: int
    jobs: int
    predicted_peak_bytes: float | None
    reasons: dict[str, str] = {}
