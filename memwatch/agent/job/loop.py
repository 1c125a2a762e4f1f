"""A job's loop as the agent sees it: its count, and whether a sample is due."""

import math
from collections.abc import Callable

from memwatch.agent.schedule import Schedule
from memwatch.model import Cap, Sample

_SAMPLING_SHARE = 0.005
"""The share of a job's time that its samples should take."""
_REQUEST_SAMPLING_SHARE = 0.002
"""It is smaller in a server, where each worker samples, and the next request waits meanwhile."""
_EXTRA_SAMPLING_SHARE, _EXTRA_SAMPLING_SECONDS = 0.02, 0.15
"""A loop that starts to grow is sampled closely, unless its samples have already taken both."""
_GAP_DIVISOR = 6
_SAMPLES_OF_EVERY_ITERATION = 24
"""Epochs, seconds and slow calls are few, so each of the first ones is sampled."""
_RUNS_SAMPLED_CLOSELY = 2
_NEW_GROWTH_SHARE, _NEW_GROWTH_FACTOR = 0.001, 4
"""Growth has begun if a gap adds this share of the process, at this many times the usual rate."""


class JobLoop:
    def __init__(self, number: int, unit: str, description: str) -> None:
        self.number, self.unit, self.description = number, unit, description
        self.count = self.first = self.collections_at_start = 0
        self.planned: int | None = None
        self.steps: int | None = None
        self.warming = False
        self.trains = False
        self.within: int | None = None
        """These two are as in `LoopStarted`."""
        self.library_call: Callable[[], object] | None = None
        """A weak reference to the library call in which it runs, which dies when that returns."""
        self.library_line: tuple[str, int] | None = None
        self.counted_at = math.inf
        self.longest_gap = 0.0
        """The most seconds between two iterations, as between two runs of an evaluation."""
        self.is_shared = False
        """Whether several threads run it."""
        self.replaces_seconds = unit != "second"
        """Whether seconds are no longer counted while it runs."""
        self.is_reported = False
        """Whether the start of this run of the loop has been reported."""
        self.latest: Sample | None = None
        self.stop: Callable[[], None] | None = None
        """Ends the loop without exiting the program, where that is possible."""
        self.cap: Callable[[], Cap] | None = None
        """What the loop is known to gather by design."""
        self.model: Callable[[], object] = lambda: None
        """A weak reference to the model that the loop runs, if that is known."""
        self._schedule = Schedule(_REQUEST_SAMPLING_SHARE if unit == "request" else _SAMPLING_SHARE)
        self._follows_count = True
        self._runs = self._next_count = self._samples = 0
        self._next_time = self._spent = self._usual_rate = 0.0
        self._origin = (0, 0.0)
        """The count and the time from which the gaps grow."""

    def restart(self, planned: int | None, now: float, *, warming: bool = False) -> None:
        self.count = self._next_count = 0
        self.planned, self.warming, self.is_reported = planned, warming, False
        self._runs += 1
        # Thousands of short runs, as of `predict` in a server, must not each be sampled closely.
        self._follows_count = self._runs <= _RUNS_SAMPLED_CLOSELY or (
            self._spent <= _SAMPLING_SHARE * now
        )

    def is_due(self, now: float) -> bool:
        if now >= self._next_time:
            return True
        is_last = self.is_reported and self.count == self.planned
        return is_last or (self._follows_count and self.count >= self._next_count)

    def sample_soon(self, now: float) -> None:
        if self._can_afford_more(now):
            self._next_time = 0.0

    def sampled(self, sample: Sample, now: float, cost: float) -> None:
        if not self.is_reported:
            self.is_reported, self._origin = True, (0, now)
            self._samples, self._usual_rate = 0, 0.0
        elif self.latest and self._has_begun_to_grow(self.latest, sample, now):
            # Growth that starts late needs samples of its own, so the gaps become small again.
            last_gap = self.count - self.latest.iteration
            self._origin = (self.count - last_gap // _GAP_DIVISOR, now)
        self.latest = sample
        self._spent += cost
        self._samples += 1
        count, seconds = self.count - self._origin[0], now - self._origin[1]
        iterations, gap = self._schedule.next_gap(count, seconds, cost)
        is_slow = self.unit in ("epoch", "second") or cost * count < _EXTRA_SAMPLING_SHARE * seconds
        if is_slow and self._samples < _SAMPLES_OF_EVERY_ITERATION:
            iterations = 1
        self._next_count, self._next_time = self.count + iterations, now + gap

    def _has_begun_to_grow(self, before: Sample, after: Sample, now: float) -> bool:
        if after.is_traced or after.tracing != before.tracing:
            return False  # the gain may be the tracer's
        gain = after.live - before.live
        rate, usual = gain / max(1, after.iteration - before.iteration), self._usual_rate
        self._usual_rate = max(rate, (usual + abs(rate)) / 2)
        is_new = gain > _NEW_GROWTH_SHARE * before.resident and rate > _NEW_GROWTH_FACTOR * usual
        return is_new and self._can_afford_more(now)

    def _can_afford_more(self, now: float) -> bool:
        return self._spent <= _EXTRA_SAMPLING_SHARE * now + _EXTRA_SAMPLING_SECONDS
