"""Which leaks pass, and which limits fail a result whatever its verdict."""

from msgspec.structs import replace

from memwatch.model import HEAP_SIGNALS, SIGNALS, Expected, Result
from memwatch.model.options import Options
from memwatch.units import format_size

_EXPECTED_MARGIN = 2
"""An expected leak passes up to this many times its marked rate, which varies between versions."""
_USUAL_UNEXPLAINED_SHARE, _MOST_UNEXPLAINED_SHARE, _TRACING_NOISE = 0.1, 0.3, 512
"""Tracing misses a few percent of a leak, and some hundred bytes per iteration of a slow step."""


def with_acceptance(result: Result, mark: Expected | None, options: Options) -> Result:
    if mark:
        result = _with_expectation(replace(result, expected=mark), mark, options)
    if options.allow_known and result.verdict == "leak" and not result.accepted:
        result = _with_catalogue(result)
    limit = options.max_rss_growth
    if limit is not None and result.rss_growth > limit:
        rise = f"RSS rose by {format_size(result.rss_growth)}"
        return _failed(result, f"{rise}, over the limit of {format_size(limit)} (--max-rss-growth)")
    return result


def _with_expectation(result: Result, mark: Expected, options: Options) -> Result:
    marked = f"{format_size(mark.bytes_per_iteration)} per iteration"
    if result.verdict in ("error", "inconclusive"):
        return result
    if result.verdict != "leak":
        least_expected = mark.bytes_per_iteration / _EXPECTED_MARGIN
        if (result.detection_limit or 0) > least_expected or options.clear_session:
            return result
        return _noted(result, f"it is marked as leaking {marked}, but did not here")
    if not SIGNALS[result.signal].is_memory:
        return _noted(result, f"its mark covers memory, not {SIGNALS[result.signal].label}")
    if result.bytes_per_iteration > _EXPECTED_MARGIN * mark.bytes_per_iteration:
        return _noted(result, f"that is over twice its marked rate of {marked}")
    if options.strict:
        return _failed(result, f"this leak is expected ({mark.reason}), but --strict fails it")
    return replace(result, accepted="expected")


def _with_catalogue(result: Result) -> Result:
    """Accepts a leak only if all of it is the framework's own."""
    leaks = result.diagnosis.leaks if result.diagnosis else []
    known = [leak for leak in leaks if leak.known and leak.known.fault != "usage"]
    if not known:
        return result
    others = [leak for leak in leaks if leak not in known]
    if any(growth.signal not in HEAP_SIGNALS for growth in result.growth) or any(
        not 0 < leak.bytes_per_iteration <= result.tolerance for leak in others
    ):
        return _noted(result, "--allow-known covers only the framework's part, and there is more")
    rate, catalogued = result.interval[0], sum(leak.bytes_per_iteration for leak in known)
    unexplained = min(
        _MOST_UNEXPLAINED_SHARE * rate,
        max(_USUAL_UNEXPLAINED_SHARE * rate, _TRACING_NOISE),
    )
    if rate - catalogued > unexplained + result.tolerance:
        share = f"{catalogued / result.bytes_per_iteration:.0%}"
        return _noted(result, f"--allow-known does not apply: known leaks explain only {share}")
    return replace(result, accepted="catalogued")


def _noted(result: Result, note: str) -> Result:
    return replace(result, notes=[*result.notes, note])


def _failed(result: Result, violation: str) -> Result:
    return replace(result, violations=[*result.violations, violation])
