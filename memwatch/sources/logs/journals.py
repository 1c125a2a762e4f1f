"""What was read from a log, as a journal for the judge."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from memwatch.judge.rate import Values
from memwatch.model import Instrument, LogFindings, Sample, SignalName
from memwatch.model.events import Limit, LogRead, LoopStarted, Sampled, Started
from memwatch.model.journal import Journal
from memwatch.model.series import CAPACITY
from memwatch.sources.logs.curves import RESOLUTION, RESOLUTION_SHARE
from memwatch.sources.logs.envelope import Points
from memwatch.sources.logs.falls import find_falls, runs_to_judge, shows_every_fall
from memwatch.sources.logs.ledger import Ledger
from memwatch.sources.logs.series import Series

# A file of samples does not name its allocator, so it gets the resolutions of glibc.
_SAVED_SAMPLES = Instrument("unknown", 4 << 10, resolution_per_thread=8 << 10)
_KILLED_LIMIT_SHARE = 0.9
"""A stated limit is believed unless the curve goes well above it."""


def ledger_journal(started: Started, ledger: Ledger, findings: LogFindings) -> Journal:
    """An allocation log counts its allocations, because it has no iterations."""
    (places, counts), size_curve = (points.lowest(CAPACITY) for points in ledger.levels())
    sizes = np.interp(places, *size_curve) if len(places) else places
    samples = [
        Sample(
            iteration=int(place), seconds=0, rss=0, heap=0, device=int(size), allocations=int(count)
        )
        for place, count, size in zip(places, counts, sizes, strict=True)
    ]
    journal = _allocations_journal(started, samples)
    journal.add(LogRead(findings))
    return journal


def curve_journal(
    started: Started, series: Series, counts: str | None, limit: float | None, findings: LogFindings
) -> Journal:
    """`counts` is what the positions count, or None for seconds. `limit` is the user's."""
    points, curve = series.points, series.curve
    peak = points.values.max(initial=0)
    if limit is None and curve.limit and curve.limit >= _KILLED_LIMIT_SHARE * peak:
        limit, source = curve.limit, "the card's memory" if curve.on_gpu else "the file's limit"
        started = replace(started, limit=Limit(limit, source))
    elif limit is None and curve.on_gpu:
        started = replace(started, limit=None)
    instrument = Instrument("log", curve_resolution(points), signals=("rss",))
    spacing = 1 if counts not in (None, "sample") else points.spacing

    def samples(at: Values, sizes: Values) -> list[Sample]:
        return [
            Sample(iteration=round(x / spacing), seconds=0 if counts else x, rss=int(size), heap=0)
            for x, size in zip((at - at[:1]).tolist(), sizes.tolist(), strict=True)
        ]

    journal, unit = Journal(started), counts or "sample"
    at, sizes = points.lowest(CAPACITY)
    _add_loop(journal, LoopStarted(1, unit, started.name, instrument), samples(at, sizes))
    falls = find_falls(points, series.restarts, instrument.resolution)
    for number, (start, end) in enumerate(runs_to_judge(points, list(falls)) if falls else (), 2):
        run_at, run_sizes = points.lowest(CAPACITY, start, end)
        first = max(0, round((run_at[0] - at[0]) / spacing))
        loop = LoopStarted(number, unit, "between falls", instrument, first=first)
        _add_loop(journal, loop, samples(run_at, run_sizes))
    journal.add(
        LogRead(findings, list(falls.values()), shows_every_fall(points, list(falls)), limit)
    )
    return journal


def curve_resolution(points: Points) -> int:
    level = np.median(points.lowest(CAPACITY)[1]) if len(points.at) else 0
    return max(RESOLUTION, int(RESOLUTION_SHARE * level))


def samples_journal(started: Started, samples: Sequence[Sample]) -> Journal:
    """It keeps every sample, as the journal of the run that wrote them did."""
    if not any(sample.heap for sample in samples) and samples[0].allocations is not None:
        return _allocations_journal(started, samples)
    journal = Journal(started, max(CAPACITY, len(samples)))
    _add_loop(journal, LoopStarted(1, "iteration", started.name, _SAVED_SAMPLES), samples)
    return journal


def _allocations_journal(started: Started, samples: Sequence[Sample]) -> Journal:
    sized = any(sample.device for sample in samples)
    signals: tuple[SignalName, ...] = ("device", "allocations") if sized else ("allocations",)
    journal, instrument = Journal(started), Instrument("log", 0, signals=signals)
    _add_loop(journal, LoopStarted(1, "allocation", started.name, instrument), samples)
    return journal


def _add_loop(journal: Journal, loop: LoopStarted, samples: Sequence[Sample]) -> None:
    journal.add(loop)
    for sample in samples:
        journal.add(Sampled(loop.loop, sample))
