"""The most memory that a process had, and the lines that had allocated it."""

from msgspec.structs import replace

from memwatch.model import Peak, Result
from memwatch.model.journal import Journal

_SUGGESTION = "run it again with --peak, to see which lines held the most memory at once"


def with_peak(result: Result, journal: Journal) -> Result:
    traced = journal.peaked.peak if journal.peaked else Peak(bytes=0)
    # The traced lines are those of the first process, so its peak stands beside them.
    parts = [journal, *(child.journal for child in journal.children.values() if not traced.sites)]
    samples = [loop.series.last for part in parts for loop in part.sampled_loops()]
    samples += [event.sample for part in parts for event in part.observed]
    most = max([traced.bytes, *(sample.peak or 0 for sample in samples)])
    if most:
        result = replace(result, peak=replace(traced, bytes=most))
    could_be_traced = not (journal.peaked or journal.soaked)
    if journal.was_killed and result.verdict != "leak" and could_be_traced:
        result = replace(result, notes=[*result.notes, _SUGGESTION])
    return result
