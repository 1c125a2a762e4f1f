"""The verdict on one loop, with its tolerance and its forecast."""

import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.forecast import with_forecast
from memwatch.judge.garbage import judge_beside_garbage
from memwatch.judge.partial import judge_with_late_growth, with_ended_growth
from memwatch.judge.routes import growing_route
from memwatch.model import GARBAGE, Cap, Diagnosis, Job, Result, Sample
from memwatch.model.journal import Journal, LoopRecord
from memwatch.model.options import Tolerance


def judge_loop(journal: Journal, loop: LoopRecord, tolerance: Tolerance) -> Result:
    samples, started = _from_its_start(loop), loop.started
    planned = None if loop.has_ended else started.planned
    length = max(planned or 1, samples[-1].iteration, loop.traced_to)

    def judge_from(part: Sequence[Sample], before: int) -> Result:
        rate = tolerance.bytes_per_iteration
        if tolerance.share is not None:
            remaining = max(1, length - before)
            rate = allowance(tolerance, samples, journal.started.age) / remaining
            if journal.was_killed:  # it was meant to run for longer, so less growth matters
                rate = min(rate, max(thresholds.KILLED_RATE, thresholds.KILLED_GAIN / remaining))
            if started.unit == "request":  # a server is meant to outlast any test of it
                rate = min(rate, max(thresholds.SERVER_RATE, thresholds.SERVER_GAIN / remaining))
        caps = _still_filling(loop, before + part[-1].iteration)
        return judge_beside_garbage(
            journal.started.name, part, started, rate, caps, is_share=tolerance.share is not None
        )

    result = judge_with_late_growth(samples, judge_from)
    if loop.unit == "second":
        result = with_ended_growth(result, started.instrument, judge_from)
    if result.verdict in ("leak", "fragmentation") and loop.diagnosis:
        least = thresholds.MINOR_CAUSE_SHARE * result.tolerance if tolerance.share else 0
        result = replace(result, diagnosis=_without_minor_causes(loop.diagnosis, least))
    if journal.started.source == "job":
        steps = loop.latest.steps if loop.latest else None
        gained = result.bytes_per_iteration * result.iterations
        routes = loop.routed.routes if loop.routed and result.verdict == "leak" else []
        job = Job(
            loop=started.description,
            planned=planned,
            first=started.first,
            bytes_per_step=gained / steps if steps else None,
            tolerance_share=tolerance.share,
            route=growing_route(routes, result.bytes_per_iteration),
        )
        result = replace(result, job=job)
    return with_forecast(result, journal.started.limit, loop.latest.room if loop.latest else None)


def allowance(tolerance: Tolerance, samples: Sequence[Sample], age: float = 0) -> float:
    """The bytes that the whole job may gain, as a share of the process after its warm-up.

    If the job had run for `age` seconds before, the samples get only their part of that.
    """
    whole = (tolerance.share or 0) * samples[min(1, len(samples) - 1)].resident
    watched = samples[-1].seconds - samples[0].seconds
    part = whole * watched / (watched + age) if age else whole
    return min(whole, max(part, thresholds.LEAST_ATTACHED_ALLOWANCE))


def may_be_a_cache(loop: LoopRecord, result: Result) -> bool:
    """In a first epoch, `Dataset.cache` and a shuffle buffer grow just as a native leak does."""
    if result.verdict != "leak" or not (loop.latest and loop.latest.warming):
        return False
    leaks = result.diagnosis.leaks if result.diagnosis else []
    return not any(leak.holder or leak.known for leak in leaks[:1])


def _without_minor_causes(diagnosis: Diagnosis, least: float) -> Diagnosis:
    first, others = diagnosis.leaks[:1], diagnosis.leaks[1:]
    kept = [leak for leak in others if not 0 < leak.bytes_per_iteration < least]
    return replace(diagnosis, leaks=first + kept)


def _from_its_start(loop: LoopRecord) -> list[Sample]:
    """The samples, with times that start at 0 and with the change in RSS since the one before."""
    samples = loop.series.samples()
    start = samples[0].seconds
    return [
        replace(sample, seconds=round(sample.seconds - start, 6), rss_delta=sample.rss - before.rss)
        for sample, before in zip(samples, [samples[0], *samples], strict=False)
    ]


def _still_filling(loop: LoopRecord, now: int) -> list[Cap]:
    """The caps that hold for the samples up to that iteration."""
    if loop.capped is None:
        return []
    seen_at = loop.capped.iteration

    def full_at(cap: Cap) -> float:
        return seen_at + (cap.limit - cap.items) / cap.items_per_iteration

    heaps = [sample.heap for sample in loop.series.samples() if seen_at < sample.iteration <= now]
    deepest_fall = max((a - b for a, b in itertools.pairwise(heaps)), default=0)

    def was_collected(cap: Cap) -> bool:
        """From then on, the samples themselves show how much is garbage."""
        size = cap.items * cap.bytes_per_item
        return (
            cap.kind == GARBAGE
            and not cap.also_holds
            and deepest_fall > thresholds.FREED_SHARE * size
        )

    filling = (c for c in loop.capped.caps if c.items_per_iteration > 0 and not was_collected(c))
    return [cap for cap in filling if now <= thresholds.CAP_GRACE * full_at(cap)]
