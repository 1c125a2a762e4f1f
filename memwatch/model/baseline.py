"""What a baseline keeps of a run, and how a later run differs from it."""

from typing import Literal

from msgspec import Struct

from memwatch.model.measurement import SignalName, Verdict

BASELINE_FORMAT = 2


class Rate(Struct, frozen=True, forbid_unknown_fields=True):
    per_iteration: float
    interval: tuple[float, float]


class BaselineEntry(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """One scenario. Unknown keys are refused, since a mistyped one would switch a check off."""

    verdict: Verdict
    unit: str | None = None
    """What the rates count. It is None in an entry from format 1."""
    rates: dict[SignalName, Rate] = {}
    """For a leak: each signal that grows, in its own unit."""
    fingerprints: list[str] | None = None
    """None if they could not be measured."""
    unexplained_share: float = 0.0
    """Where a job's search was cut short: the share of its leak that has no fingerprint."""
    iterations: int | None = None
    """The length of a job that grows, on which its peak depends."""
    judged_from: int = 0
    """Where that growth began. A job that ends before it cannot show that it has gone."""
    bounded_bytes: float | None = None
    peak_bytes: float | None = None
    heap_limit: float | None = None
    """If only Python's objects showed a leak, this is how fast the heap may have grown unseen."""


class Change(Struct, frozen=True):
    name: str
    kind: Literal["regression", "error", "inconclusive", "fixed", "added", "missing", "unchecked"]
    detail: str


class Comparison(Struct, frozen=True, kw_only=True):
    margin: float
    environment: list[str] = []
    """What differs from the baseline's versions, in words."""
    changes: list[Change] = []
