"""The processes that stand apart from a job's verdict: an engine's daemons, and excluded ones."""

import fnmatch

from msgspec.structs import replace

from memwatch.model import SIGNALS, Result
from memwatch.model.events import ProcessStarted
from memwatch.model.journal import Journal
from memwatch.units import format_duration, format_size

_START_UP_SECONDS = 120.0
"""Ray's and Dask's daemons import modules and fill caches for up to half as long."""
_HORIZON_SECONDS, _HORIZON_AGES = 24 * 3600.0, 10
"""A daemon is on course to reach the limit if it would in a day, or in ten times its age."""


def matches(started: ProcessStarted, pattern: str) -> bool:
    names = (started.identity.name or started.role, started.role, started.label)
    return any(fnmatch.fnmatchcase(name, pattern) for name in names)


def is_excluded(journal: Journal, started: ProcessStarted | None) -> bool:
    return bool(started and any(matches(started, each) for each in journal.started.exclude))


def for_a_daemon(result: Result, started: ProcessStarted) -> Result:
    """It stays a leak only if it goes on after the daemon's start-up, and towards the limit."""
    if not started.identity.is_daemon or result.verdict != "leak":
        return result
    samples, forecast = result.samples, result.forecast
    known, level = started.identity.start_up_bytes, samples[0].live
    after = [s for s in samples if s.seconds >= _START_UP_SECONDS and s.live - level >= known]
    age, gain = samples[-1].seconds, samples[-1].live - level
    # The rate is fitted to the last part of the samples, so that part must follow the start-up.
    if not after or age - after[0].seconds < age / 3:
        why = "which may still be its start-up"
    elif not (forecast and SIGNALS[result.signal].is_memory):
        why = "which does not near the memory limit"
    elif forecast.seconds > max(_HORIZON_SECONDS, _HORIZON_AGES * age):
        why = f"at which the memory limit is {format_duration(forecast.seconds)} away"
    else:
        return result
    summary = f"grew by {format_size(gain)} in {format_duration(age)}, {why}"
    return replace(result, verdict="inconclusive", summary=summary, forecast=None)
