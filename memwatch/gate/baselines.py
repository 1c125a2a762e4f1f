"""Making, reading and writing baselines."""

import math
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.gate.sizes import peak_of_job, size_of
from memwatch.model import (
    HEAP_SIGNALS,
    SIGNALS,
    BaselineEntry,
    Diagnosis,
    Environment,
    Growth,
    Job,
    Leak,
    Rate,
    Result,
    Run,
    SignalName,
)
from memwatch.model.baseline import BASELINE_FORMAT
from memwatch.model.storage import convert, read_json, run_from, write_json

_DIGITS = 4


class Baseline(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = BASELINE_FORMAT
    kind: Literal["baseline"] = "baseline"
    environment: Environment
    scenarios: dict[str, BaselineEntry]


def entry_for(result: Result) -> BaselineEntry:
    # If a step's memory is still growing, its peak shows only how long the run was.
    is_growing = result.verdict == "leak" or bool(result.growth)
    peak = peak_of_job(result) if result.job else None if is_growing else result.peak_bytes
    entry = BaselineEntry(
        verdict=result.verdict, unit=result.unit, peak_bytes=peak and _rounded(peak)
    )
    if result.job and is_growing:
        entry = replace(entry, iterations=result.iterations, judged_from=result.judged_from)
    if result.verdict != "leak":
        return replace(entry, bounded_bytes=_rounded(size_of(result)))
    causes, is_complete = causes_of(result), bool(result.diagnosis and result.diagnosis.complete)
    rest = 1 - sum(leak.share for leak in causes) if causes and not is_complete else 0
    return replace(
        entry,
        rates=_rates_of(result),
        heap_limit=_rounded(result.detection_limit or 0)
        if result.signal == "python_heap"
        else None,
        fingerprints=None if causes is None else sorted({leak.fingerprint for leak in causes}),
        unexplained_share=round(max(0.0, rest), 2),
    )


def causes_of(result: Result) -> list[Leak] | None:
    """Those whose fingerprints another run would find too. None if there was no such search."""
    diagnosis = result.diagnosis or Diagnosis()
    if diagnosis.complete:
        return diagnosis.leaks
    # A job often ends before the last search does, and cannot be run again. A holder is final.
    return ([leak for leak in diagnosis.leaks if leak.holder] or None) if result.job else None


def _rates_of(result: Result) -> dict[SignalName, Rate]:
    found = {growth.signal: (growth.per_iteration, *growth.interval) for growth in result.growth}
    if SIGNALS[result.signal].is_memory:
        if result.caps:  # the other heap signals still include what the caps take
            found = {signal: rate for signal, rate in found.items() if signal not in HEAP_SIGNALS}
        found[result.signal] = (result.bytes_per_iteration, *result.interval)
    return {
        signal: Rate(_rounded(rate), (_rounded(low), _rounded(high)))
        for signal, (rate, low, high) in sorted(found.items())
    }


def baseline_of(run: Run) -> Baseline:
    results = sorted(run.results, key=lambda result: result.name)
    scenarios = {result.name: entry_for(result) for result in results}
    return Baseline(environment=run.environment, scenarios=scenarios)


def unfit_for_baseline(run: Run) -> str | None:
    """The reason why this run must not replace a baseline, if there is one."""
    if run.interrupted:
        return "the run was interrupted"
    for result in run.results:
        if result.verdict == "inconclusive":
            return f"{result.name} was inconclusive"
        if result.failure or result.verdict == "error" or result.violations or result.regressions:
            return f"{result.name} failed"
    return None


def accepting_its_leaks(run: Run) -> Run:
    """Marks the run's leaks as accepted, because it is being saved as the baseline."""
    results = [
        replace(result, accepted="baselined") if result.exit_code else result
        for result in run.results
    ]
    return replace(run, results=results)


def save_baseline(run: Run, path: Path, *, keeps_others: bool = False) -> None:
    """Jobs are watched one at a time, so each keeps the entries of the others in the file."""
    baseline = baseline_of(run)
    if keeps_others:
        scenarios = entries_in(path) | baseline.scenarios
        baseline = replace(baseline, scenarios=dict(sorted(scenarios.items())))
    write_json(baseline, path)


def entries_in(path: Path) -> dict[str, BaselineEntry]:
    """Those of a file that a job is about to be added to. It need not exist yet."""
    return load_baseline(path).scenarios if path.is_file() and path.stat().st_size else {}


def load_baseline(path: Path) -> Baseline:
    """Reads a baseline, or a saved run that is used as one."""
    data = read_json(path)
    if "results" in data:
        baseline = baseline_of(run_from(data, path))
    else:
        scenarios = data.get("scenarios")
        for name, entry in scenarios.items() if isinstance(scenarios, dict) else ():
            _check(convert(entry, BaselineEntry, f"{path}, scenario {name}"), name, path)
        baseline = convert(data, Baseline, path)
    if not baseline.scenarios:
        raise MemwatchError(f"{path} holds no `scenarios`; write it again with --save-baseline")
    return baseline


def load_as_run(path: Path) -> Run:
    """A saved run, or as much of one as a baseline keeps."""
    data = read_json(path)
    if "scenarios" not in data:
        return run_from(data, path)
    baseline = load_baseline(path)
    results = [_as_result(name, entry) for name, entry in baseline.scenarios.items()]
    return Run(environment=baseline.environment, results=results)


def _as_result(name: str, entry: BaselineEntry) -> Result:
    growth = [
        Growth(signal, SIGNALS[signal].unit, rate.per_iteration, rate.interval)
        for signal in SIGNALS
        if (rate := entry.rates.get(signal))
    ]
    memory = next((g for g in growth if g.unit == "byte"), Growth("heap", "byte", 0, (0, 0)))
    leaks = [Leak(fingerprint=f, bytes_per_iteration=0, share=0) for f in entry.fingerprints or ()]
    return Result(
        name=name,
        verdict=entry.verdict,
        signal=growth[0].signal if growth else "heap",
        bytes_per_iteration=memory.per_iteration,
        interval=memory.interval,
        growth=growth,
        unit=entry.unit or "iteration",
        iterations=entry.iterations or 0,
        judged_from=entry.judged_from,
        job=None if entry.iterations is None else Job(loop="not kept in a baseline"),
        bounded_bytes=entry.bounded_bytes if entry.verdict == "bounded" else None,
        peak_bytes=entry.peak_bytes,
        diagnosis=Diagnosis(leaks=leaks, complete=entry.fingerprints is not None),
    )


def _check(entry: BaselineEntry, name: str, path: Path) -> None:
    """Refuses a file that was edited so that a check would have no data to compare."""
    problem = None
    if entry.verdict == "leak" and not entry.rates:
        problem = "a leak has no `rates`"
    elif any(
        not 0 < r.per_iteration <= r.interval[1] >= r.interval[0] for r in entry.rates.values()
    ):
        problem = "a `per_iteration` is not above 0, or lies outside its `interval`"
    elif min(entry.bounded_bytes or 0, entry.peak_bytes or 0) < 0:
        problem = "`bounded_bytes` or `peak_bytes` is negative"
    elif not 0 <= entry.unexplained_share <= 1:
        problem = "`unexplained_share` is not between 0 and 1"
    if problem:
        raise MemwatchError(f"{path}, scenario {name}: {problem}; correct it, or save it again")


def _rounded(value: float) -> float:
    """Rounds to a few digits, so that a diff shows changes and not noise."""
    rounded = round(value, _DIGITS - 1 - math.floor(math.log10(abs(value)))) if value else 0
    return int(rounded) if rounded == int(rounded) else rounded
