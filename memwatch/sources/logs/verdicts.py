"""Logs and curves, put before the same judge as a run's samples."""

import itertools
import statistics

import numpy as np
from msgspec.structs import replace

from memwatch.judge.exit import length_before_exit
from memwatch.judge.verdict import judge
from memwatch.model import Instrument, LogFindings, Result, Sample, SignalName
from memwatch.sources.logs.envelope import Envelope
from memwatch.sources.logs.ledger import Ledger
from memwatch.units import counted

_FEWEST_ALLOCATIONS = 20
_RSS_RESOLUTION = 4 << 20
_RSS_SHARE = 0.01
_MOST_RESTARTS = 12
_Points = list[tuple[float, float]]


def judge_ledger(name: str, ledger: Ledger, findings: LogFindings, tolerance: float) -> Result:
    """A log's clock is its allocations."""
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
    instrument = Instrument("log", 0, signals=signals)
    result = judge(name, samples, instrument, tolerance=tolerance, unit="allocation")
    result = replace(result, log=findings)
    left = len(ledger.live)
    if not ledger.allocations:
        return replace(
            result, summary="it has releases, but no allocation to pair them with", notes=[]
        )
    if not findings.groups and result.verdict != "leak":
        summary = f"all {counted(ledger.allocations, 'allocation')} were released"
        return replace(result, verdict="clean", summary=summary, notes=[])
    if ledger.allocations < _FEWEST_ALLOCATIONS:
        summary = (
            f"{left:,} of {counted(ledger.allocations, 'allocation')} never released, "
            "in a log too short to tell a leak from memory in use"
        )
        return replace(result, verdict="inconclusive", summary=summary, growth=[], notes=[])
    return result


def judge_curve(name: str, curve: Envelope, findings: LogFindings, tolerance: float) -> Result:
    points = curve.points()
    del points[length_before_exit([size for _, size in points]) :]
    lives = _split_at_restarts(points)
    result = _judged(name, points, curve.spacing, tolerance)
    if result.verdict != "leak" and 1 < len(lives) <= _MOST_RESTARTS:
        longest = _judged(name, max(lives, key=len), curve.spacing, tolerance)
        if longest.verdict == "leak":
            result = _between_falls(longest, len(lives) - 1, len(max(lives, key=len)) / len(points))
    note = "a curve cannot tell live memory from fragmentation, or name a line; `memwatch run` can"
    return replace(
        result, log=findings, notes=[*result.notes, *([note] if result.exit_code else [])]
    )


def _between_falls(leak: Result, falls: int, share: float) -> Result:
    fell = f"memory fell by over half {counted(falls, 'time')}"
    if falls == 1 and share > 0.5:
        return replace(
            leak, notes=[*leak.notes, f"{fell}, as at a restart; the longer part was judged"]
        )
    summary = f"{fell}, and grew steadily in between: {leak.summary}"
    note = "if those were restarts, this is a leak; diagnose the part between two of them"
    return replace(leak, verdict="inconclusive", summary=summary, notes=[note])


def _judged(name: str, points: _Points, spacing: float, tolerance: float) -> Result:
    start = points[0][0] if points else 0
    by_place = {round((at - start) / spacing): (at - start, size) for at, size in points}
    samples = [
        Sample(iteration=place, seconds=seconds, rss=int(size), heap=0)
        for place, (seconds, size) in by_place.items()
    ]
    level = statistics.median(size for _, size in points) if points else 0
    instrument = Instrument("log", max(_RSS_RESOLUTION, int(_RSS_SHARE * level)), signals=("rss",))
    return judge(name, samples, instrument, tolerance=tolerance, unit="sample")


def _split_at_restarts(points: _Points) -> list[_Points]:
    falls = [i for i in range(1, len(points)) if points[i][1] < points[i - 1][1] / 2]
    return [points[a:b] for a, b in itertools.pairwise([0, *falls, len(points)])]
