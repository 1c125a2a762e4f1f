"""What RSS was made of, and what a rate comes to, in words."""

from collections.abc import Iterator

from memwatch.model import SIGNALS, Job, Peak, Result, RssKind
from memwatch.reports.text import Row
from memwatch.units import counted, format_duration, format_size

_PARTS: dict[RssKind, str] = {
    "first_epoch": "one-time costs at the start",
    "live": "live heap",
    "freed": "freed memory that the allocator keeps",
    "mapped": "anonymous mappings",
    "files": "pages of memory-mapped files, which the system can drop and read again",
    "children": "child processes, on top of this one's RSS",
    "unexplained": "unexplained, such as memory that was reserved earlier",
}
_LEAST_PART_SHARE = 0.02
_MOST_PEAK_SITES = 5
_TYPICAL_LENGTH = 10_000
_TRACED_SHARE = 0.5


def rss_rows(result: Result) -> Iterator[Row]:
    """The largest part comes first. A job's phases say what its start-up took."""
    parts = result.rss_parts
    if not parts or (parts[0].kind == "first_epoch" and result.verdict != "leak"):
        return
    shown = [
        part
        for part in parts
        if abs(part.bytes) >= _LEAST_PART_SHARE * parts[0].bytes or part.kind == "live"
    ]
    yield Row("RSS", f"{format_size(result.rss_growth, signed=True)} while it was measured:")
    for part in shown:
        name = _PARTS[part.kind]
        if part.file:
            name += f"; most are of {part.file}"
        if part.kind == "unexplained" and part.bytes < 0:
            name = "given back to the system"
        yield Row("", f"{format_size(part.bytes, signed=True):>10}  {name}")


def impact_row(result: Result) -> Row:
    """For a step, whose job may have any length."""
    rate, forecast = result.bytes_per_iteration, result.forecast
    least = "at least " if result.lower_bound else ""
    text = f"{counted(_TYPICAL_LENGTH, result.unit)} add {least}"
    text += format_size(_TYPICAL_LENGTH * rate)
    if forecast and forecast.seconds and SIGNALS[result.signal].is_memory:
        left = forecast.seconds * (result.bytes_per_hour or 0) / 3600 / rate
        about = "at most" if result.lower_bound else "about"
        text += (
            f"; the limit of {format_size(forecast.limit)} ({forecast.source}) is reached after "
            f"{about} {counted(float(f'{left:.2g}'), result.unit)}, "
            f"or {format_duration(forecast.seconds)} of this loop"
        )
    return Row("impact", text)


def peak_rows(peak: Peak, job: Job | None = None) -> Iterator[Row]:
    if job and job.total_peak_bytes and peak.traced_bytes is None:
        together, largest = format_size(job.total_peak_bytes), format_size(peak.bytes)
        yield Row("peak", f"{together} of private memory in all processes; {largest} in one")
        return
    size = f"{format_size(peak.bytes)} of private memory"
    if peak.traced_bytes is None:
        yield Row("peak", size)
        return
    if not peak.sites:
        yield Row("peak", f"{size}; no line of your code held a notable part of it")
        return
    yield Row("peak", f"{size}; these lines had allocated the most at that moment:")
    for site in peak.sites[:_MOST_PEAK_SITES]:
        yield Row(
            "", f"{format_size(site.bytes):>9}  {site.file}:{site.line}   {site.source}", True
        )
    if peak.traced_bytes < _TRACED_SHARE * peak.bytes:
        yield Row(
            "",
            f"only {format_size(peak.traced_bytes)} was traced then; the rest was imported "
            "beforehand, was freed memory, or came and went too quickly",
        )
