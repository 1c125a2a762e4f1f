"""What a log showed, in words."""

import itertools
from collections.abc import Iterator, Sequence

from memwatch.model import AllocationGroup, Forecast, LogFindings
from memwatch.model.log_findings import CurveReading
from memwatch.reports.text import Row, sparkline
from memwatch.units import counted, format_duration, format_size

_MOST_GROUPS = 10
_MOST_NAMES = 8


def reading_rows(logs: Sequence[LogFindings]) -> Iterator[Row]:
    """What was read from one file, given the findings on each of its series."""
    log, curves = logs[0], [log.curve for log in logs if log.curve]
    allocations = "" if log.allocations is None else f", {counted(log.allocations, 'allocation')}"
    yield Row("read as", f"{log.format}, {counted(log.lines, 'line')}{allocations}")
    if not curves:
        return
    yield Row("time", curves[0].time)
    for index, curve in enumerate(curves):
        yield Row("" if index else "memory", _curve(curve))
    if left_out := curves[0].left_out:
        more = f" and {len(left_out) - _MOST_NAMES} more" if left_out[_MOST_NAMES:] else ""
        yield Row("not judged", f"{', '.join(left_out[:_MOST_NAMES])}{more}; see --column")
    for remark in curves[0].remarks:
        yield Row("assumed", remark)


def _curve(curve: CurveReading) -> str:
    series = f" of {curve.series}" if curve.series else ""
    span = "" if curve.seconds is None else f" over {format_duration(curve.seconds)}"
    return f"{curve.column}{series}, in {curve.unit}: {counted(curve.rows, 'sample')}{span}"


def log_rows(log: LogFindings) -> Iterator[Row]:
    yield from reading_rows([log])
    shown = log.groups[:_MOST_GROUPS]
    # A group without sizes sorts last, though it may be the very one that grows.
    shown += [group for group in log.groups[_MOST_GROUPS:] if group.bytes is None][:1]
    for index, group in enumerate(shown):
        yield Row("" if index else "not released", _group(group), is_code=True)
    if len(log.groups) > len(shown):
        yield Row("", f"and {counted(len(log.groups) - len(shown), 'smaller group')}; see --json")
    for oddity in log.oddities:
        yield Row(oddity.kind, f"{counted(oddity.count, 'line')}, first line {oddity.first_line:,}")


def forecast_row(forecast: Forecast) -> Row:
    limit = f"{forecast.source} ({format_size(forecast.limit)})"
    if not forecast.seconds:
        return Row("forecast", f"it is already past {limit}; see --limit")
    when = f"{format_duration(forecast.seconds)} after the last sample"
    return Row("forecast", f"at this rate {limit} is reached {when}")


def _group(group: AllocationGroup) -> str:
    size = "" if group.bytes is None else f", {format_size(group.bytes)}"
    at_end = (
        f" ({group.released_at_end:,} freed only as the log ends)" if group.released_at_end else ""
    )
    growth = sparkline([0, *itertools.accumulate(group.by_tenth)])[1:]
    return (
        f"{growth}  {group.count:,}{size}: {group.what}; first on line {group.first_line:,}{at_end}"
    )
