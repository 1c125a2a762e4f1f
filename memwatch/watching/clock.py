"""A loop's count, and when it is next worth a sample."""

import random
from collections.abc import Callable

from memwatch.model import Cap

_EARLY_SAMPLES = 24
# However dear a sample is, little of a loop goes unseen: its tolerance rests on its length.
_COUNT_GROWTH = 0.25
_AGE_SHARE = 0.07
_LONGEST_GAP = 30.0
# Gaps, in multiples of what a sample costs: a short job gets enough of them, a long one pays 0.5%.
_LEAST_SPARING, _MOST_SPARING = 10, 200
_SPARE_SHARE = 0.005


class Clock:
    def __init__(self, number: int, unit: str, description: str) -> None:
        self.number, self.unit, self.description = number, unit, description
        self.count = self.first = 0
        self.planned: int | None = None
        self.steps: int | None = None
        self.warming = False
        self.is_shared = False
        """Whether several threads drive it."""
        self.is_known = False
        """Whether the analyst has heard of this run of the loop."""
        self.stop: Callable[[], None] | None = None
        """A gentler way to end the loop than by exiting."""
        self.cap: Callable[[], Cap] | None = None
        """What the loop is known to gather, by design."""
        self.model: Callable[[], object] = lambda: None
        """A weak reference to the model that the loop runs, where that is known."""
        self._follows_count = True
        self._next_count = self._taken = 0
        self._next_time = self._began = self._spent = 0.0
        # Uneven gaps, so that no cycle in the job can keep in time with the samples.
        self._jitter = random.Random(number)

    def restart(self, planned: int | None, now: float, *, warming: bool = False) -> None:
        self.count = self._next_count = self._taken = 0
        self.planned, self.warming, self.is_known = planned, warming, False
        # Thousands of short runs, as of `predict` in a server, must not each be sampled closely.
        self._follows_count = self._spent <= _SPARE_SHARE * now

    def is_due(self, now: float) -> bool:
        if now >= self._next_time:
            return True
        is_last = self.is_known and self.count == self.planned
        return is_last or (self._follows_count and self.count >= self._next_count)

    def sampled(self, now: float, cost: float) -> None:
        if not self.is_known:
            self.is_known, self._began = True, now
        self._spent += cost
        self._taken += 1
        jitter = self._jitter.uniform(0.7, 1.3)
        takes_each = self.unit in ("epoch", "second") and self._taken < _EARLY_SAMPLES
        growth = 0 if takes_each else _COUNT_GROWTH
        self._next_count = self.count + max(1, round(self.count * growth * jitter))
        sparing = min(_MOST_SPARING, max(_LEAST_SPARING, 2 * now))
        gap = min(_LONGEST_GAP, max(_AGE_SHARE * (now - self._began), sparing * cost))
        self._next_time = now + max(gap, _LEAST_SPARING * cost) * jitter
