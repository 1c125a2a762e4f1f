"""Which of a process's explanations is about the growth that a result reports."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from memwatch.judge.nesting import beside, finest_loop, iterations_per, shared_seconds
from memwatch.judge.thresholds import SAME_RATE
from memwatch.model import SIGNALS, Diagnosis, Result
from memwatch.model.diagnosis import NO_LINE
from memwatch.model.events import Explained
from memwatch.model.journal import Journal, LoopRecord, detail_of


def explanation_of(journal: Journal, loop: LoopRecord, result: Result) -> Diagnosis | None:
    """One from the stretch in which it grew, or from an earlier stretch with the same rate.

    One that was made in another loop of that time has to have the same rate too.
    """
    began = next(s.seconds for s in loop.series.samples() if s.iteration >= result.onset)
    found: list[tuple[tuple[bool, ...], bool, bool, int, Diagnosis]] = []
    for event in journal.explanations:
        is_own = (event.process, event.loop) == (loop.started.process, loop.started.loop)
        is_timely = began <= (event.seconds or 0)
        diagnosis = event.diagnosis if is_own else _in_unit_of(loop, result, event, journal)
        if diagnosis and journal.started.source == "job" and SIGNALS[result.signal].is_memory:
            diagnosis = _lasting_part(diagnosis, result)
        is_alike = diagnosis is not None and _has_the_rate(diagnosis, result)
        if diagnosis and is_timely + is_own + is_alike >= 2:
            found.append((detail_of(diagnosis), is_own, is_alike, len(found), diagnosis))
    return _with_earlier_lines(max(found)[-1], journal) if found else None


def _with_earlier_lines(diagnosis: Diagnosis, journal: Journal) -> Diagnosis:
    """A holder that still grows, at another rate, keeps the line that was once found for it."""
    first = diagnosis.leaks[0] if diagnosis.leaks else None
    if diagnosis.sites or not (first and first.holder) or journal.started.source != "job":
        return diagnosis
    earlier = (leak for event in reversed(journal.explanations) for leak in event.diagnosis.leaks)
    for leak in earlier:
        if leak.sites and leak.holder and leak.holder.expression == first.holder.expression:
            sites = _scaled(leak.sites, first.bytes_per_iteration / (leak.bytes_per_iteration or 1))
            return replace(
                diagnosis,
                sites=sites,
                leaks=[replace(first, sites=sites), *diagnosis.leaks[1:]],
                missing=[text for text in diagnosis.missing if text != NO_LINE],
            )
    return diagnosis


def latest_explanation(journal: Journal, loop: LoopRecord) -> Diagnosis | None:
    """From this run of the loop or of one beside it, whatever its rate."""
    events = (e for e in reversed(_in_or_beside(journal, loop)) if e.diagnosis.leaks)
    return next((e.diagnosis for e in events if (e.seconds or 0) >= loop.period[0]), None)


def earlier_cause(journal: Journal, loop: LoopRecord) -> list[str]:
    """A note on the line that was found before the growth changed, if there is one."""
    found = (event.diagnosis for event in _in_or_beside(journal, loop))
    return [
        f"before that, memory grew at another rate, from {leak.sites[0].file}:{leak.sites[0].line}"
        + (f", held by {leak.holder.expression}" if leak.holder else "")
        for leak in [leak for each in found for leak in each.leaks[:1] if leak.sites][-1:]
    ]


def _in_or_beside(journal: Journal, loop: LoopRecord) -> list[Explained]:
    numbers = {each.started.loop for each in (loop, *beside(journal, loop))}
    return [event for event in journal.explanations if event.loop in numbers]


def _lasting_part(diagnosis: Diagnosis, result: Result) -> Diagnosis | None:
    """Without the causes that have since been flushed, or have stopped.

    Those were traced at a rate far above the one that lasted.
    """
    rate = result.bytes_per_iteration
    leaks = [leak for leak in diagnosis.leaks if leak.bytes_per_iteration < 2 * SAME_RATE * rate]
    if len(leaks) == len(diagnosis.leaks):
        return diagnosis
    if not leaks:
        return None
    traced = sum(leak.bytes_per_iteration for leak in leaks)
    sites = {(site.file, site.line): site for leak in reversed(leaks) for site in leak.sites}
    return replace(
        diagnosis,
        leaks=[replace(leak, share=leak.bytes_per_iteration / max(rate, traced)) for leak in leaks],
        sites=sorted(sites.values(), key=lambda site: -site.bytes_per_iteration),
        retained_by=next((leak.holder.path for leak in leaks if leak.holder), []),
        explained_share=min(1.0, traced / rate),
    )


def _has_the_rate(diagnosis: Diagnosis, result: Result) -> bool:
    traced = sum(leak.bytes_per_iteration for leak in diagnosis.leaks)
    rates = (traced, traced / (diagnosis.explained_share or 1))
    # Growth that comes in bursts has a wide interval, and a rough rate in any trace.
    now = result.bytes_per_iteration
    most = max(now, result.interval[1])
    return any(rate < SAME_RATE * most and now < SAME_RATE * rate for rate in rates)


def _in_unit_of(
    loop: LoopRecord, result: Result, event: Explained, journal: Journal
) -> Diagnosis | None:
    other = journal.loops.get((event.process, event.loop))
    if not (other and other.latest and other.pace):
        return None
    is_before_the_end = (event.seconds or 0) <= loop.period[1] + 2 * loop.pace
    if not (is_before_the_end or shared_seconds(loop, other) > other.seconds / 2):
        return None
    factor, found = iterations_per(loop, other), event.diagnosis
    traced = sum(leak.bytes_per_iteration for leak in found.leaks)
    # A few rounds within a burst of growth give its causes and their shares, but not its rate.
    if traced and finest_loop(journal, loop) is other:
        factor = result.bytes_per_iteration * (found.explained_share or 1) / traced
    scaled: Diagnosis = _scaled(found, factor)
    return scaled


def _scaled(value: Any, factor: float) -> Any:
    if isinstance(value, list):
        return [_scaled(item, factor) for item in value]
    if not isinstance(value, Struct):
        return value
    fields = {
        name: field * factor if field and name.endswith("per_iteration") else _scaled(field, factor)
        for name, field in asdict(value).items()
    }
    return replace(value, **fields)
