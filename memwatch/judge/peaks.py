"""Growth that is only a peak, because the end of an epoch or of a library call frees it."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from memwatch.judge.nesting import training_epochs
from memwatch.model import Diagnosis, Sample
from memwatch.model.journal import Journal, LoopRecord

_LEFT_BY_A_CALL = 1 / 4
"""The share of its growth that a call may leave, as its result and as caches that it has filled."""
_LEFT_BY_AN_EPOCH = 1 / 20
"""The same for a first epoch. Later ones may leave only what the tolerance allows."""


class Freed(NamedTuple):
    by: Literal["epoch", "call"]
    bytes: float


def freed_by_its_epochs(
    journal: Journal, loop: LoopRecord, allowed: float, *, with_children: bool
) -> Freed | None:
    """The loop may gain `allowed` bytes in all. A loader's workers come and go with each epoch."""

    def untraced(samples: list[Sample]) -> list[Sample]:
        kept = [sample for sample in samples if not sample.is_traced]
        return kept if with_children else [replace(sample, child_memory=None) for sample in kept]

    epochs = training_epochs(journal, loop)
    ends = untraced([s for s in epochs.series.samples() if s.iteration]) if epochs else []
    if not ends:
        return None
    samples = untraced(loop.series.samples()[1:])
    middle, end = ends[(len(ends) - 1) // 2], ends[-1]
    since = middle.seconds if len(ends) > 1 else 0
    earlier = [sample.live for sample in samples if since <= sample.seconds < end.seconds]
    later = [sample.live for sample in samples if sample.seconds >= end.seconds]
    rise: float = max(earlier, default=0) - min(earlier, default=0)
    if not rise:
        return None
    if len(ends) > 1:
        is_level = abs(end.live - middle.live) <= allowed * (1 - middle.iteration / end.iteration)
    else:
        # A step's sample may hold gradients that an epoch's does not. So a lower level proves
        # nothing: memory has to be back where it was, or fall by as much as it rose.
        fall = earlier[-1] - end.live
        left = [rise - fall, *(level - min(earlier) for level in (end.live, *later[:1]))]
        if fall > allowed and (own := _rise_since_tracing(samples, end)):
            rise = own
            left.append(rise - fall)
        is_level = min(map(abs, left)) <= max(allowed, _LEFT_BY_AN_EPOCH * rise)
    # The epoch that is under way may rise as high as the others did, whose samples miss the top.
    is_usual = max(later[-1:], default=0) <= max(earlier) + rise / 2 + allowed
    return Freed("epoch", rise) if is_level and is_usual else None


def _rise_since_tracing(samples: list[Sample], end: Sample) -> float:
    """Tracing leaves memory behind, so an epoch's rise is estimated from the samples after it."""
    own = [s for s in samples if s.seconds < end.seconds and s.tracing == end.tracing]
    if not end.tracing or len(own) < 2:
        return 0.0
    rate = (own[-1].live - own[0].live) / (own[-1].iteration - own[0].iteration)
    return max(0.0, rate * own[-1].iteration / end.iteration)


def freed_by_its_call(loop: LoopRecord, diagnosis: Diagnosis | None) -> Freed | None:
    """What the call returns to its caller is freed from the call too."""
    if not (loop.returned and is_in_a_call(loop, diagnosis)):
        return None
    samples = loop.series.samples()
    start = samples[1]
    growth = max(sample.live for sample in samples) - start.live
    holder = diagnosis.leaks[0].holder if diagnosis and diagnosis.leaks else None
    is_local = holder is not None and holder.path[0].endswith("()")
    is_freed = loop.returned.live - start.live <= _LEFT_BY_A_CALL * growth
    return Freed("call", growth) if is_freed or is_local else None


def is_in_a_call(loop: LoopRecord, diagnosis: Diagnosis | None) -> bool:
    """Whether the growth may be what one library call needs while it runs."""
    notable = (
        (leak for leak in diagnosis.leaks if leak.share > _LEFT_BY_A_CALL) if diagnosis else ()
    )
    is_the_users = any(leak.known or (leak.holder and not leak.holder.library) for leak in notable)
    return loop.started.within is not None and not (loop.started.trains or is_the_users)
