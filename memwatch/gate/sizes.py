"""The sizes that the gate compares, and how uncertain they are."""

import itertools

from memwatch.model import SIGNALS, BaselineEntry, Result

_MIB = 1 << 20
_SWINGS = 1.5
"""A gain is uncertain by this many swings of a sawtooth, whose low points the samples can miss."""


def size_of(result: Result) -> float:
    """What a result without a leak gained after its warm-up, even if that is too little to name."""
    if result.bounded_bytes is not None:
        return result.bounded_bytes
    levels = _levels(result, result.iterations // 2)
    return _MIB * round((min(levels) - min(_levels(result, 0))) / _MIB) if levels else 0


def size_to_compare(result: Result, old: BaselineEntry) -> float | None:
    """Measured as the baseline's size was. None if there is nothing to compare."""
    if old.unit is not None or result.bounded_bytes is None:
        return result.bounded_bytes
    if result.caps:  # format 1 holds the size of the caps alone
        return _size_of_caps(result)
    # Format 1 holds neither a size nor a peak where growth within the tolerance went on.
    was_growing = old.verdict == "clean" and old.peak_bytes is None
    return None if was_growing and (result.growth or result.tolerance) else result.bounded_bytes


def uncertainty_of(result: Result, size: float) -> float:
    if result.caps and size <= _size_of_caps(result):
        return 0  # the containers state their limits
    levels = _levels(result, result.iterations // 2)
    falls = (top - now for top, now in zip(itertools.accumulate(levels, max), levels, strict=True))
    noise = max((result.detection_limit or 0) * result.iterations, _SWINGS * max(falls, default=0))
    return noise + (growth_in(result, result.iterations) if not result.caps else 0)


def growth_in(result: Result, iterations: int) -> float:
    """The bytes that the result's steady growth adds in so many iterations."""
    return max(0, result.bytes_per_iteration * iterations) if result.growth else 0


def peak_of_job(result: Result) -> float | None:
    """From outside only resident memory can be read, and only at each sample."""
    private = max(result.peak.bytes if result.peak else 0, result.peak_bytes or 0)
    return private or max((sample.resident for sample in result.samples), default=None)


def _size_of_caps(result: Result) -> float:
    return sum(cap.limit * cap.bytes_per_item for cap in result.caps)


def _levels(result: Result, start: int) -> list[int]:
    """The deciding signal from an iteration on, without the warm-up or memwatch's own tracing."""
    if not SIGNALS[result.signal].is_memory:
        return []
    samples = (s for s in result.samples[1:] if s.iteration >= start and not s.is_traced)
    return [getattr(sample, result.signal) or 0 for sample in samples]
