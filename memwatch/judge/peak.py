"""The most memory that a process had, and the lines that had allocated it."""

from msgspec.structs import replace

from memwatch.model import Peak, Result
from memwatch.model.journal import Journal

_SUGGESTION = "run it again with --peak, to see which lines held the most memory at once"


def with_peak(result: Result, journal: Journal) -> Result:
    samples = [loop.series.last for loop in journal.sampled_loops()]
    samples += [event.sample for event in journal.observed]
    traced = journal.peaked.peak if journal.peaked else Peak(bytes=0)
    most = max([traced.bytes, *(sample.peak or 0 for sample in samples)])
    if most:
        result = replace(result, peak=replace(traced, bytes=most))
    could_be_traced = not (journal.peaked or journal.soaked)
    if journal.was_killed and result.verdict != "leak" and could_be_traced:
        result = replace(result, notes=[*result.notes, _SUGGESTION])
    return result
