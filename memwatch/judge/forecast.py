"""When a leak will reach a limit."""

from msgspec.structs import replace

from memwatch.model import SIGNALS, Forecast, Result


def with_forecast(result: Result, limit: float, source: str, room: float | None = None) -> Result:
    """Unchanged unless memory grows at a known pace in time, and no cap stops it first."""
    if not result.bytes_per_hour or result.bytes_per_hour <= 0 or _is_on_a_card(result):
        return result
    last = result.samples[-1]
    room = max(0, limit - last.rss - (last.child_memory or 0) if room is None else room)
    still_to_fill = sum((cap.limit - cap.items) * cap.bytes_per_item for cap in result.caps)
    leaks = result.verdict == "leak" and SIGNALS[result.signal].is_memory
    if not (leaks or (result.verdict == "bounded" and still_to_fill > room)):
        return result
    iteration = last.iteration + int(room / result.bytes_per_iteration) if result.job else None
    forecast = Forecast(limit, source, 3600 * room / result.bytes_per_hour, iteration)
    return replace(result, forecast=forecast)


def _is_on_a_card(result: Result) -> bool:
    """A GPU's pool runs into the card's size, which TensorFlow does not tell."""
    first, last = result.samples[0], result.samples[-1]
    gained = (last.device or 0) - (first.device or 0)
    return result.signal == "device" and last.heap - first.heap < gained / 4
