"""Growth that ended before the samples did, because the job's work had ended."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from memwatch.judge.facts import Facts
from memwatch.judge.thresholds import SAME_RATE
from memwatch.model import FEWEST_EPOCHS, GARBAGE, SIGNALS, Sample

Prefix = Callable[[Sequence[Sample]], Facts]
"""Gives the facts about the first samples of the loop."""

_EXIT_SHARE = 1 / 20
_LEAST_FLUSH_SHARE = 1 / 6
"""An earlier fall that is smaller than this share of the last one may be noise."""
_WORK_SECONDS, _WORK_PROCESSOR_SHARE = 5.0, 0.2
"""A short level counts as work if it lasts this long and uses this share of a processor."""
LOADING_LEVEL_SHARE = 1 / 3
"""Growth was loading if memory then stays level for this share of the time that it grew."""


def up_to_the_exit(samples: Sequence[Sample], prefix: Prefix) -> Facts:
    """A process frees its memory as it exits, so a fall in the very last samples clears no leak."""
    since = (1 - _EXIT_SHARE) * samples[-1].iteration
    first = min(len(samples) - 2, sum(sample.iteration < since for sample in samples))
    # A level counts if two samples in a row have reached it, so that a spike is not the peak.
    levels = [min(samples[max(0, i - 1)].live, sample.live) for i, sample in enumerate(samples)]
    peak = max(range(max(0, first - 1), len(samples)), key=lambda i: (levels[i], samples[i].live))
    moves = sorted(abs(after.live - before.live) for before, after in itertools.pairwise(samples))
    if moves and samples[peak].live - samples[-1].live > 8 * moves[len(moves) // 2]:
        before = prefix(samples[: peak + 1])
        is_garbage = any(cap.kind == GARBAGE for cap in before.known_caps)
        if before.leaking and not (is_garbage or _is_another_flush(samples, peak, "live")):
            return before
    return prefix(samples)


def up_to_the_end_of_work(whole: Facts, prefix: Prefix) -> Facts:
    """For a loop that counts seconds.

    Growth that lasts until the work ends is a leak, even if it is freed afterwards. Growth that
    is followed by work at a level is loading.
    """
    samples = whole.samples
    for signal in () if whole.leaking or whole.capped else whole.trends:
        values = [getattr(sample, signal) or 0 for sample in samples]
        level, peak = min(values[: values.index(max(values)) + 1]), max(values)
        gain, near = peak - level, (peak - level) / 50
        end = next(index for index, value in enumerate(values) if value >= peak - near)
        after = values[end:]
        floors = itertools.accumulate(after, min)
        is_flushed = max(map(operator.sub, after, floors)) > gain / 4
        if gain <= whole.trends[signal].resolution or len(after) == 1:
            continue
        if is_flushed or _is_another_flush(samples, end, signal):
            continue
        growth, was_freed = prefix(samples[: end + 1]), min(after) - level < gain / 2
        # Garbage is weighed in bytes. What else it held shows only when the collector frees it.
        has_garbage = any(cap.kind == GARBAGE for cap in growth.known_caps)
        was_garbage = was_freed and has_garbage and not SIGNALS[signal].is_memory
        if not growth.trends or growth.leaking[:1] != [signal] or growth.capped or was_garbage:
            continue
        start = max(index for index, value in enumerate(values[:end]) if value <= level + near)
        if not _is_followed_by_work(samples[start], samples[end], samples[-1], was_freed):
            return growth
        if signal in whole.unsettled:
            return replace(whole, is_followed_by_work=True)
    return whole


def _is_another_flush(samples: Sequence[Sample], peak: int, field: str) -> bool:
    """Whether the same growth was given back whole before this peak, and is again after it."""
    x, y = [s.iteration for s in samples], [getattr(s, field) or 0 for s in samples]
    fall = min(range(1, peak), key=lambda at: y[at] - y[at - 1], default=0)
    if fall < FEWEST_EPOCHS:
        return False
    first, second = y[fall - 1] - y[0], y[peak] - y[fall]
    paces = first / (x[fall - 1] - x[0]), second / (x[peak] - x[fall])
    left = abs(y[fall] - min(y[:fall])), min(y[peak:]) - y[fall]
    # A fall lies between two samples, so some of the next growth comes with it.
    is_given_back = left[0] < first / 3 and left[1] < second / 3
    is_alike = 0 < max(paces) < SAME_RATE * min(paces) and first > _LEAST_FLUSH_SHARE * second
    return is_given_back and is_alike


def _is_followed_by_work(start: Sample, end: Sample, last: Sample, was_freed: bool) -> bool:
    growing, level = end.seconds - start.seconds, last.seconds - end.seconds
    processor = (last.background_seconds or 0) - (end.background_seconds or 0)
    is_busy = level >= _WORK_SECONDS and processor >= _WORK_PROCESSOR_SHARE * level
    if was_freed:  # nothing was kept for the work, so there has to be more evidence of it
        return is_busy and level >= growing
    return is_busy or level >= LOADING_LEVEL_SHARE * growing
