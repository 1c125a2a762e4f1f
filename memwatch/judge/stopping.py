"""When a run without fixed counts has seen enough. Unclear series get the most time."""

from collections.abc import Sequence
from dataclasses import dataclass

from memwatch.judge import thresholds
from memwatch.judge.signals import (
    Trends,
    find_trends,
    hidden_rate,
    late_signals,
    leaking_signals,
    unsettled_signals,
)
from memwatch.judge.trend import Trend
from memwatch.model import SIGNALS, Instrument, Sample, SignalName
from memwatch.model.options import DEFAULT_BUDGET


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
        return elapsed >= thresholds.FLAT_SECONDS * self._scale or self.is_out_of_room(first, last)

    def is_met(self, samples: Sequence[Sample], instrument: Instrument, elapsed: float) -> bool:
        trends = find_trends(samples, instrument)
        if not trends:
            return False
        iterations = samples[-1].iteration
        leaking = leaking_signals(trends, self.tolerance)
        if leaking and self.is_out_of_room(samples[1], samples[-1]):
            return True
        if self._is_too_short(iterations, trends):
            return False
        if leaking:
            return self._stayed_linear(iterations, leaking[0], trends[leaking[0]], elapsed)
        if unsettled_signals(trends, self.tolerance) or hidden_rate(trends) > self.tolerance:
            return False
        return self._stayed_flat(iterations, trends, instrument, elapsed)

    def stretches(self, samples: Sequence[Sample], instrument: Instrument, elapsed: float) -> bool:
        """Whether a run that has used its budget goes on."""
        if elapsed >= self.longest or self.is_out_of_room(samples[1], samples[-1]):
            return False
        trends = find_trends(samples, instrument)
        return not trends or self._is_too_short(samples[-1].iteration, trends)

    def is_out_of_room(self, first: Sample, last: Sample) -> bool:
        """Whether the growth between two samples is as much as the machine should have to bear."""

        def gain(signal: str) -> int:
            return int((getattr(last, signal) or 0) - (getattr(first, signal) or 0))

        half_of_the_room = (self.memory_cap - first.rss) / 2
        room = min(thresholds.LARGEST_GROWTH * max(1, self._scale), half_of_the_room)
        used = max(last.resident - first.resident, gain("device"))
        return used > room or any(gain(s) > most for s, most in thresholds.MOST_COUNTS.items())

    @property
    def _scale(self) -> float:
        return self.budget / DEFAULT_BUDGET

    def _is_too_short(self, iterations: int, trends: Trends) -> bool:
        """Whether the run so far gives neither a rate nor a limit that is of any use."""
        if hidden_rate(trends) > max(thresholds.USEFUL_LIMIT, self.tolerance):
            return True
        if leaking := leaking_signals(trends, self.tolerance):
            # A small leak in a slow step may have far more freed memory building up beside it.
            is_small = trends[leaking[0]].rate.value < thresholds.USEFUL_LIMIT
            is_memory = SIGNALS[leaking[0]].is_memory
            return is_memory and is_small and iterations < thresholds.FEW_ITERATIONS
        may_rise = unsettled_signals(trends, self.tolerance) or any(
            trend.rate.low > 0 and trend.rate.value > self.tolerance for trend in trends.values()
        )
        ample = (
            thresholds.AMPLE_RISING_ITERATIONS if may_rise else thresholds.AMPLE_LEVEL_ITERATIONS
        )
        return iterations < ample or bool(late_signals(trends))

    def _stayed_linear(
        self, iterations: int, signal: SignalName, trend: Trend, elapsed: float
    ) -> bool:
        if trend.doubtful or elapsed < thresholds.FLAT_SECONDS * self._scale:
            return False
        if self.expected_rate and SIGNALS[signal].is_memory:
            low, high = thresholds.EXPECTED_RATE_RANGE
            if low < trend.rate.value / self.expected_rate < high:
                return iterations >= thresholds.EXPECTED_ITERATIONS
        return iterations >= thresholds.LINEAR_ITERATIONS * max(1, self._scale)

    def _stayed_flat(
        self, iterations: int, trends: Trends, instrument: Instrument, elapsed: float
    ) -> bool:
        has_few = iterations < thresholds.FEW_ITERATIONS
        for signal, trend in trends.items():
            # The detection limit falls as the run goes on, so slow growth may still pass it.
            reachable = 0 if has_few else trend.limit * elapsed / self.budget
            tolerated = self.tolerance if SIGNALS[signal].is_memory else 0
            rises_slowly = trend.rate.low > 0 and trend.rate.value > max(reachable, tolerated)
            if rises_slowly or (trend.doubtful and trend.shape == "flat"):
                return False
        if instrument.is_coarse or iterations < thresholds.FLAT_ITERATIONS:
            share = thresholds.SLOWEST_BUDGET_SHARE if has_few else thresholds.SLOW_BUDGET_SHARE
            return elapsed >= share * self.budget
        is_noisy = (
            any(trend.noisy for trend in trends.values())
            and iterations < thresholds.LINEAR_ITERATIONS * self._scale
        )
        wanted = thresholds.NOISY_SECONDS if is_noisy else thresholds.FLAT_SECONDS
        return elapsed >= wanted * self._scale
