"""A job as a sequence of phases, each with one loop and its verdict."""

from typing import NamedTuple

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.endings import LOADING_LEVEL_SHARE
from memwatch.judge.loops import LoopJudge, allowance, part_of
from memwatch.model import FEWEST_EPOCHS, Diagnosis, Result
from memwatch.model.journal import Journal, LoopRecord
from memwatch.model.options import Tolerance
from memwatch.units import counted, format_size

_QUICK_UNITS = ("batch", "call", "request", "task")
_UNEXPLAINED = Diagnosis(missing=["the job ended before the growth could be traced"])
_SLOW_CALL_SECONDS = 0.3
"""A call this slow is a whole `fit` or trial, so a few of them can be judged."""
SHORT_LOOP_GAIN = 2 * thresholds.LARGE_GAIN
"""A loop that gains this much is judged even if it is short."""
_PREFERENCES = {"epoch": 1.0, "request": 0.9, "batch": 0.5, "second": 0.3, "task": 0.25}
"""When loops are nested, the outer one is judged, because its samples are more alike.

Calls come between requests and batches. An outer loop with few samples gives way to the inner one.
"""


class JudgedPhase(NamedTuple):
    loop: LoopRecord
    result: Result
    is_loading: bool = False


def judge_phases(journal: Journal, tolerance: Tolerance) -> list[JudgedPhase]:
    """In the order in which they ran. Together they get the tolerance once."""
    loops = sorted(phase_loops(journal), key=lambda loop: loop.period)
    judges = [LoopJudge(journal, loop) for loop in loops]
    phases = _judged(journal, judges, [tolerance] * len(loops))
    gains = [_tolerated_gain(phase) for phase in phases]
    growing = [phase.loop for phase, gain in zip(phases, gains, strict=True) if gain]
    if len(growing) < 2 or not tolerance.share:
        return phases
    # What one phase gains may be freed before the next.
    kept = min(sum(gains), growing[-1].series.last.live - growing[0].series.first.live)
    if kept <= max(allowance(tolerance, loop.series.samples()) for loop in growing):
        return phases
    shared = _judged(
        journal, judges, [part_of(tolerance, gain / sum(gains) or 1) for gain in gains]
    )
    note = f"{len(growing)} phases share the tolerance; together they gained {format_size(kept)}"

    def noted(result: Result) -> Result:
        job = result.job and replace(result.job, tolerance_share=tolerance.share)
        return replace(result, job=job, notes=[*result.notes, note])

    return [phase._replace(result=noted(phase.result)) for phase in shared]


def _judged(journal: Journal, judges: list[LoopJudge], parts: list[Tolerance]) -> list[JudgedPhase]:
    phases: list[JudgedPhase] = []
    for judge, tolerance in reversed(list(zip(judges, parts, strict=True))):
        result = _judge_phase(journal, judge, tolerance)
        is_loading = _grew(result) and _is_followed_by_work(journal, judge.loop, phases)
        if is_loading:
            result = judge.result(tolerance, is_followed_by_work=True)
        phases.insert(0, JudgedPhase(judge.loop, result, is_loading))
    return phases


def _tolerated_gain(phase: JudgedPhase) -> float:
    result = phase.result
    is_tolerated = result.growth and not (result.exit_code or result.caps)
    return max(0.0, result.bytes_per_iteration * result.iterations) if is_tolerated else 0.0


def phase_loops(journal: Journal) -> list[LoopRecord]:
    """One loop for each part of the job. When loops are nested, one of them is chosen."""
    chosen: list[LoopRecord] = []
    loops = [
        loop
        for loop in journal.sampled_loops()
        if _can_be_judged(loop) or _grew_until_the_kill(journal, loop)
    ]
    for loop in sorted(loops, key=_weight, reverse=True):
        if all(_shared_seconds(loop, other) <= loop.seconds / 2 for other in chosen):
            chosen.append(loop)
    return chosen


def _judge_phase(journal: Journal, judge: LoopJudge, tolerance: Tolerance) -> Result:
    loop, result = judge.loop, judge.result(tolerance)
    expects_a_cause = journal.started.explains and result.is_measured
    if result.verdict == "leak" and result.diagnosis is None and expects_a_cause:
        return replace(result, diagnosis=_UNEXPLAINED)
    if result.linear_over is None and loop.unit == "batch":
        return _with_its_epochs(journal, loop, result, tolerance)
    return result


def _with_its_epochs(
    journal: Journal, batches: LoopRecord, result: Result, tolerance: Tolerance
) -> Result:
    """Level batches do not clear a `fit` whose few epochs each ended higher."""
    around = (loop for loop in journal.sampled_loops() if _shared_seconds(batches, loop) > 0)
    epochs = next((loop for loop in around if loop.unit == "epoch"), None)
    if epochs is None:
        return result
    samples = epochs.series.samples()
    gain = samples[-1].heap - samples[min(1, len(samples) - 1)].heap
    by_size = tolerance.bytes_per_iteration * result.iterations
    has_risen = gain > max(allowance(tolerance, samples), by_size, thresholds.ORDINARY_GAIN)
    if _can_be_judged(epochs):
        return _judge_phase(journal, LoopJudge(journal, epochs), tolerance) if has_risen else result
    count = counted(samples[-1].iteration, "whole epoch")
    note = f"growth that comes once per epoch cannot be judged in {count}"
    result = replace(result, notes=[*result.notes, note])
    if not has_risen or result.verdict != "clean":
        return result
    summary = f"the batches are level, but the live heap rose by {format_size(gain)} in {count}"
    return replace(result, verdict="inconclusive", summary=summary)


def _grew(result: Result) -> bool:
    return result.verdict == "leak" or (
        result.verdict == "inconclusive" and result.unit == "second"
    )


def _is_followed_by_work(journal: Journal, loop: LoopRecord, later: list[JudgedPhase]) -> bool:
    """Whether a phase that grew was loading for the work that came after it."""
    if loop.unit == "epoch" or _is_part_of_fit(journal, loop):
        return False  # training is the work itself
    later = [phase for phase in later if phase.loop.started.process == loop.started.process]
    if loop.unit == "second" and any(phase.loop.unit != "second" for phase in later):
        return True
    level = [phase.loop for phase in later if not _grew(phase.result)]
    if loop.unit == "second":
        is_long = sum(after.seconds for after in level) >= (LOADING_LEVEL_SHARE * loop.seconds)
        return is_long and _is_kept(loop, later)
    # Calls of a model may be the job's real work, so what follows must be a longer loop.
    return sum(after.seconds for after in level if after.unit != "second") > loop.seconds


def _is_kept(loop: LoopRecord, later: list[JudgedPhase]) -> bool:
    """Whether the next phase still has the memory that this loop gained."""
    levels = [sample.live for sample in loop.series.samples()]
    left = later[0].loop.series.last.live - levels[0] if later else 0
    return left >= (max(levels) - levels[0]) / 2 > 0


def _is_part_of_fit(journal: Journal, loop: LoopRecord) -> bool:
    return loop.unit == "batch" and any(
        other.unit == "epoch" and _shared_seconds(loop, other) > 0
        for other in journal.sampled_loops()
    )


def _can_be_judged(loop: LoopRecord) -> bool:
    if len(loop.series) <= FEWEST_EPOCHS:
        return False
    iterations = loop.series.last.iteration
    if loop.unit not in _QUICK_UNITS or iterations >= thresholds.WARM_UP_ITERATIONS:
        return True
    is_slow = loop.unit in ("call", "task") and loop.seconds >= _SLOW_CALL_SECONDS * iterations
    return is_slow or loop.gain >= SHORT_LOOP_GAIN


def _grew_until_the_kill(journal: Journal, loop: LoopRecord) -> bool:
    """Such a loop was no warm-up, however few and quick its iterations were."""
    was_running = journal.was_killed and journal.seconds - loop.period[1] < loop.seconds
    return (
        was_running and len(loop.series) > FEWEST_EPOCHS and loop.gain >= thresholds.LEAST_ALLOWANCE
    )


def _shared_seconds(one: LoopRecord, other: LoopRecord) -> float:
    starts, ends = zip(one.period, other.period, strict=True)
    return float(min(ends) - max(starts))


def _weight(loop: LoopRecord) -> float:
    preference = _PREFERENCES.get(loop.unit, 0.8)
    return loop.seconds * preference * (1 if len(loop.series) >= 2 * FEWEST_EPOCHS else 0.1)
