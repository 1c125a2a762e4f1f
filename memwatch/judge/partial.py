"""Growth that covers only a part of a loop: it starts late, or ends before the samples do."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.signals import least_growth
from memwatch.model import GARBAGE, SIGNALS, Instrument, Result, Sample, SignalName
from memwatch.units import format_duration, format_size

JudgeFrom = Callable[[Sequence[Sample], int], Result]
"""Judges samples whose counts start at 0. It is also told how many iterations came before."""


def judge_with_late_growth(samples: Sequence[Sample], judge_from: JudgeFrom) -> Result:
    """The verdict on all the samples, or on their last part if a leak starts there."""
    whole = judge_from(samples, 0)
    if whole.verdict != "inconclusive" or len(samples) <= thresholds.FEWEST_LATE_SAMPLES:
        return whole
    values = _values(samples, whole.signal)
    half = next(i for i, sample in enumerate(samples) if 2 * sample.iteration >= whole.iterations)
    start = _last_at_level(values, min(values[half:]))
    if not half <= start < len(samples) - thresholds.FEWEST_LATE_SAMPLES:
        return whole
    onset = samples[start].iteration
    if not _was_level_before(onset, samples, values):
        return whole
    late = judge_from([replace(s, iteration=s.iteration - onset) for s in samples[start:]], onset)
    if late.verdict != "leak" and not late.caps:
        return whole
    return replace(
        late,
        samples=whole.samples,
        iterations=whole.iterations,
        judged_from=onset + late.judged_from,
        notes=[*late.notes, f"the growth began near {whole.unit} {onset:,}"],
    )


def _was_level_before(onset: int, samples: Sequence[Sample], values: Sequence[float]) -> bool:
    """The last part of a curve that keeps slowing also looks steady, when it is seen alone."""
    iterations = [sample.iteration for sample in samples]
    length = iterations[-1] - onset
    before = thresholds.LEVEL_SHARE * length
    earlier, at_onset = np.interp([onset - before, onset], iterations, values)
    late_pace = (max(values) - at_onset) / length
    return bool((at_onset - earlier) / before < thresholds.STRETCH_PACE * late_pace)


def with_ended_growth(whole: Result, instrument: Instrument, judge_from: JudgeFrom) -> Result:
    """For a loop that counts seconds, where the job's work may have ended before the samples did.

    Growth that lasts until the work ends is a leak, even if it is freed afterwards. Growth that
    is followed by work at a level is loading.
    """
    samples = whole.samples
    for signal in instrument.signals if whole.verdict != "leak" and not whole.caps else ():
        values = _values(samples, signal)
        level, peak = min(values[: values.index(max(values)) + 1]), max(values)
        gain = peak - level
        end = next(i for i, v in enumerate(values) if v >= peak - thresholds.EDGE_SHARE * gain)
        if gain <= least_growth(signal, instrument) or end == len(samples) - 1:
            continue
        growth = judge_with_late_growth(samples[: end + 1], judge_from)
        if growth.verdict != "leak" or growth.signal != signal:  # another one may still be rising
            continue
        start = _last_at_level(values[: end + 1], level)
        after = values[end:]
        lowest = after.index(min(after))
        if max(after[lowest:]) - after[lowest] > thresholds.REGROWTH_SHARE * gain:
            continue
        was_freed = after[lowest] - level < thresholds.FREED_SHARE * gain
        # Garbage is weighed in bytes. What else it held shows only when the collector frees it.
        has_garbage = any(cap.kind == GARBAGE for cap in growth.caps)
        if was_freed and has_garbage and not SIGNALS[signal].is_memory:
            continue
        if not _is_followed_by_work(samples[start], samples[end], samples[-1], was_freed):
            return _ended_leak(growth, whole, was_freed)
        if whole.verdict == "inconclusive":
            return as_loading(replace(growth, samples=samples, iterations=whole.iterations))
    return whole


def as_loading(growth: Result) -> Result:
    """The result for growth that was followed by work at a level."""
    values = _values(growth.samples, growth.signal)
    gain = max(0, values[-1] - values[0])
    kind = SIGNALS[growth.signal]
    amount = format_size(gain) if kind.is_memory else f"{gain:,}"
    return replace(
        growth,
        verdict="bounded",
        summary=f"{kind.label} grew by {amount} while the job was loading, and then stayed level",
        bounded_bytes=gain if kind.is_memory else None,
        growth=[],
        linear_over=None,
        forecast=None,
        diagnosis=None,
        notes=[],
    )


def _is_followed_by_work(start: Sample, end: Sample, last: Sample, was_freed: bool) -> bool:
    growing, level = end.seconds - start.seconds, last.seconds - end.seconds
    processor = (last.background_seconds or 0) - (end.background_seconds or 0)
    is_busy = (
        level >= thresholds.WORK_SECONDS and processor >= thresholds.WORK_PROCESSOR_SHARE * level
    )
    if was_freed:  # nothing was kept for the work, so there has to be more evidence of it
        return is_busy and level >= growing
    return is_busy or level >= thresholds.LOADING_LEVEL_SHARE * growing


def _ended_leak(growth: Result, whole: Result, was_freed: bool) -> Result:
    ending = "the memory was then freed" if was_freed else "the job did little after that"
    note = f"the growth lasted until {format_duration(growth.samples[-1].seconds)}; {ending}"
    return replace(growth, peak_bytes=whole.peak_bytes, notes=[*growth.notes, note])


def _last_at_level(values: list[int], level: int) -> int:
    """The index of the last value that has not yet risen from the level."""
    edge = level + thresholds.EDGE_SHARE * (values[-1] - level)
    return max(index for index, value in enumerate(values) if value <= edge)


def _values(samples: Sequence[Sample], signal: SignalName) -> list[int]:
    return [getattr(sample, signal) or 0 for sample in samples]
