"""Each process's memory over the whole job, and the peak of all processes together."""

from memwatch.model import Sample, SignalName
from memwatch.model.journal import Journal
from memwatch.model.processes import Point
from memwatch.model.series import CAPACITY, thin


def curve_of(journal: Journal, signal: SignalName) -> list[Point]:
    """The samples of all its loops, in the order in which they were taken."""
    points = [
        Point(s.seconds, loop.unit, s.iteration, s.rss, _own_live(s), getattr(s, signal))
        for loop in journal.sampled_loops()
        for s in loop.series.samples()
    ]
    points.sort(key=lambda point: point.seconds)
    if len(points) <= CAPACITY:
        return points
    return [*(points[i] for i in thin([p.seconds for p in points[:-1]], CAPACITY - 1)), points[-1]]


def total_peak(journal: Journal) -> int:
    """Of private memory. Each process keeps the size of its last sample until it ends."""
    changes = [(s.seconds, 0, _private(s)) for s in _samples(journal)]
    for number, child in journal.children.items():
        shared = child.started.inherited - (child.copied.bytes if child.copied else 0)
        samples = _samples(child.journal)
        changes += [(s.seconds, number, max(0, _private(s) - shared)) for s in samples]
        if child.ended and samples:
            changes.append((max(child.ended.seconds, *(s.seconds for s in samples)), number, 0))
    sizes: dict[int, int] = {}
    total = peak = 0
    for _, number, size in sorted(changes, key=lambda change: change[0]):
        total += size - sizes.get(number, 0)
        sizes[number], peak = size, max(peak, total)
    parts = (journal, *(child.journal for child in journal.children.values()))
    # A process's own peak may lie between two samples.
    return max([peak, *(s.peak or 0 for part in parts for s in _samples(part))])


def _samples(journal: Journal) -> list[Sample]:
    samples = [sample for loop in journal.sampled_loops() for sample in loop.series.samples()]
    return samples + [event.sample for event in journal.observed]


def _private(sample: Sample) -> int:
    return min(sample.rss - (sample.file_pages or 0), sample.peak or sample.rss)


def _own_live(sample: Sample) -> int:
    return sample.live - (sample.child_memory or 0)
