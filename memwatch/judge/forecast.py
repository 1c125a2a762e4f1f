"""When a leak will reach a limit."""

from msgspec.structs import replace

from memwatch.model import SIGNALS, Forecast, Result
from memwatch.model.events import Limit

_HOST_POOL_SHARE = 1 / 4
"""A pool is in host memory if the heap, which shows it in doubling steps, gained this share."""


def with_forecast(result: Result, limit: Limit | None, room: float | None = None) -> Result:
    """Adds a forecast if memory grows at a known rate in time, and no cap stops it first."""
    if not (limit and result.bytes_per_hour) or result.bytes_per_hour < 0 or _is_on_a_gpu(result):
        return result
    last = result.samples[-1]
    if result.signal == "object_store" and last.object_store_size:
        limit = Limit(last.object_store_size, "Ray's object store, which then spills to disk")
        room = limit.bytes - (last.object_store or 0)
    room = max(0, limit.bytes - last.resident if room is None else room)
    still_to_fill = sum((cap.limit - cap.items) * cap.bytes_per_item for cap in result.caps)
    leaks = result.verdict == "leak" and SIGNALS[result.signal].is_memory
    if not (leaks or (result.verdict == "bounded" and still_to_fill > room)):
        return result
    iteration = last.iteration + int(room / result.bytes_per_iteration) if result.job else None
    forecast = Forecast(limit.bytes, limit.source, 3600 * room / result.bytes_per_hour, iteration)
    return replace(result, forecast=forecast)


def _is_on_a_gpu(result: Result) -> bool:
    """A GPU's pool is limited by the size of the card, which TensorFlow does not report."""
    first, last = result.samples[0], result.samples[-1]
    gained = (last.device or 0) - (first.device or 0)
    on_host = last.heap - first.heap >= _HOST_POOL_SHARE * gained
    return result.signal == "device" and not on_host
