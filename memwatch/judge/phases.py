"""A job as a sequence of phases, each with one loop and its verdict."""

from typing import NamedTuple

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.endings import LOADING_LEVEL_SHARE
from memwatch.judge.loops import LoopJudge, allowance, part_of
from memwatch.judge.nesting import (
    can_be_judged,
    finest_loop,
    is_training,
    phase_loops,
    shared_seconds,
    training_epochs,
)
from memwatch.model import Diagnosis, Result
from memwatch.model.journal import Journal, LoopRecord
from memwatch.model.options import Tolerance
from memwatch.units import counted, format_size

_UNEXPLAINED = Diagnosis(missing=["the job ended before the growth could be traced"])


class JudgedPhase(NamedTuple):
    loop: LoopRecord
    result: Result
    is_loading: bool = False


def judge_phases(journal: Journal, tolerance: Tolerance) -> list[JudgedPhase]:
    """In the order in which they ran. Together they get the tolerance once."""
    loops = sorted(phase_loops(journal), key=lambda loop: loop.period)
    judges = [_clearest(journal, loop, tolerance) for loop in loops]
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


def _judge_phase(journal: Journal, judge: LoopJudge, tolerance: Tolerance) -> Result:
    loop, result = judge.loop, judge.result(tolerance)
    expects_a_cause = journal.started.explains and result.is_measured
    if result.verdict == "leak" and result.diagnosis is None and expects_a_cause:
        return replace(result, diagnosis=_UNEXPLAINED)
    if result.linear_over is None and loop.unit == "batch":
        return _with_its_epochs(journal, loop, result, tolerance)
    return result


def _clearest(journal: Journal, steps: LoopRecord, tolerance: Tolerance) -> LoopJudge:
    """Steps are judged, unless the growth comes between them and another loop shows it better."""
    judge = LoopJudge(journal, steps)
    if not is_training(steps):
        return judge
    result, finest = judge.result(tolerance), finest_loop(journal, steps)
    epochs = training_epochs(journal, steps)
    if result.caps or (result.verdict == "leak" and finest is not epochs):
        return judge
    for other in (epochs, finest):
        if other and other is not steps and can_be_judged(other):
            rival = LoopJudge(journal, other)
            if rival.result(tolerance).verdict == "leak":
                return rival
    return judge


def _with_its_epochs(
    journal: Journal, batches: LoopRecord, result: Result, tolerance: Tolerance
) -> Result:
    """Level batches do not clear a `fit` whose few epochs each ended higher."""
    around = (loop for loop in journal.sampled_loops() if shared_seconds(batches, loop) > 0)
    epochs = next((loop for loop in around if loop.unit == "epoch"), None)
    if epochs is None:
        return result
    samples = epochs.series.samples()
    gain = samples[-1].heap - samples[min(1, len(samples) - 1)].heap
    by_size = tolerance.bytes_per_iteration * result.iterations
    has_risen = gain > max(allowance(tolerance, samples), by_size, thresholds.ORDINARY_GAIN)
    if can_be_judged(epochs):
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
    if loop.unit == "epoch" or loop.started.trains or _is_part_of_fit(journal, loop):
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
        other.unit == "epoch" and shared_seconds(loop, other) > 0
        for other in journal.sampled_loops()
    )
