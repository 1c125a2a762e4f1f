"""Which leaks pass, and which limits fail a result whatever its verdict."""

from msgspec.structs import replace

from memwatch.model import HEAP_SIGNALS, SIGNALS, Expected, Result
from memwatch.monitor.settings import Settings
from memwatch.targets.scenario import ExpectedLeak
from memwatch.units import format_size

_EXPECTED_MARGIN = 2
# Tracing misses a few percent of a leak, and some hundred bytes an iteration of a slow step's.
_USUAL_UNEXPLAINED, _MOST_UNEXPLAINED, _TRACING_NOISE = 0.1, 0.3, 512


def with_expectation(result: Result, mark: ExpectedLeak | None, settings: Settings) -> Result:
    if mark is None:
        return result
    result = replace(result, expected=Expected(mark.bytes_per_iteration, mark.reason))
    marked = f"{format_size(mark.bytes_per_iteration)} an iteration"
    if result.verdict in ("error", "inconclusive"):
        return result
    if result.verdict != "leak":
        if (result.detection_limit or 0) > mark.bytes_per_iteration / 2 or settings.clear_session:
            return result
        return _noted(result, f"it is marked as leaking {marked}, but did not here")
    if not SIGNALS[result.signal].is_memory:
        return _noted(result, f"its mark covers memory, not {SIGNALS[result.signal].label}")
    if result.bytes_per_iteration > _EXPECTED_MARGIN * mark.bytes_per_iteration:
        return _noted(result, f"that is over twice its marked rate of {marked}")
    if settings.strict:
        violation = f"an expected leak ({mark.reason}), which --strict fails"
        return replace(result, violations=[*result.violations, violation])
    return replace(result, accepted="expected")


def with_catalogue(result: Result, settings: Settings) -> Result:
    """Under `allow_known`, accept a leak only if all of it is TensorFlow's own."""
    if not settings.allow_known or result.verdict != "leak" or result.accepted:
        return result
    leaks = result.diagnosis.leaks if result.diagnosis else []
    known = [leak for leak in leaks if leak.known and leak.known.fault == "tensorflow"]
    if not known:
        return result
    catalogued = sum(leak.bytes_per_iteration for leak in known)
    others = [leak for leak in leaks if leak not in known]
    beside_the_heap = any(growth.signal not in HEAP_SIGNALS for growth in result.growth)
    if beside_the_heap or any(
        not 0 < leak.bytes_per_iteration <= settings.tolerance for leak in others
    ):
        return _noted(result, "--allow-known covers only TensorFlow's part, and there is more")
    rate = result.interval[0]
    unexplained = min(_MOST_UNEXPLAINED * rate, max(_USUAL_UNEXPLAINED * rate, _TRACING_NOISE))
    if rate - catalogued > unexplained + settings.tolerance:
        share = f"{catalogued / result.bytes_per_iteration:.0%}"
        return _noted(result, f"--allow-known does not apply: known leaks explain only {share}")
    return replace(result, accepted="catalogued")


def with_rss_limit(result: Result, settings: Settings) -> Result:
    limit = settings.max_rss_growth
    if limit is None or result.rss_growth <= limit:
        return result
    violation = (
        f"RSS rose by {format_size(result.rss_growth)}, "
        f"over the limit of {format_size(limit)} (--max-rss-growth)"
    )
    return replace(result, violations=[*result.violations, violation])


def _noted(result: Result, note: str) -> Result:
    return replace(result, notes=[*result.notes, note])
