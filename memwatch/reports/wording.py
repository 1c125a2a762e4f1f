"""A result in words. Every format shows these same rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from memwatch.cells import format_place
from memwatch.model import (
    SIGNALS,
    WORST_FIRST,
    Comparison,
    Diagnosis,
    Environment,
    Grower,
    Holder,
    Leak,
    Remedy,
    Result,
    Run,
    Site,
)
from memwatch.reports import bisect_wording, job_wording
from memwatch.reports.log_wording import forecast_row, log_rows
from memwatch.reports.process_wording import process_rows
from memwatch.reports.resident_wording import impact_row, peak_rows, rss_rows
from memwatch.reports.text import Row, one_line
from memwatch.units import counted, format_number, format_size

_WHOSE = {
    "tensorflow": "this is TensorFlow's",
    "torch": "this is PyTorch's",
    "jax": "this is JAX's",
    "usage": "a known pitfall",
}
_MOST_SITES = 3
_MOST_NAMES = 8
_ESSENTIAL = ("route", "task", "allocated at", "held by", "try", "forecast")
_ALL_OF_IT, _TOO_MUCH = 0.8, 1.5
"""The traced growth as a share of the measured growth."""


def outcome(run: Run) -> str:
    if run.interrupted:
        return "interrupted"
    if run.bisect:
        return bisect_wording.headline(run.bisect)
    return {0: "passed", 4: "inconclusive"}.get(run.exit_code, "failed")


def versions(run: Run) -> str:
    known = ((field, getattr(run.environment, field)) for field in Environment.__struct_fields__)
    return ", ".join(f"{field} {value}" for field, value in known if value)


def tone(result: Result) -> Literal["bad", "wary", "good"]:
    if result.exit_code and result.verdict != "inconclusive":
        return "bad"
    return "good" if result.verdict in ("clean", "bounded") else "wary"


def worst_first(results: Sequence[Result]) -> list[Result]:
    def rank(result: Result) -> tuple[bool, int, float]:
        rate = result.bytes_per_iteration if result.verdict == "leak" else 0
        return not result.exit_code, WORST_FIRST.index(result.verdict), -rate

    return sorted(results, key=rank)


def verdict_label(result: Result) -> str:
    if result.regressions:
        return f"{result.verdict} (regressed)"
    remark = "over limit" if result.violations else result.accepted
    return f"{result.verdict} ({remark})" if remark else result.verdict


def growth_label(result: Result) -> str:
    """The growth per iteration, short enough for a table."""
    if result.verdict == "error" or not (result.samples or result.verdict == "leak"):
        return ""
    if result.verdict == "leak" and not SIGNALS[result.signal].is_memory:
        rate = next((g.per_iteration for g in result.growth if g.signal == result.signal), 0)
        return counted(rate, SIGNALS[result.signal].unit)
    if result.verdict in ("leak", "inconclusive") or result.growth:
        return ("> " if result.lower_bound else "") + format_size(result.bytes_per_iteration)
    return f"< {format_size(result.detection_limit)}" if result.detection_limit else ""


def rate_heading(results: Sequence[Result]) -> str:
    units = {result.per_unit for result in results}
    return units.pop() if len(units) == 1 else "growth"


def rss_label(result: Result) -> str:
    has_rss = result.samples and result.samples[0].rss
    return format_size(result.rss_growth, signed=True) if has_rss else ""


def tally(results: Sequence[Result]) -> str:
    counts = Counter(verdict_label(result) for result in results)
    return ", ".join(f"{count} {label}" for label, count in counts.most_common()) or "no results"


def place(site: Site) -> str:
    return format_place(site.file, site.line)


def detail_rows(result: Result) -> list[Row]:
    """All that follows the verdict and its summary."""
    rows = [Row("regression", regression) for regression in result.regressions]
    if result.job:
        rows += job_wording.job_rows(result, result.job)
    rows += rss_rows(result)
    if result.verdict == "leak":
        rows += _leak_rows(result)
    is_step = result.unit == "iteration" and result.is_measured and not result.job
    if is_step and result.verdict == "leak" and SIGNALS[result.signal].is_memory:
        rows.append(impact_row(result))
    if result.job and result.job.route:
        rows.append(Row("task" if result.unit == "task" else "route", result.job.route, True))
    if result.accepted == "expected" and result.expected:
        rows.append(Row("expected", result.expected.reason))
    if result.failure and result.verdict != "error":
        rows.append(Row("ended", result.failure.cause))
    if result.diagnosis:
        rows += _diagnosis_rows(result, result.diagnosis)
    if result.forecast and result.job:
        rows.append(job_wording.job_forecast_row(result, result.job, result.forecast))
    elif result.forecast and not (is_step and result.verdict == "leak"):
        rows.append(forecast_row(result.forecast))
    if result.peak and result.is_measured and not result.performance:
        rows += peak_rows(result.peak, result.job)
    if result.performance:
        rows += job_wording.performance_rows(result, result.performance)
    rows += process_rows(result.processes)
    rows += job_wording.phase_rows(result)
    rows += job_wording.call_rows(result.calls)
    if result.log:
        rows += log_rows(result.log)
    rows += [Row("over limit", violation) for violation in result.violations]
    return rows + [Row("note", note) for note in result.notes]


def comparison_rows(comparison: Comparison) -> list[Row]:
    rows = [Row("versions", difference) for difference in comparison.environment]
    missing = [change.name for change in comparison.changes if change.kind == "missing"]
    rows += [
        Row(change.kind, f"{change.name}: {change.detail}")
        for change in comparison.changes
        if change.kind != "missing"
    ]
    if missing:
        more = f" and {len(missing) - _MOST_NAMES} more" if len(missing) > _MOST_NAMES else ""
        names = ", ".join(missing[:_MOST_NAMES])
        rows.append(Row("missing", f"in the baseline, but not run: {names}{more}"))
    if not any(
        change.kind in ("regression", "error", "inconclusive") for change in comparison.changes
    ):
        rows.append(
            Row("result", f"no regression (sizes and peaks may rise by {comparison.margin:.0%})")
        )
    return rows


def failure_text(result: Result) -> str:
    """The user's traceback, and what the scenario printed last."""
    if not result.failure or result.failure.kind == "target":
        return ""
    output = result.failure.output.rstrip()
    parts = (result.failure.traceback.rstrip(), output and f"Its last output:\n{output}")
    return "\n".join(filter(None, parts))


def aligned(rows: Sequence[Row], indent: str = "") -> str:
    width = max((len(row.label) for row in rows), default=0)
    return "\n".join(f"{indent}{row.label:{width}}  {one_line(row.text)}" for row in rows)


def plain_text(result: Result, *, brief: bool = False) -> str:
    headline = one_line(f"{verdict_label(result)}  {result.name}  {result.summary}")
    rows = [row for row in detail_rows(result) if not brief or row.label in _ESSENTIAL]
    return f"{headline}\n{aligned(rows, '  ')}".rstrip()


def _leak_rows(result: Result) -> Iterator[Row]:
    on_gpu = result.log and result.log.curve and result.log.curve.on_gpu
    signal = "GPU memory" if on_gpu else SIGNALS[result.signal].label
    if result.bytes_per_hour and SIGNALS[result.signal].is_memory and not result.job:
        hour = "per hour of this loop" if result.is_measured else "per hour"
        signal += f", {format_size(result.bytes_per_hour)} {hour}"
    yield Row(
        "signal", f"{signal}; RSS {rss_label(result)} in the run" if result.is_measured else signal
    )
    others = [
        f"{SIGNALS[growth.signal].label} by "
        + (format_size if growth.unit == "byte" else format_number)(growth.per_iteration)
        for growth in result.growth
        if growth.signal != result.signal and not _mirrors(growth.signal, result.signal)
    ]
    if others:
        yield Row("also grows", f"{', '.join(others)} {result.per_unit}")


def _mirrors(signal: str, deciding: str) -> bool:
    """Whether a signal only shows the deciding one's memory again."""
    return signal == "python_heap" or (deciding, signal) in (("device", "heap"), ("heap", "device"))


def _diagnosis_rows(result: Result, diagnosis: Diagnosis) -> Iterator[Row]:
    helped = [remedy for remedy in diagnosis.remedies if remedy.outcome in ("stopped", "reduced")]
    helped.sort(key=lambda remedy: (remedy.outcome != "stopped", remedy.bytes_per_iteration))
    # What was measured comes before the advice, which was not.
    measured = [_remedy_row(remedy, result) for remedy in helped]
    for number, leak in enumerate(diagnosis.leaks, 1):
        if len(diagnosis.leaks) > 1:
            size = (
                f"{format_size(leak.bytes_per_iteration)} {result.per_unit}, {_percent(leak.share)}"
            )
            yield Row(
                f"leak {number} of {len(diagnosis.leaks)}", size if leak.bytes_per_iteration else ""
            )
        yield from _one_leak_rows(leak, result.per_unit)
    yield from measured
    for number, leak in enumerate(diagnosis.leaks, 1):
        which = f"for leak {number}: " if len(diagnosis.leaks) > 1 else ""
        if leak.advice:
            yield Row("try", which + leak.advice)
    if diagnosis.explained_share is not None and diagnosis.leaks:
        yield Row("explained", _explained(diagnosis.explained_share))
    for remedy in diagnosis.remedies:
        if remedy not in helped:
            yield _remedy_row(remedy, result)
    for missing in diagnosis.missing:
        yield Row("missing", missing)


def _explained(share: float) -> str:
    if share > _TOO_MUCH:
        return "tracing also saw memory that is freed later, so the sizes above are too large"
    text = f"the traced growth is {_percent(share)} of the measured growth"
    return text if share >= _ALL_OF_IT else f"{text}; the cause of the rest is unknown"


def _one_leak_rows(leak: Leak, per_unit: str) -> Iterator[Row]:
    for index, site in enumerate(leak.sites[:_MOST_SITES]):
        share = site.bytes_per_iteration / (leak.bytes_per_iteration or 1)
        part = f"  ({_percent(share)})" if len(leak.sites) > 1 else ""
        yield Row("" if index else "allocated at", f"{place(site)}   {site.source}{part}", True)
    if leak.native_frames:
        names = (frame.removeprefix("tensorflow::") for frame in leak.native_frames)
        yield Row("through", " > ".join(names), True)
    for index, grower in enumerate(leak.grows):
        yield Row("" if index else "what grows", _grower(grower, per_unit))
    if leak.holder or leak.unheld:
        held_by = _holder(leak.holder, per_unit) if leak.holder else leak.unheld
        yield Row("held by", held_by, bool(leak.holder))
    if leak.holder and leak.holder.keys:
        yield Row("newest keys", ", ".join(leak.holder.keys), True)
    if leak.keeps:
        yield Row("keeps alive", leak.keeps)
    if leak.known:
        whose = _WHOSE[leak.known.fault]
        yield Row("known", f"{whose} ({leak.known.name}): {leak.known.cause}")
    if leak.package:
        yield Row("package", f"{leak.package.name} {leak.package.version}")
    if leak.bug_report:
        yield Row("bug report", leak.bug_report)
    if not (leak.known or leak.holder or leak.advice):
        yield Row("cause", "unknown: it matches no known leak, and has no holder")


def _grower(grower: Grower, per_unit: str) -> str:
    each = f", {format_size(grower.bytes_each)} each" if grower.bytes_each else ""
    detail = f" ({grower.detail})" if grower.detail else ""
    return f"{grower.what}: +{format_number(grower.per_iteration)} {per_unit}{each}{detail}"


def _holder(holder: Holder, per_unit: str) -> str:
    items = holder.items_per_iteration
    growth = f"+{counted(items, 'item')} {per_unit}" if items else "growing"
    whose = f" of {holder.library}" if holder.library else ""
    return f"{holder.expression}  ({holder.kind}{whose}, {growth})"


def _remedy_row(remedy: Remedy, result: Result) -> Row:
    of_what = "of freed RSS " if remedy.of_rss or result.verdict == "fragmentation" else ""
    if remedy.bytes_per_iteration is None:
        return Row("tried", f"could not be measured: {remedy.action}")
    left = f"{format_size(remedy.bytes_per_iteration)} {of_what}per iteration left"
    outcome = {"stopped": "it worked", "reduced": "it helped"}.get(remedy.outcome, "no help")
    return Row("tried", f"{remedy.action}: {outcome}, {left}")


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"
