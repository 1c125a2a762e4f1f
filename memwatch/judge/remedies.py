"""How long to try a remedy, and whether it worked."""

from typing import Literal

from memwatch.judge import thresholds
from memwatch.judge.signals import find_trends
from memwatch.model import SIGNALS, Remedy, Result, SignalName
from memwatch.model.journal import LoopRecord


def epoch_length(leak: Result) -> int:
    """Long enough for the untreated leak to stand well clear of the noise, if time allows."""
    if leak.verdict == "fragmentation":
        return max(1, leak.iterations // thresholds.REMEDY_EPOCHS)
    first, last = leak.samples[1], leak.samples[-1]
    cost = max(1e-7, (last.seconds - first.seconds) / (last.iteration - first.iteration))
    noise = (leak.detection_limit or 0) / max(leak.bytes_per_iteration, 1e-9)
    shortest, longest = (seconds / cost for seconds in thresholds.REMEDY_SECONDS)
    wanted = min(max(thresholds.REMEDY_CLEARANCE * noise * leak.iterations, shortest), longest)
    return max(1, round(min(wanted, leak.iterations) / thresholds.REMEDY_EPOCHS))


def judge_remedy(name: str, action: str, untreated: Result, treated: LoopRecord) -> Remedy:
    samples = treated.series.samples()
    if untreated.verdict == "fragmentation":
        before = untreated.rss_growth / untreated.iterations
        left = (samples[-1].rss - samples[0].rss) / untreated.iterations
        stopped = left < thresholds.STOPPED_RSS_SHARE * before
    else:
        signal: SignalName = untreated.signal if SIGNALS[untreated.signal].is_memory else "heap"
        trends = find_trends(samples, treated.started.instrument)
        # Without oneDNN, TensorFlow has no pool on the CPU, and its tensors are on the heap.
        trend = trends.get(signal) or trends["heap"]
        before = untreated.bytes_per_iteration
        left = trend.rate.value - sum(cap.bytes_per_iteration for cap in untreated.caps)
        is_undetectable = trend.shape == "flat" and left < trend.limit < before / 2
        stopped = left < thresholds.STOPPED_SHARE * before or is_undetectable
    outcome: Literal["stopped", "reduced", "no effect"] = "no effect"
    if stopped or left < thresholds.REDUCED_SHARE * before:
        outcome = "stopped" if stopped else "reduced"
    return Remedy(name=name, action=action, bytes_per_iteration=max(0.0, left), outcome=outcome)
