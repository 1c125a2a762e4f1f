"""Where a job's memory went: rows that add up to what the process gained."""

from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge.phases import JudgedPhase
from memwatch.model import Phase, Result, Sample
from memwatch.model.job import START_UP
from memwatch.model.journal import Journal
from memwatch.units import format_size

_LARGE_UNJUDGED_GAIN, _LARGE_UNJUDGED_SHARE = 256 << 20, 0.25
"""Growth after the last loop that passes both is too large for the job to pass."""


def phase_table(journal: Journal, phases: Sequence[JudgedPhase]) -> list[Phase]:
    """A row for each judged phase, and for the time before, between and after them."""
    if not phases:
        return []
    rows: list[Phase] = []
    previous = journal.observed[0].sample if journal.observed else phases[0].loop.series.first

    def add_gap(name: str, end: Sample) -> None:
        nonlocal previous
        if end.seconds > previous.seconds:
            rows.append(
                Phase(name, end.seconds - previous.seconds, end.resident - previous.resident)
            )
            previous = end

    for phase in phases:
        add_gap("between loops" if rows else START_UP, phase.loop.series.first)
        name = f"{'loading: ' if phase.is_loading else ''}{phase.loop.started.description}"
        end = phase.loop.series.last
        # A leak that was freed again is shown up to its peak, and its release in the next row.
        if phase.result.verdict == "leak" and phase.result.unit == phase.loop.unit:
            samples = phase.loop.series.samples()
            end = next(s for s in samples if s.iteration >= phase.result.iterations)
        seconds, gain = max(0, end.seconds - previous.seconds), end.resident - previous.resident
        rows.append(Phase(name, seconds, gain, phase.result.verdict))
        previous = end
    add_gap("after the last loop", _last_sample(journal))
    return rows


def with_unjudged_growth(journal: Journal, phases: Sequence[JudgedPhase], result: Result) -> Result:
    """A job does not pass if it gained a great deal after its last loop."""
    if not phases or result.verdict in ("leak", "inconclusive"):
        return result
    judged = max((phase.loop.series.last for phase in phases), key=lambda sample: sample.seconds)
    gain = _last_sample(journal).live - judged.live
    if gain < max(_LARGE_UNJUDGED_GAIN, _LARGE_UNJUDGED_SHARE * judged.resident):
        return result
    summary = f"memory rose by {format_size(gain)} after the last loop, too briefly to judge"
    notes = [f"the loop itself showed: {result.summary}", *result.notes]
    return replace(result, verdict="inconclusive", summary=summary, notes=notes)


def _last_sample(journal: Journal) -> Sample:
    samples = [loop.series.last for loop in journal.sampled_loops()]
    samples += [event.sample for event in journal.observed]
    return max(samples, key=lambda sample: sample.seconds)
