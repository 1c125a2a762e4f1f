"""One result for a whole job."""

from msgspec.structs import replace

from memwatch.model import Diagnosis, Job, Result
from memwatch.recording.journal import Journal, LoopRecord
from memwatch.recording.loop_verdict import allowance, judge_loop, may_be_a_cache
from memwatch.recording.phases import can_be_judged, phases, shared_seconds
from memwatch.units import counted, format_size

_WORST_FIRST = ("leak", "inconclusive", "fragmentation", "bounded", "clean")
_UNEXPLAINED = Diagnosis(missing=["the job ended before the growth could be traced"])


def conclude(journal: Journal) -> Result:
    """The worst of its phases, and how it ended."""
    judged = [(loop, _judged(journal, loop)) for loop in phases(journal)]
    if judged:
        loop, result = min(judged, key=lambda entry: _WORST_FIRST.index(entry[1].verdict))
        if result.verdict != "leak":
            result = _with_outer_loops(journal, loop, result)
    else:
        sampled = [loop for loop in journal.loops.values() if len(loop.series)]
        result = _too_short(journal, max(sampled, key=_coarseness, default=None))
    ended, soaked = journal.ended, journal.soaked
    if ended and ended.failure and not judged:
        result = replace(result, verdict="error", summary=ended.failure.cause, notes=[])
    last_seen = max((loop.period[1] for loop in journal.loops.values() if loop.latest), default=0)
    cut_off = [] if ended else ["the recording has no end: its job is running, or was killed"]
    job = result.job or Job(loop="none was found")
    return replace(
        result,
        job=replace(job, exit_code=ended.exit_code if ended else None),
        seconds=ended.seconds if ended else last_seen,
        failure=ended.failure if ended else None,
        plan=soaked.plan if soaked else None,
        performance=soaked.performance if soaked else None,
        notes=[*result.notes, *journal.notes, *cut_off],
    )


def _judged(journal: Journal, loop: LoopRecord) -> Result:
    result = judge_loop(journal.began, loop)
    if may_be_a_cache(loop, result):
        note = "a dataset's cache or shuffle buffer fills like that; a second epoch would tell"
        summary = f"grows in its first epoch by {result.summary}"
        return replace(result, verdict="inconclusive", summary=summary, notes=[note])
    if result.verdict == "leak" and result.diagnosis is None and journal.began.explains:
        return replace(result, diagnosis=_UNEXPLAINED)
    return result


def _with_outer_loops(journal: Journal, inner: LoopRecord, result: Result) -> Result:
    """Level batches do not clear a job whose few epochs each ended higher."""
    for outer in journal.loops.values():
        if inner.found.unit != "batch" or outer.found.unit != "epoch" or not outer.latest:
            continue
        if shared_seconds(inner, outer) < 0:
            continue
        samples = outer.series.samples()
        gain = samples[-1].heap - samples[min(1, len(samples) - 1)].heap
        if gain > max(allowance(journal.began, samples) / 4, outer.found.instrument.resolution):
            if can_be_judged(outer):
                return _judged(journal, outer)
            note = f"the live heap rose by {format_size(gain)} after the first epoch"
            return replace(short := _too_short(journal, outer), notes=[note, *short.notes])
        if not can_be_judged(outer):
            epochs = counted(samples[-1].iteration, "whole epoch")
            note = f"growth that comes once an epoch cannot be judged in {epochs}"
            return replace(result, notes=[*result.notes, note])
    return result


def _coarseness(loop: LoopRecord) -> tuple[bool, float]:
    return loop.found.unit == "epoch", loop.seconds


def _too_short(journal: Journal, loop: LoopRecord | None) -> Result:
    if loop is None:
        summary = "too short to judge: it ended before any loop was seen"
        return Result(name=journal.began.name, verdict="inconclusive", summary=summary)
    result = judge_loop(journal.began, loop)
    return Result(
        name=result.name,
        verdict="inconclusive",
        summary=f"too short to judge: {counted(result.iterations, result.unit)}",
        unit=result.unit,
        iterations=result.iterations,
        peak_bytes=result.peak_bytes,
        notes=["a verdict takes about five epochs, thirty batches or calls, or ten seconds"],
        job=Job(loop=loop.found.description),
        samples=result.samples,
    )
