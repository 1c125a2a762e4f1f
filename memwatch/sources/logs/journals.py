"""What was read from a log, as a journal for the judge."""

import statistics
from collections.abc import Iterable

import numpy as np

from memwatch.judge import thresholds
from memwatch.model import Instrument, LogFindings, Sample, SignalName
from memwatch.model.events import LogRead, LoopStarted, Sampled, Started
from memwatch.model.journal import Journal
from memwatch.sources.logs.envelope import Envelope
from memwatch.sources.logs.ledger import Ledger

# A file of samples does not name its allocator, so it gets the resolutions of glibc.
_SAVED_SAMPLES = Instrument("unknown", 4 << 10, resolution_per_thread=8 << 10)


def ledger_journal(started: Started, ledger: Ledger, findings: LogFindings) -> Journal:
    """An allocation log counts its allocations, because it has no iterations."""
    counts, sizes = ledger.counts.points(), ledger.sizes.points()
    places = [place for place, _ in counts]
    size_at = np.interp(places, [at for at, _ in sizes] or [0], [size for _, size in sizes] or [0])
    samples = [
        Sample(
            iteration=int(place), seconds=0, rss=0, heap=0, device=int(size), allocations=int(count)
        )
        for (place, count), size in zip(counts, size_at, strict=True)
    ]
    sized = any(sample.device for sample in samples)
    signals: tuple[SignalName, ...] = ("device", "allocations") if sized else ("allocations",)
    journal = _journal(started, "allocation", Instrument("log", 0, signals=signals), samples)
    journal.add(LogRead(findings))
    return journal


def curve_journal(started: Started, curve: Envelope, findings: LogFindings) -> Journal:
    points = curve.points()
    start = points[0][0] if points else 0
    samples = [
        Sample(
            iteration=round((at - start) / curve.spacing), seconds=at - start, rss=int(size), heap=0
        )
        for at, size in points
    ]
    level = statistics.median(size for _, size in points) if points else 0
    resolution = max(thresholds.CURVE_RESOLUTION, int(thresholds.CURVE_RESOLUTION_SHARE * level))
    journal = _journal(started, "sample", Instrument("log", resolution, signals=("rss",)), samples)
    journal.add(LogRead(findings))
    return journal


def samples_journal(started: Started, samples: Iterable[Sample]) -> Journal:
    return _journal(started, "iteration", _SAVED_SAMPLES, samples)


def _journal(
    started: Started, unit: str, instrument: Instrument, samples: Iterable[Sample]
) -> Journal:
    journal = Journal(started)
    journal.add(LoopStarted(1, unit, started.name, instrument))
    for sample in samples:
        journal.add(Sampled(1, sample))
    return journal
