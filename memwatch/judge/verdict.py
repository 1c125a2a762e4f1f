"""The table from facts to a verdict, and the figures that go with it."""

from collections.abc import Callable, Sequence
from dataclasses import replace as updated
from typing import NamedTuple

from msgspec.structs import replace

from memwatch.judge import summaries as say
from memwatch.judge.facts import Facts, Signals
from memwatch.model import SIGNALS, Cap, Growth, Instrument, Result, Sample, SignalName, Verdict
from memwatch.model.measurement import FittedPoint


class _Row(NamedTuple):
    fact: Callable[[Facts], Signals]
    verdict: Verdict
    words: Callable[[Facts, Result], list[str]]
    """The summary, and then any notes."""


# The first row whose fact is true of a signal gives the verdict.
_TABLE = (
    _Row(lambda facts: facts.peaking, "bounded", say.peaking),
    _Row(lambda facts: facts.capped, "bounded", say.capped),
    _Row(lambda facts: facts.loaded, "bounded", say.loaded),
    _Row(lambda facts: facts.maybe_cached, "inconclusive", say.maybe_cached),
    _Row(lambda facts: facts.leaking, "leak", say.leaking),
    _Row(lambda facts: facts.unsettled, "inconclusive", say.unsettled),
    _Row(lambda facts: facts.hiding, "inconclusive", say.hiding),
    _Row(lambda facts: facts.rising_at_the_end, "inconclusive", say.rising_at_the_end),
    _Row(lambda facts: facts.too_few_calls, "inconclusive", say.too_few_calls),
    _Row(lambda facts: facts.fragmented, "fragmentation", say.fragmented),
    _Row(lambda facts: facts.stopped, "bounded", say.stopped),
    _Row(lambda facts: facts.tolerated or facts.main, "clean", say.level),
)


def judge(
    name: str,
    samples: Sequence[Sample],
    instrument: Instrument,
    *,
    tolerance: float = 0.0,
    caps: Sequence[Cap] = (),
    unit: str = "iteration",
    is_share: bool = False,
) -> Result:
    facts = Facts.of(name, samples, instrument, unit)
    return decide(updated(facts, tolerance=tolerance, known_caps=caps, is_share=is_share))


def decide(facts: Facts) -> Result:
    result = Result(
        name=facts.name,
        verdict="inconclusive",
        tolerance=facts.tolerance,
        unit=facts.unit,
        iterations=facts.iterations,
        peak_bytes=facts.samples[-1].peak if facts.samples else None,
        samples=list(facts.samples),
    )
    if facts.trends:
        row = next(row for row in _TABLE if row.fact(facts))
        result = _with_figures(replace(result, verdict=row.verdict), facts, row.fact(facts)[0])
    summary, *notes = (row.words if facts.trends else say.too_few_samples)(facts, result)
    return replace(result, summary=summary, notes=[*say.blind_spots(facts, result), *notes])


def _with_figures(result: Result, facts: Facts, signal: SignalName) -> Result:
    trend, is_rising = facts.trends[signal], signal in (*facts.leaking, *facts.unsettled)
    # The rate is that of the memory which still grows, whichever signal has decided.
    rated = facts.memory if is_rising else (facts.tolerated or facts.main)[0]
    rate, fit = facts.trends[rated], trend.fit
    points = zip(fit.x, fit.trend + fit.shifts, fit.repeating, strict=True)
    result = replace(
        result,
        signal=signal,
        judged_from=trend.start,
        fit=[FittedPoint(*map(round, point)) for point in points],
        caps=[] if facts.peaking else facts.caps,
        bounded_bytes=facts.bounded_size(signal) if result.verdict == "bounded" else None,
    )
    if not (facts.loaded or facts.peaking):
        growth = [
            Growth(name, SIGNALS[name].unit, each.rate.value, each.interval)
            for name, each in facts.trends.items()
            if each.shape == "growing"
        ]
        result = replace(result, growth=growth)
    if signal in facts.leaking and not (facts.capped or facts.loaded or facts.peaking):
        linear_over = facts.iterations - trend.start
        result = replace(result, onset=trend.onset, linear_over=linear_over, slowing=trend.doubtful)
    if facts.peaking or not SIGNALS[rated].is_memory:
        return result
    in_caps = 0 if facts.capped else min(facts.filling, rate.rate.value)
    value, (low, high) = rate.rate.value - in_caps, rate.interval
    limit = max(rate.limit, facts.cap_slack if facts.capped else 0)
    if rated == "python_heap" and "heap" in facts.trends:
        limit = facts.hidden_rate or facts.trends["heap"].limit
    pace = result.seconds_per_iteration(since=rate.start)
    return replace(
        result,
        bytes_per_iteration=value,
        interval=(max(0.0, low - in_caps), high - in_caps) if in_caps else (low, high),
        lower_bound=bool(signal == "python_heap" and result.exit_code and facts.hidden_rate),
        bytes_per_hour=3600 * value / pace if pace else None,
        detection_limit=limit,
    )
