"""The leak that is searched for, and whether another result has it too."""

import bisect
from dataclasses import dataclass
from typing import Literal

from memwatch.model import HEAP_SIGNALS, SIGNALS, Leak, Result, SignalName

# Where a rate lies between the good end's (0) and the bad end's (1). Outside these ranges it
# may be the sum of other leaks.
_PLAINLY_GOOD = 0.2
_PLAINLY_BAD = (0.8, 1.25)
# Two runs of one leak differ by a few percent, as containers grow in steps.
_LEAST_DIFFERENCE = 0.1
# A short run gains this many times what the instrument can miss, and shows the rate this closely.
_NOISE_MULTIPLE = 16
_RATE_ERROR = 0.2
_FEWEST_CALLS = 45


def rate_of(result: Result, signal: SignalName) -> float:
    """How fast a result leaks in one signal. Growth that stops, or is tolerated, counts as 0."""
    if result.verdict != "leak":
        return 0.0
    # These count the same bytes, and which of them shows a leak first differs from run to run.
    alike = HEAP_SIGNALS if signal in HEAP_SIGNALS else (signal,)
    if SIGNALS[signal].is_memory and result.signal in alike:
        return result.bytes_per_iteration
    return max((g.per_iteration for g in result.growth if g.signal in alike), default=0.0)


def leaks_faster(result: Result, other: Result) -> bool:
    """Whether the difference is more than two runs of one leak would show."""
    slower, faster = rate_of(other, result.signal), rate_of(result, result.signal)
    overlap = SIGNALS[result.signal].is_memory and other.interval[1] >= result.interval[0]
    return slower < (0.5 if overlap else 1 - _LEAST_DIFFERENCE) * faster


def leaks_in(result: Result | None) -> list[Leak]:
    return result.diagnosis.leaks if result and result.diagnosis else []


@dataclass
class Reference:
    bad: Result
    background: float = 0.0
    """The rate of the leaks that the good end has too."""

    @property
    def signal(self) -> SignalName:
        return self.bad.signal

    @property
    def rate(self) -> float:
        return rate_of(self.bad, self.signal)

    def compare(self, result: Result) -> Literal["good", "bad", "mixed", "unclear"]:
        """`mixed` is a rate that is near neither end's."""
        if result.verdict == "inconclusive":
            return "unclear"
        if result.verdict != "leak" and self.signal in HEAP_SIGNALS:
            return "unclear" if (result.detection_limit or 0) > self.rate else "good"
        position = self._position(rate_of(result, self.signal))
        if position <= _PLAINLY_GOOD:
            return "good"
        return "bad" if _PLAINLY_BAD[0] <= position <= _PLAINLY_BAD[1] else "mixed"

    def is_nearer_the_bad_end(self, result: Result) -> bool:
        return self._position(rate_of(result, self.signal)) >= 0.5

    def is_among(self, explained: Result, at_bad_end: list[Leak], at_good_end: list[Leak]) -> bool:
        """Whether a result has the largest of the bad end's new leaks.

        Fingerprints only take the other leaks out of its rate, so a renamed leak still counts.
        """
        old = {leak.fingerprint for leak in at_good_end}
        sought = max(at_bad_end, key=lambda leak: (leak.fingerprint not in old, leak.share))
        others = old | {leak.fingerprint for leak in at_bad_end}
        others.discard(sought.fingerprint)
        known = [leak for leak in leaks_in(explained) if leak.fingerprint in others]
        rest = rate_of(explained, self.signal) * (1 - sum(leak.share for leak in known))
        if not any(leak.fingerprint in old for leak in known):
            rest -= self.background
        return rest >= min(sought.share * self.rate, self.rate - self.background) / 2

    def calls_needed(self) -> int | None:
        """The shortest run in which the bad end showed its rate. None if that saves little."""
        samples = self.bad.samples
        iterations = [sample.iteration for sample in samples]
        values = [getattr(sample, self.signal) or 0 for sample in samples]
        gap = self.rate - self.background
        limit = self.bad.detection_limit if SIGNALS[self.signal].is_memory else None
        noise = limit * (self.bad.iterations - self.bad.judged_from) if limit else 1
        least = max(_FEWEST_CALLS, _NOISE_MULTIPLE * noise / gap)
        calls = self.bad.iterations
        for end in reversed(range(len(samples))):
            start = bisect.bisect_right(iterations, iterations[end] // 2) - 1
            if iterations[end] < least:
                break
            slope = (values[end] - values[start]) / (iterations[end] - iterations[start])
            if abs(slope - self.rate) > _RATE_ERROR * gap:
                break
            calls = iterations[end]
        return calls if calls < self.bad.iterations / 2 else None

    def _position(self, rate: float) -> float:
        return (rate - self.background) / (self.rate - self.background)
