"""The verdict on one loop of a job, with its tolerance and forecast."""

from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge.exit import length_before_exit
from memwatch.judge.forecast import with_forecast
from memwatch.judge.verdict import judge
from memwatch.model import Cap, Diagnosis, Job, Result, Sample
from memwatch.model.events import Began
from memwatch.recording.journal import LoopRecord

_FEWEST_LATE_SAMPLES = 24
# A container that has just filled leaves a curve that has not bent yet.
_CAP_GRACE = 1.5


def judge_loop(began: Began, loop: LoopRecord, leniency: float = 1.0) -> Result:
    """`leniency` scales the tolerance."""
    samples, found = _samples(loop), loop.found
    planned = None if loop.has_ended else found.planned
    tolerance = began.tolerance.bytes_per_iteration
    if began.tolerance.share is not None:
        length = max(planned or 1, samples[-1].iteration, loop.traced_to)
        tolerance = allowance(began, samples) / length

    def judged(part: Sequence[Sample]) -> Result:
        return judge(
            began.name,
            part,
            found.instrument,
            tolerance=leniency * tolerance,
            caps=_filling(loop),
            unit=found.unit,
        )

    result = judged(samples)
    if result.verdict == "inconclusive" and (late := _since_onset(result)):
        result = _if_late_leak(result, judged(_counted_from_first(late)), late[0].iteration)
    steps = loop.latest.steps if loop.latest else None
    job = Job(
        loop=found.description,
        planned=planned,
        first=found.first,
        bytes_per_step=result.bytes_per_iteration * result.iterations / steps if steps else None,
        tolerance_share=began.tolerance.share,
    )
    shown = _without_trifles(loop.diagnosis, tolerance) if result.verdict == "leak" else None
    result = replace(result, job=job, diagnosis=shown)
    room = loop.latest.room if loop.latest else None
    return with_forecast(result, began.limit.bytes, began.limit.source, room)


def allowance(began: Began, samples: Sequence[Sample]) -> float:
    """The bytes that the whole job may gain, as a share of the process once it is warm."""
    warm = samples[min(1, len(samples) - 1)]
    return (began.tolerance.share or 0) * (warm.rss + (warm.child_memory or 0))


def may_be_a_cache(loop: LoopRecord, result: Result) -> bool:
    """In a first epoch, `Dataset.cache` and a shuffle buffer grow just as a native leak does."""
    if result.verdict != "leak" or not (loop.latest and loop.latest.warming):
        return False
    leaks = result.diagnosis.leaks if result.diagnosis else []
    return not any(leak.holder or leak.known for leak in leaks[:1])


def _without_trifles(diagnosis: Diagnosis | None, tolerance: float) -> Diagnosis | None:
    """Every `fit` keeps a history, which is no second leak."""
    if diagnosis is None:
        return None
    first, others = diagnosis.leaks[:1], diagnosis.leaks[1:]
    kept = [leak for leak in others if not 0 < leak.bytes_per_iteration < tolerance / 10]
    return replace(diagnosis, leaks=first + kept)


def _samples(loop: LoopRecord) -> list[Sample]:
    samples = loop.series.samples()
    if not samples[-1].heap:  # seen from outside, where its exit is sampled too
        del samples[length_before_exit([s.rss + (s.child_memory or 0) for s in samples]) :]
    start = samples[0]
    return [
        replace(
            sample, seconds=round(sample.seconds - start.seconds, 6), rss_delta=sample.rss - rss
        )
        for sample, rss in zip(samples, [start.rss, *(s.rss for s in samples)], strict=False)
    ]


def _filling(loop: LoopRecord) -> list[Cap]:
    if loop.capped is None:
        return []
    seen_at, now = loop.capped.iteration, loop.series.last.iteration
    return [
        cap
        for cap in loop.capped.caps
        if cap.items_per_iteration > 0
        and now <= _CAP_GRACE * (seen_at + (cap.limit - cap.items) / cap.items_per_iteration)
    ]


def _since_onset(result: Result) -> list[Sample]:
    """The samples since a signal left its level for good, where that was late in the run."""
    samples = result.samples
    values = [getattr(sample, result.signal) or 0 for sample in samples]
    half = next(i for i, sample in enumerate(samples) if 2 * sample.iteration >= result.iterations)
    level = min(values[half:])
    onset = max(i for i, value in enumerate(values) if value <= level + (values[-1] - level) / 50)
    return samples[onset:] if half <= onset <= len(samples) - _FEWEST_LATE_SAMPLES else []


def _counted_from_first(samples: Sequence[Sample]) -> list[Sample]:
    return [replace(s, iteration=s.iteration - samples[0].iteration) for s in samples]


def _if_late_leak(whole: Result, late: Result, onset: int) -> Result:
    if late.verdict != "leak":
        return whole
    return replace(
        late,
        samples=whole.samples,
        iterations=whole.iterations,
        judged_from=onset + late.judged_from,
        notes=[*late.notes, f"the growth began near {whole.unit} {onset:,}"],
    )
