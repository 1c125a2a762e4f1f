"""What a log showed, in words."""

import itertools
from collections.abc import Iterator

from memwatch.model import AllocationGroup, Forecast, LogFindings
from memwatch.reports.text import Row, sparkline
from memwatch.units import counted, format_duration, format_size

_MOST_GROUPS = 10


def log_rows(log: LogFindings) -> Iterator[Row]:
    allocations = "" if log.allocations is None else f", {counted(log.allocations, 'allocation')}"
    yield Row("read as", f"{log.format}, {counted(log.lines, 'line')}{allocations}")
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
