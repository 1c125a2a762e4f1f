"""How much of a leak is left with a patch."""

from memwatch.model import SIGNALS, Result, SignalName

MOST_LEFT = 0.05


def rate_of(result: Result, signal: SignalName) -> float:
    """All signals of memory share one rate, so that growth that moves to another is still seen."""
    if SIGNALS[signal].is_memory:
        return max(0.0, result.bytes_per_iteration) if SIGNALS[result.signal].is_memory else 0.0
    return next((each.per_iteration for each in result.growth if each.signal == signal), 0.0)


def rate_left(before: Result, after: Result, signal: SignalName) -> float:
    """In the unit of `before`. Without a verdict, it is the most that the run leaves possible."""
    rate = rate_of(after, signal)
    # A container that fills towards a limit is not part of a leak's rate either.
    if after.verdict == "bounded" and SIGNALS[signal].is_memory:
        rate = max(0.0, rate - sum(cap.bytes_per_iteration for cap in after.caps))
    if after.verdict == "inconclusive" and SIGNALS[signal].is_memory:
        rate = max(rate, after.interval[1]) or rate_of(before, signal)
    if rate and after.unit != before.unit:
        return rate * before.pace / after.pace
    return rate


def leaking_signals(result: Result) -> list[SignalName]:
    counts = [each.signal for each in result.growth if not SIGNALS[each.signal].is_memory]
    return list(dict.fromkeys([result.signal, *counts]))
