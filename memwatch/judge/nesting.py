"""Loops that run at the same time: which one is judged, which one is traced, and their ratio."""

import bisect
from collections.abc import Iterator, Sequence

from memwatch.judge import thresholds
from memwatch.judge.pauses import pauses_in_growth
from memwatch.model import FEWEST_EPOCHS, Sample
from memwatch.model.journal import Journal, LoopRecord

_QUICK_UNITS = ("batch", "call", "request", "task")
_SLOW_CALL_SECONDS = 0.3
"""A call this slow is a whole `fit` or trial, so a few of them can be judged."""
SHORT_LOOP_GAIN = 2 * thresholds.LARGE_GAIN
"""A loop that gains this much is judged even if it is short."""
_PREFERENCES = {"epoch": 1.0, "request": 0.9, "batch": 0.5, "second": 0.3, "task": 0.25}
"""When loops are nested, the outer one is judged, because its samples are more alike.

Calls come between requests and batches. An outer loop with few samples gives way to the inner one.
"""
_QUICK_ROUND_SECONDS = 1.0
"""A loop that shows its growth this soon is traced itself."""


def phase_loops(journal: Journal) -> list[LoopRecord]:
    """One loop for each part of the job. When loops are nested, one of them is chosen."""
    loops = [
        loop
        for loop in journal.sampled_loops()
        if can_be_judged(loop) or _grew_until_the_kill(journal, loop)
    ]
    # Repeated calls of a library are judged by what each leaves behind, unless one outlasts all.
    loops = [
        loop
        for loop in loops
        if not any(_is_within(loop, calls) and loop.seconds < calls.seconds for calls in loops)
    ]
    chosen: list[LoopRecord] = []
    for loop in sorted(loops, key=lambda loop: (is_training(loop), _weight(loop)), reverse=True):
        if all(shared_seconds(loop, other) <= loop.seconds / 2 for other in chosen):
            chosen.append(loop)
    return chosen


def is_training(loop: LoopRecord) -> bool:
    return loop.started.trains and loop.unit == "step"


def beside(journal: Journal, loop: LoopRecord) -> Iterator[LoopRecord]:
    """The other loops of its process that ran while it did."""
    for other in journal.sampled_loops():
        is_near = other is not loop and other.started.process == loop.started.process
        if is_near and shared_seconds(loop, other) > 0:
            yield other


def training_epochs(journal: Journal, loop: LoopRecord) -> LoopRecord | None:
    """The epochs of the training that this loop is a part of."""
    for epochs in journal.sampled_loops():
        started = epochs.started
        if started.trains and started.unit == "epoch" and started.process == loop.started.process:
            is_running = started.planned and not epochs.has_ended
            if shared_seconds(loop, epochs) > 0 or (is_running and epochs.period <= loop.period):
                return None if epochs is loop else epochs
    return None


def finest_loop(journal: Journal, loop: LoopRecord) -> LoopRecord:
    """The loop that shows this one's growth soonest, as batches do for epochs."""
    own = _seconds_to_show_growth(loop)
    if own < _QUICK_ROUND_SECONDS or (is_training(loop) and own == loop.pace):
        return loop
    since = loop.period[0] + loop.seconds / 4
    gain = _gain_between(loop, since, loop.period[1])
    rivals = [
        other
        for other in beside(journal, loop)
        if can_be_judged(other) and other.has_ended <= loop.has_ended
        if _gain_between(other, since, loop.period[1]) > gain / 2 > 0
    ]
    best = min(rivals, key=_seconds_to_show_growth, default=loop)
    return best if thresholds.SAME_RATE * _seconds_to_show_growth(best) < own else loop


def iterations_per(loop: LoopRecord, other: LoopRecord) -> float:
    """How many iterations `other` does in one of `loop`, away from a slow start where possible."""
    starts, ends = zip(loop.period, other.period, strict=True)
    sparse, dense = sorted((loop, other), key=lambda each: -each.pace)
    shared = [s for s in sparse.series.samples() if max(starts) <= s.seconds <= min(ends)]
    if len(shared) < 2:
        return loop.pace / other.pace if other.pace else 1.0
    first, last, samples = shared[len(shared) > 2], shared[-1], dense.series.samples()
    ratio = _iteration_at(samples, last.seconds) - _iteration_at(samples, first.seconds)
    ratio /= last.iteration - first.iteration
    return ratio if sparse is loop else 1 / ratio


def loop_of_a_size(journal: Journal, loop: LoopRecord) -> LoopRecord:
    """The loop to whose iterations a tolerance that is a size refers.

    Steps and library calls do not count here, so that such a tolerance keeps its meaning.
    """
    loops = journal.sampled_loops()

    def is_plain(each: LoopRecord) -> bool:
        is_of_steps = each.started.trains and any(map(is_training, loops))
        return not (is_of_steps or any(_is_within(other, each) for other in loops))

    if is_plain(loop):
        return loop
    plain = (other for other in beside(journal, loop) if is_plain(other) and can_be_judged(other))
    return max((other for other in plain if other.unit != "second"), key=_weight, default=loop)


def can_be_judged(loop: LoopRecord) -> bool:
    if len(loop.series) <= FEWEST_EPOCHS:
        return False
    iterations, is_quick = loop.series.last.iteration, loop.unit in _QUICK_UNITS
    if not (is_quick or is_training(loop)) or iterations >= thresholds.WARM_UP_ITERATIONS:
        return True
    is_slow = (
        loop.unit not in ("batch", "request") and loop.seconds >= _SLOW_CALL_SECONDS * iterations
    )
    return is_slow or loop.gain >= SHORT_LOOP_GAIN


def shared_seconds(one: LoopRecord, other: LoopRecord) -> float:
    starts, ends = zip(one.period, other.period, strict=True)
    return float(min(ends) - max(starts))


def _is_within(loop: LoopRecord, calls: LoopRecord) -> bool:
    inner, outer = loop.started, calls.started
    return (inner.process, inner.within) == (outer.process, outer.loop)


def _grew_until_the_kill(journal: Journal, loop: LoopRecord) -> bool:
    """Such a loop was no warm-up, however few and quick its iterations were."""
    was_running = journal.was_killed and journal.seconds - loop.period[1] < loop.seconds
    return (
        was_running and len(loop.series) > FEWEST_EPOCHS and loop.gain >= thresholds.LEAST_ALLOWANCE
    )


def _weight(loop: LoopRecord) -> float:
    preference = _PREFERENCES.get(loop.unit, 0.8)
    return loop.seconds * preference * (1 if len(loop.series) >= 2 * FEWEST_EPOCHS else 0.1)


def _seconds_to_show_growth(loop: LoopRecord) -> float:
    """One iteration, or twice its longest stretch without growth if it is mostly level."""
    samples = loop.series.samples()
    samples = [s for s in samples[len(samples) // 4 :] if not s.is_traced] or samples
    length = max(1, samples[-1].iteration - samples[0].iteration)
    rate = (samples[-1].live - samples[0].live) / length
    pauses = pauses_in_growth([(sample.iteration, sample.live) for sample in samples], rate)
    return loop.pace * (2 * max(pauses) if sum(pauses) > length / 2 else 1)


def _gain_between(loop: LoopRecord, start: float, end: float) -> int:
    end += loop.pace
    levels = [s.live for s in loop.series.samples() if start <= s.seconds <= end]
    return levels[-1] - levels[0] if levels else 0


def _iteration_at(samples: Sequence[Sample], seconds: float) -> float:
    index = max(1, bisect.bisect_left(samples, seconds, key=lambda sample: sample.seconds))
    before, after = samples[index - 1], samples[index]
    share = (seconds - before.seconds) / (after.seconds - before.seconds or 1)
    return before.iteration + share * (after.iteration - before.iteration)
