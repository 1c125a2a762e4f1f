"""The verdict on a loop that is still running. It is asked after every sample, so it is strict."""

from typing import NamedTuple

from memwatch.judge import thresholds
from memwatch.judge.loops import allowance, judge_loop, may_be_a_cache
from memwatch.judge.phases import phase_loops
from memwatch.model import SIGNALS, Result, Sample
from memwatch.model.journal import Journal, LoopRecord
from memwatch.model.options import Tolerance


class EarlyVerdicts(NamedTuple):
    suspected: Result
    """With a smaller tolerance, so that the cause is known by the time that the growth counts."""
    certain: Result | None
    """With the whole tolerance, if that is worth a warning."""
    may_be_loading: bool


def judge_early(journal: Journal, loop: LoopRecord, tolerance: Tolerance) -> EarlyVerdicts | None:
    """None unless the loop shows growth that is unlikely to stop by itself."""
    share, age = thresholds.SUSPECTED_TOLERANCE_SHARE, journal.started.age
    smaller = Tolerance(
        share * tolerance.bytes_per_iteration, tolerance.share and share * tolerance.share
    )
    if not (
        _has_risen(loop, smaller, age) and any(loop is phase for phase in phase_loops(journal))
    ):
        return None
    if loop.unit == "second" and _is_warming_up(journal, loop):
        return None
    suspected = judge_loop(journal, loop, smaller)
    if not _is_sure(suspected, loop, smaller, age):
        return None
    result = judge_loop(journal, loop, tolerance)
    # A script that has imported a framework and has not used it yet is reading its data.
    is_preparing = (
        loop.unit == "second"
        and loop.seconds < thresholds.LOADING_SECONDS
        and journal.environment.has_framework
    )
    certain = result if _is_sure(result, loop, smaller, age) else None
    return EarlyVerdicts(suspected, certain, is_preparing or may_be_a_cache(loop, result))


def _is_warming_up(journal: Journal, seconds: LoopRecord) -> bool:
    """Whether a `fit` or `predict` is in its first step, which builds graphs for many seconds."""
    return any(
        loop.unit in ("epoch", "batch")
        and loop.started.process == seconds.started.process
        and not (loop.has_ended or loop.series.last.iteration)
        and seconds.period[1] - loop.period[0] < thresholds.LOADING_SECONDS
        for loop in journal.sampled_loops()
    )


def _least_gain(loop: LoopRecord, tolerance: Tolerance, samples: list[Sample], age: float) -> float:
    gain = allowance(tolerance, samples, age)
    return min(gain, thresholds.SERVER_GAIN) if loop.unit == "request" else gain


def _has_risen(loop: LoopRecord, tolerance: Tolerance, age: float) -> bool:
    """A quick test. Most samples are plainly level, and judging them would cost the job time."""
    samples, instrument = loop.series.samples(), loop.started.instrument
    for signal in instrument.signals if len(samples) > 1 else ():
        values = [getattr(sample, signal) or 0 for sample in samples[1:]]
        is_memory = SIGNALS[signal].is_memory
        enough = (
            _least_gain(loop, tolerance, samples, age) if is_memory else instrument.count_resolution
        )
        if values[-1] - min(values[len(values) // 4 :]) > enough:
            return True
    return False


def _is_sure(result: Result, loop: LoopRecord, tolerance: Tolerance, age: float) -> bool:
    if result.verdict != "leak":
        return result.forecast is not None  # its cap lies beyond the memory limit
    has_ended = result.iterations < loop.series.last.iteration
    gained = result.bytes_per_iteration * result.iterations
    is_large = (
        gained >= _least_gain(loop, tolerance, result.samples, age)
        or not SIGNALS[result.signal].is_memory
    )
    is_long = result.samples[-1].seconds >= thresholds.LEAST_EARLY_SECONDS
    return is_large and is_long and not (result.slowing or has_ended)
