"""When a run without fixed counts has seen enough: time goes where the doubt is."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from memwatch.judge.signals import Trends, find_trends
from memwatch.judge.verdict import leaking_signals, unsettled_signals
from memwatch.model import SIGNALS, Instrument, Result, Sample, SignalName
from memwatch.monitor.settings import DEFAULT_BUDGET

# At the default budget. All four scale with it, so a longer budget can outlast a larger cache.
_LINEAR_ITERATIONS = 40_000
_SHORTEST_SECONDS = 1.5
_NOISY_SECONDS = 4.0
_LARGEST_GROWTH = 2 << 30

_FLAT_ITERATIONS = 1_000
_FEW_ITERATIONS = 100
_SMALLEST_CACHE_ENTRY = 4  # bytes; slower growth is no cache that takes an entry a call
_EXPECTED_ITERATIONS = 12
# Below the usual limit of 1,024 descriptors, and short of harming the machine.
_MOST: dict[SignalName, int] = {"descriptors": 800, "threads": 500, "children": 200}


@dataclass(frozen=True)
class StoppingRule:
    budget: float
    tolerance: float
    memory_cap: float
    expected_rate: float | None = None
    """A leak at about this rate was confirmed by a long run, so it needs no other."""

    def is_met(self, samples: Sequence[Sample], instrument: Instrument, elapsed: float) -> bool:
        trends = find_trends(samples, instrument)
        if not trends:
            return False
        if leaking := leaking_signals(trends, self.tolerance):
            return self.out_of_room(samples) or self._stayed_linear(
                samples[-1].iteration, leaking[0], trends, elapsed
            )
        if unsettled_signals(trends, self.tolerance):
            return False
        return self._stayed_flat(samples[-1].iteration, trends, instrument, elapsed)

    def out_of_room(self, samples: Sequence[Sample]) -> bool:
        first, last = samples[1], samples[-1]

        def gain(signal: str) -> int:
            return int((getattr(last, signal) or 0) - (getattr(first, signal) or 0))

        room = min(_LARGEST_GROWTH * max(1, self._scale), (self.memory_cap - first.rss) / 2)
        used = max(gain("rss") + gain("child_memory"), gain("device"))
        return used > room or any(gain(signal) > most for signal, most in _MOST.items())

    @property
    def _scale(self) -> float:
        return self.budget / DEFAULT_BUDGET

    def _stayed_linear(
        self, iterations: int, signal: SignalName, trends: Trends, elapsed: float
    ) -> bool:
        trend = trends[signal]
        if trend.doubtful or elapsed < _SHORTEST_SECONDS * self._scale:
            return False
        wanted = _LINEAR_ITERATIONS * max(1, self._scale)
        if SIGNALS[signal].is_memory:
            if self.expected_rate and 0.5 < trend.rate.value / self.expected_rate < 1.5:
                return iterations >= _EXPECTED_ITERATIONS
            if trend.rate.value < _SMALLEST_CACHE_ENTRY:
                wanted /= 3
        return iterations >= wanted

    def _stayed_flat(
        self, iterations: int, trends: Trends, instrument: Instrument, elapsed: float
    ) -> bool:
        for signal, trend in trends.items():
            # A limit falls as a run goes on, so a creep below it may yet come to count.
            # After only a few calls, that forecast is too rough to give up on.
            reachable = trend.limit * elapsed / self.budget if iterations >= _FEW_ITERATIONS else 0
            tolerated = self.tolerance if SIGNALS[signal].is_memory else 0
            creeping = trend.rate.low > 0 and trend.rate.value > max(reachable, tolerated)
            if creeping or (trend.doubtful and trend.shape == "flat"):
                return False
        if instrument.is_coarse or iterations < _FLAT_ITERATIONS:
            return elapsed >= self.budget / (4 if iterations >= _FEW_ITERATIONS else 2)
        noisy = (
            any(trend.noisy for trend in trends.values())
            and iterations < _LINEAR_ITERATIONS * self._scale
        )
        return elapsed >= (_NOISY_SECONDS if noisy else _SHORTEST_SECONDS) * self._scale


def with_stop_note(result: Result, rule: StoppingRule) -> Result:
    """Say so where a run was cut short to spare the machine."""
    if result.verdict != "leak" or not rule.out_of_room(result.samples):
        return result
    note = (
        "it was stopped early to spare the machine; a pool or cache that large would look the same"
    )
    return replace(result, notes=[*result.notes, note])
