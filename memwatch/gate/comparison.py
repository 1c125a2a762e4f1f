"""Whether memory behaviour got worse than a baseline."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from memwatch.gate.baselines import Baseline, causes_of, entry_for
from memwatch.gate.sizes import growth_in, peak_of_job, size_to_compare, uncertainty_of
from memwatch.model import (
    HEAP_SIGNALS,
    SIGNALS,
    BaselineEntry,
    Change,
    Comparison,
    Environment,
    Result,
    Run,
    SignalName,
)
from memwatch.units import counted, format_size

_DEFAULT_MARGIN = 0.25
# An interval covers one run's noise. Between runs, hash tables and caches shift a rate further.
_RATE_SLACK = 0.05
_LEAST_KNOWN_SHARE = 0.1
_SHARE_SLACK = 0.1
_FEWEST_SEEN = 3
"""A run that would have gained fewer descriptors or threads than this says nothing about them."""
_WITHOUT_A_LEAK = {"clean", "bounded", "fragmentation"}
_LEAST_SIZE_RISE = 1 << 20
_LEAST_PEAK_RISE = 32 << 20


class Gate:
    def __init__(self, baseline: Baseline, margin: float | None = None) -> None:
        self.baseline = baseline
        self.margin = _DEFAULT_MARGIN if margin is None else margin

    def review(self, result: Result, tolerance: float) -> Result:
        """The result with its regressions, or accepted if its leak is the baselined one."""
        old = self.baseline.scenarios.get(result.name)
        found = list(self._regressions(old, result, tolerance))
        reviewed = replace(result, baseline=old, regressions=found)
        if found or result.verdict != "leak":
            return replace(reviewed, accepted=None)
        return replace(reviewed, accepted=result.accepted or "baselined")

    def summarise(self, run: Run, selected: Collection[str] | None = None) -> Run:
        """Takes a run of reviewed results. `selected` names the scenarios of all its shards."""
        changes = [change for result in run.results for change in _changes(result)]
        present = {result.name for result in run.results} if selected is None else set(selected)
        changes += [
            Change(name, "missing", "it is in the baseline, but was not run")
            for name in self.baseline.scenarios
            if name not in present
        ]
        differences = _differences(self.baseline.environment, run.environment)
        comparison = Comparison(margin=self.margin, environment=differences, changes=changes)
        return replace(run, comparison=comparison)

    def compare(self, run: Run, tolerance: float | None = None) -> Run:
        """Reviews a saved run. Without a tolerance, each result's own tolerance is used."""
        reviewed = [
            self.review(r, r.tolerance if tolerance is None else tolerance) for r in run.results
        ]
        return self.summarise(replace(run, results=reviewed))

    def compare_job(self, run: Run) -> Run:
        """The baseline's other entries are other jobs, which are not missing from this one."""
        reviewed = [self.review(result, result.tolerance) for result in run.results]
        return self.summarise(replace(run, results=reviewed), self.baseline.scenarios)

    def _regressions(
        self, old: BaselineEntry | None, result: Result, tolerance: float
    ) -> Iterator[str]:
        new = entry_for(result)
        if new.verdict == "leak" and old and old.verdict == "leak":
            yield from _faster_signals(old, new, tolerance)
            yield from _new_causes(old, result, tolerance)
        elif new.verdict == "leak" and result.accepted in (None, "baselined"):
            before = f"the baseline has {old.verdict}" if old else "it is not in the baseline"
            yield f"a new leak; {before}"
            return
        elif old and {old.verdict, new.verdict} <= _WITHOUT_A_LEAK:
            size = size_to_compare(result, old)
            least = _LEAST_SIZE_RISE + uncertainty_of(result, size or 0)
            yield from self._larger("bounded size", old.bounded_bytes or 0, size, least)
        if old and (peak := _peak_to_compare(result, old)):
            # A job that grows, and runs for longer than it did, is allowed the added growth.
            added = growth_in(result, result.iterations - (old.iterations or result.iterations))
            least = added + max(_LEAST_PEAK_RISE, self.margin * (old.peak_bytes or 0))
            yield from self._larger("peak", old.peak_bytes, peak, least)

    def _larger(
        self, what: str, old: float | None, new: float | None, least: float
    ) -> Iterator[str]:
        if old is not None and new is not None and new - old > max(self.margin * old, least):
            yield (
                f"its {what} rose from {format_size(old)} to {format_size(new)}, "
                f"past the margin of {self.margin:.0%}"
            )


def _peak_to_compare(result: Result, old: BaselineEntry) -> float | None:
    if result.verdict not in {"leak", *_WITHOUT_A_LEAK}:
        return None
    if old.unit is None or not result.job:
        return None if result.growth or result.verdict == "leak" else result.peak_bytes
    return None if result.growth and _has_other_unit(old, result.unit) else peak_of_job(result)


def _has_other_unit(old: BaselineEntry, unit: str | None) -> bool:
    return old.unit not in (None, unit)


def _faster_signals(old: BaselineEntry, new: BaselineEntry, tolerance: float) -> Iterator[str]:
    # Which of the heap's signals shows a slow step's leak depends on how long the run was.
    heap_leaked = any(signal in old.rates for signal in HEAP_SIGNALS)
    heap_reported, is_comparable = False, not _has_other_unit(old, new.unit)
    for signal, rate in new.rates.items():
        allowance = tolerance if SIGNALS[signal].is_memory else 0
        before = old.rates.get(signal)
        if signal == "heap" and "device" in new.rates and _mirrors_pool(new):
            continue
        if before is None:
            covered = heap_leaked and signal in HEAP_SIGNALS
            covered = covered and (not is_comparable or _is_part_of(signal, old, new))
            if not covered and rate.per_iteration > allowance:
                now = _in_unit(signal, rate.per_iteration, new.unit)
                yield f"a new leak of {SIGNALS[signal].label}: {now}"
        elif (
            is_comparable and rate.interval[0] > before.interval[1] * (1 + _RATE_SLACK) + allowance
        ):
            if not (heap_reported and signal in HEAP_SIGNALS):
                was, now = (_in_unit(signal, r.per_iteration, new.unit) for r in (before, rate))
                yield f"its leak of {SIGNALS[signal].label} rose from {was} to {now}"
            heap_reported = heap_reported or signal in HEAP_SIGNALS


def _mirrors_pool(entry: BaselineEntry) -> bool:
    """The heap shows TensorFlow's CPU pool in doubling steps, too coarsely to compare."""
    return entry.rates["heap"].per_iteration < 2 * entry.rates["device"].per_iteration


def _is_part_of(signal: SignalName, old: BaselineEntry, new: BaselineEntry) -> bool:
    """Whether a heap signal that the baseline lacks could have been there, unseen."""
    largest = max(rate.interval[1] for s, rate in old.rates.items() if s in HEAP_SIGNALS)
    limit = largest * (1 + _RATE_SLACK) + (old.heap_limit or 0 if signal == "heap" else 0)
    return new.rates[signal].interval[0] <= limit


def _new_causes(old: BaselineEntry, result: Result, tolerance: float) -> Iterator[str]:
    if old.fingerprints is None:
        return
    for leak in causes_of(result) or ():
        if old.unexplained_share and leak.share <= old.unexplained_share + _SHARE_SLACK:
            continue  # it may be the part of the old leak that was not explained
        # A fault of the framework's release is in every op, and older baselines name it otherwise.
        if leak.known and leak.known.fixed_in:
            continue
        tolerated = 0 < leak.bytes_per_iteration <= tolerance
        # The explainer leaves out a known leak of under 5%, so one near that comes and goes.
        marginal = leak.known and leak.share < _LEAST_KNOWN_SHARE
        names = {leak.fingerprint, *leak.former_fingerprints}
        if names.isdisjoint(old.fingerprints) and not (tolerated or marginal):
            place = "".join(f" at {site.file}:{site.line}" for site in leak.sites[:1])
            yield f"a new cause inside the baselined leak: {leak.fingerprint}{place}"


def _changes(result: Result) -> Iterator[Change]:
    name, old = result.name, result.baseline
    for regression in result.regressions:
        yield Change(name, "regression", regression)
    if result.failure or result.verdict == "error":
        yield Change(name, "error", result.failure.cause if result.failure else result.summary)
    elif result.verdict == "inconclusive":
        yield Change(name, "inconclusive", result.summary)
    elif old and old.verdict == "leak" and result.verdict != "leak":
        yield _no_longer_leaking(result, old)
    elif old:
        yield from (Change(name, "unchecked", why) for why in _unchecked(result, old))
    if old is None:
        yield Change(name, "added", f"it is not in the baseline; its verdict is {result.verdict}")


def _unchecked(result: Result, old: BaselineEntry) -> Iterator[str]:
    if old.verdict != "leak":
        if result.accepted:
            yield f"it leaks now, and passes only as {result.accepted}"
        elif old.bounded_bytes is None and result.bounded_bytes and not result.regressions:
            size = format_size(result.bounded_bytes)
            yield f"it gains {size}, and the baseline has no size to compare; save a new baseline"
        return
    has_other_unit = _has_other_unit(old, result.unit)
    if has_other_unit:
        yield (
            f"the baseline's rate is per {old.unit} and this run's is {result.per_unit}, "
            "so they were not compared; save a new baseline"
        )
    if old.fingerprints is None or causes_of(result) is None:
        side = "the baseline" if old.fingerprints is None else "this run"
        compared = "causes were not" if has_other_unit else "only rates were"
        yield f"{side} has no fingerprints, so {compared} compared"


def _no_longer_leaking(result: Result, old: BaselineEntry) -> Change:
    signal = next(signal for signal in SIGNALS if signal in old.rates)
    was = f"it leaked {_in_unit(signal, old.rates[signal].per_iteration, old.unit)}"
    if why := _why_unseen(result, old, signal):
        return Change(result.name, "unchecked", f"{was}, {why}")
    return Change(result.name, "fixed", f"{was}, and is now {result.verdict}; save a new baseline")


def _why_unseen(result: Result, old: BaselineEntry, signal: SignalName) -> str | None:
    """Why the old leak could still be there, although this run found none."""
    rate, last = old.rates[signal].per_iteration, result.samples[-1] if result.samples else None
    if _has_other_unit(old, result.unit):
        return f"which cannot be compared with a run that was judged {result.per_unit}"
    if last and (getattr(last, signal) is None or (signal == "heap" and not last.heap)):
        return f"and this run did not measure {SIGNALS[signal].label}"
    if not SIGNALS[signal].is_memory:
        is_too_slow = bool(last) and rate * result.iterations < _FEWEST_SEEN
    elif rate <= result.tolerance:
        return "which is within this run's tolerance"
    else:
        # Python's objects are counted exactly, and the detection limit is that of the heap.
        is_too_slow = signal != "python_heap" and (result.detection_limit or 0) > rate
    if is_too_slow or (last and result.iterations <= old.judged_from):
        return "which this run was too short to see"
    return None


def _in_unit(signal: SignalName, rate: float, per: str | None) -> str:
    kind = SIGNALS[signal]
    amount = format_size(rate) if kind.is_memory else counted(rate, kind.unit)
    return f"{amount} per {per or 'iteration'}"


def _differences(old: Environment, new: Environment) -> list[str]:
    return [
        f"{field} {getattr(old, field)} -> {getattr(new, field)}"
        for field in Environment.__struct_fields__
        if getattr(old, field) != getattr(new, field)
        and getattr(old, field)
        and getattr(new, field)
    ]
