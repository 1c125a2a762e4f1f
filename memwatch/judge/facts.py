"""What is true of a series of samples. Each fact is the list of the signals that it is true of."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from memwatch.judge.peaks import Freed
from memwatch.judge.thresholds import (
    LARGE_GAIN,
    LEAST_CAP_SHARE,
    ORDINARY_GAIN,
    WARM_UP_ITERATIONS,
)
from memwatch.model import (
    FEWEST_EPOCHS,
    GARBAGE,
    HEAP_SIGNALS,
    SIGNALS,
    Cap,
    Instrument,
    Sample,
    SignalName,
)

if TYPE_CHECKING:
    from memwatch.judge.trend import Trend

Signals = list[SignalName]

_WEIGHED_CAP_SLACK, _ESTIMATED_CAP_SLACK = 0.05, 0.25
"""How much growth may be left when containers with a cap are taken to account for all of it.

An estimate from object sizes misses native memory, so it gets more room.
"""


@dataclass(frozen=True)
class Facts:
    name: str
    samples: Sequence[Sample]
    instrument: Instrument
    unit: str
    trends: "dict[SignalName, Trend]"
    tolerance: float = 0.0
    is_share: bool = False
    """Whether the tolerance comes from a share of the process, and was not given as a rate."""
    known_caps: Sequence[Cap] = ()
    is_first_epoch: bool = False
    """Whether a dataset's cache may still be filling, and no other holder was found."""
    is_followed_by_work: bool = False
    freed: Freed | None = None

    @classmethod
    def of(cls, name: str, samples: Sequence[Sample], instrument: Instrument, unit: str) -> "Facts":
        """The first sample is from before the first epoch."""
        if len(samples) <= FEWEST_EPOCHS:
            return cls(name, samples, instrument, unit, {})
        # NumPy takes a tenth of a second to import, which a short job need not wait for.
        from memwatch.judge.signals import find_trends

        return cls(name, samples, instrument, unit, find_trends(samples, instrument))

    @property
    def iterations(self) -> int:
        return self.samples[-1].iteration if self.samples else 0

    @property
    def main(self) -> Signals:
        return list(self.trends)[:1]

    @cached_property
    def leaking(self) -> Signals:
        """They grow steadily beyond the tolerance. The one to name comes first."""
        over = self._beyond_tolerance("growing")
        if "threads" in over and "mapped" in over:
            over.remove("mapped")  # these are the threads' stacks
        # Counts come first: they cause the memory that comes with them, and they run out sooner.
        # A log's count of allocations only repeats what their bytes show.
        return sorted(
            over, key=lambda s: (s == "allocations", SIGNALS[s].is_memory, -self._weight(s))
        )

    @property
    def unsettled(self) -> Signals:
        return self._beyond_tolerance("unsettled")

    @property
    def loaded(self) -> Signals:
        rising = self.leaking or (self.unsettled if self.unit == "second" else [])
        return rising if self.is_followed_by_work and not self.capped else []

    @property
    def peaking(self) -> Signals:
        """They rise, but only until the end of each epoch or of a library call."""
        rising = [*self.leaking, *self.unsettled]
        return rising if self.freed and all(SIGNALS[s].is_memory for s in rising) else []

    @property
    def maybe_cached(self) -> Signals:
        return self.leaking if self.is_first_epoch else []

    @cached_property
    def memory(self) -> SignalName:
        """The signal whose rate stands for a leak, even if a count of something else decides."""
        rising = (*self.leaking, *self.unsettled)
        return next((s for s in rising if SIGNALS[s].is_memory), self.main[0])

    @cached_property
    def caps(self) -> list[Cap]:
        """Those that take a notable part of the growth."""
        if not (self.leaking or self.unsettled):
            return []
        trend = self.trends[self.memory]
        # Once the collector has freed that much, the samples themselves show how much is garbage.
        # A rate that they do not bear out, because the collection left nothing, still includes it.
        # While a tracer runs, what is left may be its tables.
        is_kept = trend.gained > self.fitted_gain(self.memory) / 4 and not trend.fit.is_traced[-1]
        collected = trend.fit.largest_flush if self.leaking and is_kept else 0
        return [
            cap
            for cap in self.known_caps
            if cap.bytes_per_iteration > LEAST_CAP_SHARE * trend.rate.value > 0
            and not (cap.kind == GARBAGE and 2 * collected > cap.items * cap.bytes_per_item)
        ]

    @property
    def filling(self) -> float:
        """The part of the rate that goes to the caps. None explains more than it can hold."""
        length = max(1, self.iterations - self.trends[self.memory].rising_since)
        return sum(min(cap.bytes_per_iteration, cap.bytes / length) for cap in self.caps)

    @property
    def cap_slack(self) -> float:
        is_weighed = all(cap.weighed for cap in self.caps)
        share = _WEIGHED_CAP_SLACK if is_weighed else _ESTIMATED_CAP_SLACK
        return share * self.trends[self.memory].rate.value

    @property
    def capped(self) -> Signals:
        """All their growth goes to caps. One that has just filled looks like an uneven rise."""
        rising = self.leaking or self.unsettled
        if not (self.caps and set(rising) <= set(HEAP_SIGNALS)):
            return []
        rate = self.trends[self.memory].rate
        left = max(rate.low, rate.value - self.cap_slack) - self.filling
        return rising if left <= max(self.cap_slack, self.tolerance) else []

    @property
    def hidden_rate(self) -> float:
        """Where only Python's small objects show a leak: what the heap's noise may hide."""
        small, heap = self.trends.get("python_heap"), self.trends.get("heap")
        if not (small and heap) or small.shape != "growing" or heap.shape == "growing":
            return 0.0
        most = max(heap.limit, heap.rate.value)
        return most if most > 2 * small.rate.value else 0.0

    @property
    def hiding(self) -> Signals:
        """Every `fit` keeps a few small objects, so a job passes down to the heap's own limit."""
        return ["python_heap"] if self.hidden_rate > self.tolerance and not self.is_share else []

    @property
    def rising_at_the_end(self) -> Signals:
        """Only a step can be called more often, to see what its last samples meant."""
        least = max(ORDINARY_GAIN, self.tolerance * self.iterations)
        late = [signal for signal in self._memory if self.trends[signal].last_rise > least]
        return late if self.unit == "iteration" else []

    @property
    def too_few_calls(self) -> Signals:
        is_short = self.unit == "iteration" and self.iterations < WARM_UP_ITERATIONS
        return self.main if is_short and self.trends[self.main[0]].limit > self.tolerance else []

    @property
    def rss_gain(self) -> int:
        """Without the pages of mapped files, which the system can drop and read again."""
        first, last = self.samples[1], self.samples[-1]
        return last.rss - first.rss - max(0, (last.file_pages or 0) - (first.file_pages or 0))

    @property
    def rss_beyond_the_heap(self) -> bool:
        if self.main != ["heap"]:
            return False
        live = max(self.trends["heap"].gained, self.samples[-1].heap - self.samples[1].heap)
        return self.rss_gain - live > LARGE_GAIN

    @property
    def fragmented(self) -> Signals:
        """The allocator took far more than was ever live, and RSS shows it."""
        first, last = self.samples[1], self.samples[-1]
        most_live = max(sample.heap for sample in self.samples[1:]) - first.heap
        surplus = (last.reserved or 0) - (first.reserved or 0) - most_live
        return self.main if self.rss_beyond_the_heap and surplus > LARGE_GAIN else []

    @property
    def tolerated(self) -> Signals:
        moving = [signal for signal in self._memory if self.trends[signal].shape != "flat"]
        return sorted(moving, key=self._weight, reverse=True)

    @property
    def stopped(self) -> Signals:
        """They gained memory after the warm-up, and kept it. The largest gain comes first."""
        least = self._notable_gain if self.tolerated else ORDINARY_GAIN
        gained = [signal for signal in self._memory if self.stopped_gain(signal) > least]
        return sorted(gained, key=self.stopped_gain, reverse=True)

    def fitted_gain(self, signal: SignalName) -> float:
        """What the signal's rate adds up to, from where it was fitted to the end."""
        trend = self.trends[signal]
        return trend.rate.value * (self.iterations - trend.start)

    def stopped_gain(self, signal: SignalName) -> float:
        """What the signal gained apart from the growth that still goes on."""
        trend = self.trends[signal]
        gained = trend.gained + (trend.last_rise if trend.last_rise > LARGE_GAIN else 0)
        if trend.shape != "flat":
            gained -= trend.rate.value * (self.iterations - trend.onset)
        # A mapping can be far larger than the part of it that is touched.
        return max(0, min(gained, self.rss_gain) if signal == "mapped" else gained)

    def bounded_size(self, signal: SignalName) -> float | None:
        if not SIGNALS[signal].is_memory:
            return None
        if self.freed and self.peaking:
            return self.freed.bytes
        if self.loaded:
            return self.trends[signal].gained
        if not self.capped:
            return self.stopped_gain(signal)
        in_caps = sum(cap.bytes for cap in self.caps)
        beside = self.trends[signal].gained - min(in_caps, self.filling * self.iterations)
        return in_caps + (beside if beside > self._notable_gain + in_caps / 4 else 0)

    @property
    def _notable_gain(self) -> float:
        return max(LARGE_GAIN, self.tolerance * self.iterations)

    @property
    def _memory(self) -> Signals:
        return [signal for signal in self.trends if SIGNALS[signal].is_memory]

    def _beyond_tolerance(self, shape: str) -> Signals:
        in_garbage = {signal for cap in self.known_caps for signal in cap.also_holds}
        return [
            signal
            for signal, trend in self.trends.items()
            if trend.shape == shape
            and signal not in in_garbage
            and not (SIGNALS[signal].is_memory and trend.rate.value <= self.tolerance > 0)
        ]

    def _weight(self, signal: SignalName) -> float:
        """The heap includes Python's objects, so it comes before them.

        It shows a pool only in regions that double, so the pool's own count comes before it.
        """
        pool, trend = self.trends.get("device"), self.trends[signal]
        if signal == "heap" and pool and pool.shape == "growing":
            return trend.rate.value / (16 if trend.in_steps else 2)
        return trend.rate.value * (1e-6 if signal == "python_heap" else 1)
