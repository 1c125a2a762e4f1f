"""When a leak will reach a limit."""

from msgspec.structs import replace

from memwatch.result import Forecast, Result


def with_forecast(result: Result, limit: float, source: str) -> Result:
    """Unchanged unless memory leaks at a known pace in time."""
    if result.verdict != "leak" or not result.bytes_per_hour or result.bytes_per_hour <= 0:
        return result
    last = result.samples[-1]
    room = max(0, limit - last.rss - (last.child_memory or 0))
    return replace(result, forecast=Forecast(limit, source, 3600 * room / result.bytes_per_hour))
