"""Whether a job's growth is garbage that Python will free by itself."""

import itertools
import math

from memwatch.agent.job.rounds import Rounds
from memwatch.explain.explainer import Counters
from memwatch.explain.garbage import Garbage, weigh_garbage
from memwatch.explain.loop import ExplainedLoop
from memwatch.model import GARBAGE, HEAP_SIGNALS, Cap, Result, SignalName

MOST_OF_THE_GROWTH = 0.75
_MOST_OBJECTS_TO_COLLECT = 2_000_000
"""A full collection of more would pause the job for about a second."""
_OFTEN = 5
"""One sample in this many is below the one before, or one fall is this part of the range."""


def comes_down(leak: Result) -> bool:
    """Whether the heap has fallen often or far on its way up, as when garbage is collected."""
    levels = [sample.heap for sample in leak.samples[1:]]
    falls = [before - after for before, after in itertools.pairwise(levels) if after < before]
    is_far = _OFTEN * max(falls, default=0) > max(levels) - min(levels)
    return is_far or _OFTEN * len(falls) >= len(levels)


def piled_up_garbage(loop: ExplainedLoop, leak: Result, counters: Counters) -> list[Cap]:
    """The garbage as a cap, if the heap without it is back at its lowest. That takes one reading.

    Two readings would have to be far apart to show a rate through the falls.
    """

    def weigh() -> tuple[float, Garbage]:
        return counters["heap"](), weigh_garbage(loop.objects, loop.code)

    native, garbage = loop.host.read(weigh, tuple[float, Garbage]).result()
    growth = next(growth for growth in leak.growth if growth.signal == leak.signal)
    gain = growth.per_iteration * (leak.linear_over or leak.iterations)
    lowest = min(sample.heap for sample in leak.samples if sample.iteration >= max(1, leak.onset))
    kept = native + (leak.samples[-1].python_heap or 0) - garbage.bytes - lowest
    if kept > (1 - MOST_OF_THE_GROWTH) * gain or garbage.bytes < MOST_OF_THE_GROWTH * gain:
        return []
    fastest = growth.interval[1]  # it is all of the growth, whatever the true rate is
    return [_as_cap(garbage, garbage, fastest, garbage.bytes / fastest)]


def growing_garbage(
    loop: ExplainedLoop, rounds: Rounds, leak: Result, counters: Counters
) -> list[Cap]:
    """Garbage that has been piling up for as long as the growth, as a cap. There may be none.

    It is weighed in copies of the process. Its objects may also hold native memory or descriptors,
    which only a collection can show. If the sizes leave that open, the job runs one.
    """
    rates = {growth.signal: growth.per_iteration for growth in leak.growth}
    # The levels come first, because the job may collect its garbage while the copy is made.
    began, levels = rounds.loop.count, _read(counters, rates)
    first = loop.host.read(lambda: weigh_garbage(loop.objects, loop.code), Garbage)
    iterations = loop.advance(loop.stride, math.inf)
    second = loop.host.read(lambda: weigh_garbage(loop.objects), Garbage)
    before, after = first.result(), second.result()
    span = leak.linear_over or leak.iterations
    objects_per_iteration = (after.objects - before.objects) / iterations
    was_collected = after.objects < before.objects / 2
    # Young garbage comes and goes quickly, so there is never much of it.
    is_piling_up = 0 < objects_per_iteration * span <= 2 * after.objects
    if not (was_collected or is_piling_up):
        return []
    heap_rate = max(rates.get(signal, 0) for signal in HEAP_SIGNALS)
    rate = min(heap_rate, before.bytes / span)
    if is_piling_up:
        rate = min(rate, (after.bytes - before.bytes) / iterations)
    others: list[SignalName] = []
    is_open = rate < MOST_OF_THE_GROWTH * heap_rate or leak.signal not in HEAP_SIGNALS
    can_collect = after.tracked <= _MOST_OBJECTS_TO_COLLECT
    if is_open and (was_collected or (can_collect and rounds.collect_in_job())):
        since, now = rounds.loop.count - began, _read(counters, rates)
        # Growth that is only slower than before, as with other requests, shows nothing freed.
        fallen = [signal for signal in levels if now[signal] < levels[signal]]
        freed = {s: (levels[s] + rates[s] * since - now[s]) / (span + since) for s in fallen}
        rate = min(heap_rate, rate + max(0.0, freed.get("heap", 0)))
        others = [
            signal
            for signal, share in freed.items()
            if signal not in HEAP_SIGNALS and share >= MOST_OF_THE_GROWTH * rates[signal]
        ]
    cap = _as_cap(before, after, rate, span, tuple(others))
    return [cap] if rate > 0 or others else []


def _as_cap(
    before: Garbage, after: Garbage, rate: float, span: float, others: tuple[SignalName, ...] = ()
) -> Cap:
    objects = max(1, before.objects)
    return Cap(
        path="garbage that waits for Python's collector",
        kind=GARBAGE,
        items=objects,
        limit=objects + after.objects_until_collection,
        items_per_iteration=objects / span,
        bytes_per_item=rate * span / objects,
        weighed=False,
        also_holds=others,
        detail=before.description,
    )


def _read(counters: Counters, rates: dict[SignalName, float]) -> dict[SignalName, float]:
    return {signal: counters[signal]() for signal in rates if signal in counters}
