"""The verdict on a loop that is still running. It is asked again and again, so it is strict."""

from typing import NamedTuple

from memwatch.cells import format_place
from memwatch.judge.explanations import latest_explanation
from memwatch.judge.loops import LoopJudge, allowance, part_of
from memwatch.judge.nesting import finest_loop, phase_loops, shared_seconds, training_epochs
from memwatch.judge.peaks import is_in_a_call
from memwatch.judge.thresholds import LEAST_ALLOWANCE
from memwatch.model import SIGNALS, Diagnosis, Result, Sample
from memwatch.model.journal import Journal, LoopRecord
from memwatch.model.options import Tolerance

_LOADING_SECONDS = 600.0
"""A job that has not used its framework yet may be loading data for this long without a warning."""
_FIRST_CYCLE_SECONDS = 20.0
"""Growth that has lasted for less than this may be the first rise of a buffer that is flushed."""


class EarlyVerdicts(NamedTuple):
    suspected: Result
    """With half the tolerance, so that the cause is known by the time that the growth counts."""
    certain: Result | None
    """With the whole tolerance, if that is worth a warning."""
    may_be_loading: bool
    doubt: str
    """Why the growth may still be given back. It is empty for a leak that memwatch stands by."""
    is_traced: bool = True
    """Whether its cause is sought in this loop, and not in a finer one."""


def judge_early(journal: Journal, loop: LoopRecord, tolerance: Tolerance) -> EarlyVerdicts | None:
    """None unless the loop shows growth that is unlikely to stop by itself."""
    smaller, age = part_of(tolerance, 1 / 2), journal.started.age
    if not _has_risen(loop, smaller, age):
        return None
    phases = phase_loops(journal)
    is_phase = any(loop is phase for phase in phases)
    around = [loop] if is_phase else [p for p in phases if shared_seconds(loop, p) > 0]
    is_traced = any(finest_loop(journal, phase) is loop for phase in around)
    if not (is_phase or is_traced):
        return None
    if loop.unit == "second" and _is_warming_up(journal, loop):
        return None
    judge = LoopJudge(journal, loop)
    suspected = judge.result(smaller)
    if not _is_sure(suspected, loop, smaller, age):
        return None
    result = judge.result(tolerance)
    # A script that has imported a framework and has not used it yet is reading its data.
    is_preparing = loop.unit == "second" and loop.seconds < _LOADING_SECONDS
    return EarlyVerdicts(
        suspected,
        result if is_phase and _is_sure(result, loop, smaller, age) else None,
        is_preparing and journal.environment.has_framework,
        _doubt(journal, loop, result),
        is_traced,
    )


def _doubt(journal: Journal, loop: LoopRecord, result: Result) -> str:
    """There is none if the limit comes before the epoch or the cycle can end."""
    left = loop.latest.first_epoch_left if loop.latest else None
    wait = max(2.0, left / (1 - left) if left and left < 1 else 0) * loop.seconds
    if result.forecast and result.forecast.seconds < wait:
        return ""
    if left is not None or (loop.latest and loop.latest.warming):
        return "it is still in its first epoch, whose end may free this memory"
    epochs = training_epochs(journal, loop)
    if epochs and loop.unit == "batch" and epochs.period[1] <= loop.period[0]:
        return "it has not outlasted the end of an epoch, which may free this memory"
    ends = [end for end in epochs.series.samples() if end.iteration] if epochs else []
    if ends and all(end.is_traced for end in ends):
        return "tracing hid whether the end of an epoch frees this memory"
    if is_in_a_call(loop, latest_explanation(journal, loop)):
        return "it is within one call of a library, whose return may free this memory"
    holder = next((leak.holder for leak in (result.diagnosis or Diagnosis()).leaks), None)
    if holder and holder.emptied_at and not any(point.repeating for point in result.fit):
        place = format_place(holder.emptied_at.file, holder.emptied_at.line)
        return f"{place} empties it in the next turn of the outer loop"
    lasted = (result.iterations - result.onset) * result.pace
    is_young = loop.unit != "epoch" and lasted < _FIRST_CYCLE_SECONDS
    return "it may be loading, or filling a buffer for the first time" if is_young else ""


def _is_warming_up(journal: Journal, seconds: LoopRecord) -> bool:
    """Whether a `fit` or `predict` is in its first step, which builds graphs for many seconds."""
    return any(
        loop.unit in ("epoch", "batch")
        and loop.started.process == seconds.started.process
        and not (loop.has_ended or loop.series.last.iteration)
        and seconds.period[1] - loop.period[0] < _LOADING_SECONDS
        for loop in journal.sampled_loops()
    )


def _least_gain(loop: LoopRecord, tolerance: Tolerance, samples: list[Sample], age: float) -> float:
    gain = allowance(tolerance, samples, age)
    return min(gain, LEAST_ALLOWANCE) if loop.unit == "request" else gain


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
    if result.linear_over is None:
        return result.forecast is not None  # its cap lies beyond the memory limit
    has_ended = result.iterations < loop.series.last.iteration
    gained = result.bytes_per_iteration * (result.iterations - result.onset)
    is_large = (
        gained >= _least_gain(loop, tolerance, result.samples, age)
        or not SIGNALS[result.signal].is_memory
    )
    is_long = result.samples[-1].seconds >= 1 / 2  # caches fill at first
    return is_large and is_long and not (result.slowing or has_ended)
