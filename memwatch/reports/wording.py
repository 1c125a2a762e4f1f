"""A result in words. Every format shows these same rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memwatch.result import SIGNALS, Diagnosis, Grower, Holder, Leak, Remedy, Result, Site
from memwatch.units import counted, format_number, format_size

_MOST_SITES = 3


class Row(NamedTuple):
    label: str
    text: str


def verdict_label(result: Result) -> str:
    return f"{result.verdict} ({result.accepted})" if result.accepted else result.verdict


def growth_label(result: Result) -> str:
    """Growth an iteration, short enough for a table."""
    if result.verdict == "error" or not result.samples:
        return ""
    if result.verdict == "leak" and not SIGNALS[result.signal].is_memory:
        rate = next((g.per_iteration for g in result.growth if g.signal == result.signal), 0)
        return counted(rate, SIGNALS[result.signal].unit)
    if result.verdict in ("leak", "inconclusive") or result.growth:
        return format_size(result.bytes_per_iteration)
    return f"< {format_size(result.detection_limit or 0)}"


def tally(results: Sequence[Result]) -> str:
    counts = Counter(verdict_label(result) for result in results)
    return ", ".join(f"{count} {label}" for label, count in counts.most_common()) or "no results"


def place(site: Site) -> str:
    return f"{site.file}:{site.line}"


def detail_rows(result: Result) -> list[Row]:
    """All that follows the verdict and its summary."""
    rows = list(_leak_rows(result)) if result.verdict == "leak" else []
    if result.accepted == "expected" and result.expected:
        rows.append(Row("expected", result.expected.reason))
    if result.failure and result.verdict != "error":
        rows.append(Row("then failed", result.failure.cause))
    if result.diagnosis:
        rows += _diagnosis_rows(result, result.diagnosis)
    rows += [Row("over limit", violation) for violation in result.violations]
    return rows + [Row("note", note) for note in result.notes]


def plain_text(result: Result) -> str:
    rows = detail_rows(result)
    width = max((len(row.label) for row in rows), default=0)
    lines = [f"{verdict_label(result)}  {result.name}  {result.summary}"]
    return "\n".join(lines + [f"  {row.label:{width}}  {row.text}" for row in rows])


def _leak_rows(result: Result) -> Iterator[Row]:
    signal = SIGNALS[result.signal].label
    if result.bytes_per_hour and SIGNALS[result.signal].is_memory:
        signal += f", {format_size(result.bytes_per_hour)} in an hour of this loop"
    yield Row("signal", f"{signal}; RSS {format_size(result.rss_growth, signed=True)} in the run")
    others = [
        f"{SIGNALS[growth.signal].label} by "
        + (format_size if growth.unit == "byte" else format_number)(growth.per_iteration)
        for growth in result.growth
        if growth.signal != result.signal and not _mirrors(growth.signal, result.signal)
    ]
    if others:
        yield Row("also grows", f"{', '.join(others)} an iteration")


def _mirrors(signal: str, deciding: str) -> bool:
    """Whether a signal only shows the deciding one's memory again."""
    return signal == "python_heap" or (deciding, signal) in (("device", "heap"), ("heap", "device"))


def _diagnosis_rows(result: Result, diagnosis: Diagnosis) -> Iterator[Row]:
    for number, leak in enumerate(diagnosis.leaks, 1):
        if len(diagnosis.leaks) > 1:
            size = f"{format_size(leak.bytes_per_iteration)} an iteration, {_percent(leak.share)}"
            yield Row(
                f"leak {number} of {len(diagnosis.leaks)}", size if leak.bytes_per_iteration else ""
            )
        yield from _one_leak_rows(leak)
    if diagnosis.explained_share is not None and diagnosis.leaks:
        share = _percent(diagnosis.explained_share)
        yield Row("explained", f"what was traced comes to {share} of the measured growth")
    for remedy in diagnosis.remedies:
        yield _remedy_row(remedy, "of RSS " if result.verdict == "fragmentation" else "")
    for missing in diagnosis.missing:
        yield Row("missing", missing)


def _one_leak_rows(leak: Leak) -> Iterator[Row]:
    for index, site in enumerate(leak.sites[:_MOST_SITES]):
        share = site.bytes_per_iteration / (leak.bytes_per_iteration or 1)
        part = f"  ({_percent(share)})" if len(leak.sites) > 1 else ""
        yield Row("" if index else "allocated at", f"{place(site)}   {site.source}{part}")
    if leak.native_frames:
        names = (frame.removeprefix("tensorflow::") for frame in leak.native_frames)
        yield Row("through", " > ".join(names))
    for index, grower in enumerate(leak.grows):
        yield Row("" if index else "what grows", _grower(grower))
    if leak.holder or leak.unheld:
        yield Row("held by", _holder(leak.holder) if leak.holder else leak.unheld)
    if leak.known:
        whose = "this is TensorFlow's" if leak.known.fault == "tensorflow" else "a known pitfall"
        yield Row("known", f"{whose} ({leak.known.name}): {leak.known.cause}")
    if leak.advice:
        yield Row("try", leak.advice)


def _grower(grower: Grower) -> str:
    each = f", {format_size(grower.bytes_each)} each" if grower.bytes_each else ""
    detail = f" ({grower.detail})" if grower.detail else ""
    return f"{grower.what}: +{format_number(grower.per_iteration)} an iteration{each}{detail}"


def _holder(holder: Holder) -> str:
    items = holder.items_per_iteration
    growth = f"+{counted(items, 'item')} an iteration" if items else "growing"
    return f"{holder.expression}  ({holder.kind}, {growth})"


def _remedy_row(remedy: Remedy, of_what: str) -> Row:
    if remedy.bytes_per_iteration is None:
        return Row("tried", f"could not be measured: {remedy.action}")
    left = f"{format_size(remedy.bytes_per_iteration)} {of_what}an iteration left"
    outcome = {"stopped": "it worked", "reduced": "it helped"}.get(remedy.outcome, "no help")
    return Row("tried", f"{remedy.action}: {outcome}, {left}")


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"
