"""When a run without fixed counts has seen enough. Times and counts grow with the budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from memwatch.judge.facts import Facts
from memwatch.judge.signals import find_trends
from memwatch.judge.thresholds import AMPLE_LEVEL_ITERATIONS, FEW_ITERATIONS, KIB
from memwatch.model import SIGNALS, Instrument, Sample, SignalName
from memwatch.model.options import DEFAULT_BUDGET

_LINEAR_ITERATIONS = 40_000
"""Growth is followed this far, so that the usual cache sizes, up to 32,768, fill first."""
_EXPECTED_ITERATIONS = 12
"""A leak near its marked rate was confirmed by a long run before, so a short one is enough."""
_FLAT_ITERATIONS, _FLAT_SECONDS = 1_000, 1.0
"""A level series ends after both, which leaves time for growth from a background thread."""
_USEFUL_LIMIT = 16 * KIB
"""The default budget stretches if a leak may hide more than this, or is itself less."""
_LARGEST_GROWTH = 2 << 30
_MOST_COUNTS: dict[SignalName, int] = {"descriptors": 800, "threads": 500, "children": 200}
"""A run ends here, before it harms the machine or meets the usual limit of 1,024 descriptors."""


@dataclass(frozen=True)
class StoppingRule:
    budget: float
    tolerance: float
    memory_cap: float
    expected_rate: float | None = None
    """The rate that the scenario is marked with."""
    longest: float = 0.0
    """The seconds to which the budget may stretch, if the user gave none."""

    def may_be_met(self, first: Sample, last: Sample, elapsed: float) -> bool:
        """A quick test, which spares the fits while the run is too short to end."""
        return elapsed >= _FLAT_SECONDS * self._scale or self.is_out_of_room(first, last)

    def is_met(self, samples: Sequence[Sample], instrument: Instrument, elapsed: float) -> bool:
        facts = self._facts(samples, instrument)
        if facts.leaking and self.is_out_of_room(samples[1], samples[-1]):
            return True
        if _is_too_short(facts):
            return False
        if facts.leaking:
            return self._stayed_linear(facts, elapsed)
        return not (facts.unsettled or facts.hiding) and self._stayed_flat(facts, elapsed)

    def stretches(self, samples: Sequence[Sample], instrument: Instrument, elapsed: float) -> bool:
        """Whether a run that has used its budget goes on."""
        if elapsed >= self.longest or self.is_out_of_room(samples[1], samples[-1]):
            return False
        return _is_too_short(self._facts(samples, instrument))

    def is_out_of_room(self, first: Sample, last: Sample) -> bool:
        """Whether the growth between two samples is as much as the machine should have to bear."""

        def gain(signal: str) -> int:
            return int((getattr(last, signal) or 0) - (getattr(first, signal) or 0))

        half_of_the_room = (self.memory_cap - first.rss) / 2
        room = min(_LARGEST_GROWTH * max(1, self._scale), half_of_the_room)
        used = max(last.resident - first.resident, gain("device"))
        return used > room or any(gain(s) > most for s, most in _MOST_COUNTS.items())

    @property
    def _scale(self) -> float:
        return self.budget / DEFAULT_BUDGET

    def _facts(self, samples: Sequence[Sample], instrument: Instrument) -> Facts:
        return Facts(
            "", samples, instrument, "iteration", find_trends(samples, instrument), self.tolerance
        )

    def _stayed_linear(self, facts: Facts, elapsed: float) -> bool:
        signal = facts.leaking[0]
        trend = facts.trends[signal]
        # Growth that began late has to last for as long as the run before it.
        is_new = 2 * trend.onset > facts.iterations
        if trend.doubtful or is_new or elapsed < _FLAT_SECONDS * self._scale:
            return False
        marked = self.expected_rate if SIGNALS[signal].is_memory else None
        if marked and abs(trend.rate.value - marked) < marked / 2:
            return facts.iterations >= _EXPECTED_ITERATIONS
        return facts.iterations >= _LINEAR_ITERATIONS * max(1, self._scale)

    def _stayed_flat(self, facts: Facts, elapsed: float) -> bool:
        has_few = facts.iterations < FEW_ITERATIONS
        for signal, trend in facts.trends.items():
            # The detection limit falls as the run goes on, so slow growth may still pass it.
            reachable = 0 if has_few else trend.limit * elapsed / self.budget
            tolerated = self.tolerance if SIGNALS[signal].is_memory else 0
            rises_slowly = trend.rate.low > 0 and trend.rate.value > max(reachable, tolerated)
            if rises_slowly or (trend.doubtful and trend.shape == "flat"):
                return False
        if facts.instrument.is_coarse or facts.iterations < _FLAT_ITERATIONS:
            return elapsed >= self.budget / (2 if has_few else 4)
        # Noise widens the detection limit, and a longer run narrows it again.
        is_noisy = any(trend.noisy for trend in facts.trends.values())
        can_narrow = is_noisy and facts.iterations < _LINEAR_ITERATIONS * self._scale
        return elapsed >= (4 if can_narrow else 1) * _FLAT_SECONDS * self._scale


def _is_too_short(facts: Facts) -> bool:
    """Whether the run so far gives neither a rate nor a limit that is of any use."""
    if not facts.trends or facts.hidden_rate > max(_USEFUL_LIMIT, facts.tolerance):
        return True
    if any(facts.trends[s].has_just_stopped for s in (*facts.leaking, *facts.unsettled)):
        return True
    if facts.leaking:
        # A small leak in a slow step may have far more freed memory building up beside it.
        signal = facts.leaking[0]
        is_small = SIGNALS[signal].is_memory and facts.trends[signal].rate.value < _USEFUL_LIMIT
        return is_small and facts.iterations < FEW_ITERATIONS
    may_rise = facts.unsettled or any(
        trend.rate.low > 0 and trend.rate.value > facts.tolerance for trend in facts.trends.values()
    )
    # Each `fit` keeps a few KiB, which takes this many calls to stand clear of the threads' caches.
    ample = 2 * FEW_ITERATIONS if may_rise else AMPLE_LEVEL_ITERATIONS
    return facts.iterations < ample or bool(facts.rising_at_the_end)
