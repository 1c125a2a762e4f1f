"""How long to try a remedy, and whether it worked."""

import math
from typing import Literal

from memwatch.judge import thresholds
from memwatch.judge.resident import beyond_live
from memwatch.judge.signals import find_trends
from memwatch.model import SIGNALS, Remedy, Result, Sample, SignalName
from memwatch.model.journal import LoopRecord

_REMEDY_SECONDS = (0.5, 4.0)
"""A remedy gets a few seconds, because several may be tried."""
_CLEARANCE = 10
"""Its run is long enough for the untreated leak to be this many times the detection limit."""
_STOPPED_SHARE, _STOPPED_RSS_SHARE, _REDUCED_SHARE = 0.02, 0.1, 0.8
"""The share of the rate that may be left if a remedy worked, or helped. RSS is noisier."""
_RSS_TRIAL_SHARE = 0.8
"""A remedy for freed memory runs until the untreated step had gained this share of it."""


def epoch_length(leak: Result, *, of_rss: bool) -> int:
    """Long enough for the untreated leak to stand well clear of the noise, if time allows."""
    if of_rss:
        length = _mostly_grown(leak).iteration - leak.samples[1].iteration
        return max(1, math.ceil(length / thresholds.REMEDY_EPOCHS))
    first, last = leak.samples[1], leak.samples[-1]
    cost = max(1e-7, (last.seconds - first.seconds) / (last.iteration - first.iteration))
    noise = (leak.detection_limit or 0) / max(leak.bytes_per_iteration, 1e-9)
    shortest, longest = (seconds / cost for seconds in _REMEDY_SECONDS)
    wanted = min(max(_CLEARANCE * noise * leak.iterations, shortest), longest)
    return max(1, round(min(wanted, leak.iterations) / thresholds.REMEDY_EPOCHS))


def judge_remedy(
    name: str, action: str, untreated: Result, treated: LoopRecord, *, of_rss: bool = False
) -> Remedy:
    """A trial `of_rss` starts after the calls of the untreated run's first epoch."""
    samples = treated.series.samples()
    if of_rss:
        warm, grown = untreated.samples[1], _mostly_grown(untreated)
        length = max(1, grown.iteration - warm.iteration)
        before = beyond_live(warm, grown) / length
        left = beyond_live(samples[0], samples[-1]) / length
        stopped = left < _STOPPED_RSS_SHARE * before
    else:
        signal: SignalName = untreated.signal if SIGNALS[untreated.signal].is_memory else "heap"
        trends = find_trends(samples, treated.started.instrument)
        # Without oneDNN, TensorFlow has no pool on the CPU, and its tensors are on the heap.
        trend = trends.get(signal) or trends["heap"]
        before = untreated.bytes_per_iteration
        left = trend.rate.value - sum(cap.bytes_per_iteration for cap in untreated.caps)
        is_undetectable = trend.shape == "flat" and left < trend.limit < before / 2
        stopped = left < _STOPPED_SHARE * before or is_undetectable
        if not stopped and trend.noisy and trend.limit > max(left, before):
            action = f"{action} (the run was too noisy to show its effect)"
            return Remedy(name=name, action=action, bytes_per_iteration=None, outcome="failed")
    outcome: Literal["stopped", "reduced", "no effect"] = "no effect"
    if stopped or left < _REDUCED_SHARE * before:
        outcome = "stopped" if stopped else "reduced"
    left = round(max(0.0, left), 2)
    return Remedy(
        name=name, action=action, bytes_per_iteration=left, outcome=outcome, of_rss=of_rss
    )


def _mostly_grown(result: Result) -> Sample:
    """The first sample at which RSS had most of the freed memory that it ended with."""
    warm = result.samples[1]
    wanted = _RSS_TRIAL_SHARE * beyond_live(warm, result.samples[-1])
    grown = (sample for sample in result.samples[2:] if beyond_live(warm, sample) >= wanted)
    return next(grown, result.samples[-1])
