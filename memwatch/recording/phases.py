"""Which of a job's loops speak for it."""

from memwatch.model import FEWEST_EPOCHS
from memwatch.recording.journal import Journal, LoopRecord

_FEWEST_QUICK_ITERATIONS = 30
_SLOW_SECONDS = 0.3
_AMPLE_EPOCHS = 6
_LEAST_SHARE = 0.2
# Of two loops over the same time, the coarser one compares more alike moments.
_PREFERENCE = {"epoch": 1.0, "batch": 0.5, "second": 0.3}
_USUAL_PREFERENCE = 0.8


def phases(journal: Journal) -> list[LoopRecord]:
    """One loop for each part of the job. A brief part counts only if the job ended in it."""
    chosen: list[LoopRecord] = []
    for loop in sorted(filter(can_be_judged, journal.loops.values()), key=_weight, reverse=True):
        if all(shared_seconds(loop, other) <= loop.seconds / 2 for other in chosen):
            chosen.append(loop)
    if not chosen:
        return []
    finished = journal.ended and not journal.ended.failure
    last = None if finished else max(chosen, key=lambda loop: loop.period[1])
    longest = max(loop.seconds for loop in chosen)
    return [loop for loop in chosen if loop is last or loop.seconds >= _LEAST_SHARE * longest]


def can_be_judged(loop: LoopRecord) -> bool:
    if len(loop.series) <= FEWEST_EPOCHS:
        return False
    iterations = loop.series.last.iteration
    if loop.found.unit not in ("batch", "call") or iterations >= _FEWEST_QUICK_ITERATIONS:
        return True
    return loop.found.unit == "call" and loop.seconds >= _SLOW_SECONDS * iterations


def shared_seconds(one: LoopRecord, other: LoopRecord) -> float:
    starts, ends = zip(one.period, other.period, strict=True)
    return float(min(ends) - max(starts))


def _weight(loop: LoopRecord) -> float:
    preference = _PREFERENCE.get(loop.found.unit, _USUAL_PREFERENCE)
    return loop.seconds * preference / (1 if len(loop.series) >= _AMPLE_EPOCHS else 10)
