"""The verdict on a curve that falls suddenly, as it does when its process is killed."""

import statistics
from typing import NamedTuple

from msgspec.structs import replace

from memwatch.model import Result, Verdict
from memwatch.model.events import LogRead
from memwatch.model.log_findings import Fall
from memwatch.units import counted, format_size

_KILLED_LIMIT_SHARE = 0.9
"""The last sample before an out-of-memory kill is a little below the limit."""
_LARGE_FALL_SHARE, _LARGE_FALL = 0.2, 512 << 20
"""A fall that passes neither is the usual work of a collector or a buffer."""
_SHORTEST_RUN_SECONDS, _MOST_QUICK_RESTARTS = 120.0, 12
"""A process is not restarted so quickly and so often without a gap, so that is a buffer."""

_HOW_TO_SETTLE = (
    "restarts would make this a leak, but a buffer that is flushed looks the same; "
    "give the job's memory limit with --limit, or export its pod or pid too"
)


class RunBetweenFalls(NamedTuple):
    """The run between two falls, and the iteration of the whole curve at which it starts."""

    first: int
    result: Result

    @property
    def peak(self) -> int:
        return max(sample.rss for sample in self.result.samples)


def with_falls(
    whole: Result, runs: list[RunBetweenFalls], log: LogRead, resolution: float
) -> Result:
    """Restarts look like the flushes of a buffer, so the runs between them are judged too."""
    signs = [sign for fall in log.falls if (sign := _sign_of_restart(fall, log.limit))]
    findings = replace(log.findings, falls=len(log.falls), restarts=len(signs))
    counted_whole = replace(whole, log=findings)
    bound = "" if log.has_every_fall else "at least "
    if 2 * len(signs) > len(log.falls):
        restarts = f"{bound}{counted(len(log.falls), 'restart')} ({statistics.mode(signs)})"
        findings = replace(findings, restarts=len(log.falls))
        return _across_restarts(replace(whole, log=findings), runs, restarts, resolution)
    leaking = [run for run in runs if run.result.verdict == "leak"]
    # A lone fall that the fit took for a level shift has freed something else, such as a temporary.
    is_a_shift = len(log.falls) == 1 and not (signs or any(point.repeating for point in whole.fit))
    if whole.verdict == "leak" or is_a_shift or 2 * _length(leaking) <= _length(runs):
        return whole
    run, size = _typical(leaking), statistics.median(f.before - f.after for f in log.falls)
    times = "once" if len(log.falls) == 1 else counted(len(log.falls), "time")
    fell = f"memory fell {bound}{times} by about {format_size(size)}"
    if not signs and _is_a_buffer(whole, log.falls):
        note = f"{fell} and rose in between, as it does when a buffer is flushed"
        return replace(counted_whole, notes=[*whole.notes, note])
    leak = _in_whole(run, counted_whole)
    if _is_lone_restart(whole, run, log.falls):
        note = f"{fell}, as at a restart; the longer part was judged"
        return replace(leak, notes=[*leak.notes, note])
    hourly = f"{format_size(leak.bytes_per_hour)} per hour, " if leak.bytes_per_hour else ""
    summary = f"{fell}, and grew steadily in between: {hourly}{leak.summary}"
    return replace(leak, verdict="inconclusive", summary=summary, notes=[_HOW_TO_SETTLE])


def _sign_of_restart(fall: Fall, limit: float | None) -> str:
    if fall.is_new_process:
        return "a new process"
    if not _is_large(fall):
        return ""  # a job also pauses when it flushes, and a page cache is trimmed at the limit
    if limit and fall.before >= _KILLED_LIMIT_SHARE * limit:
        return f"the limit of {format_size(limit)} was reached"
    return "a fall after a gap in the samples" if fall.has_gap else ""


def _across_restarts(
    whole: Result, runs: list[RunBetweenFalls], restarts: str, least: float
) -> Result:
    level = [run for run in runs if not run.result.exit_code]
    usual_peak = max((run.peak for run in level), default=0)
    verdicts: tuple[Verdict, ...] = ("leak", "inconclusive")
    for verdict in verdicts:
        found = [run for run in runs if run.result.verdict == verdict]
        # A short run that stays below the level of the others was only warming up.
        if 2 * _length(found) <= _length(runs):
            found = [run for run in found if run.peak > usual_peak + least]
        if found:
            break
    result = _in_whole(_typical(found) if found else max(level or runs, key=_iterations), whole)
    return replace(result, summary=f"{restarts}, and in between: {result.summary}")


def _is_a_buffer(whole: Result, falls: list[Fall]) -> bool:
    if not any(fall.has_gap or _is_large(fall) for fall in falls):
        return True
    period = whole.samples[-1].seconds / len(falls)
    is_often = len(falls) > _MOST_QUICK_RESTARTS
    return is_often and 0 < period < _SHORTEST_RUN_SECONDS


def _is_lone_restart(whole: Result, run: RunBetweenFalls, falls: list[Fall]) -> bool:
    has_halved = falls[0].after < falls[0].before / 2
    return len(falls) == 1 and has_halved and 2 * run.result.iterations > whole.iterations


def _is_large(fall: Fall) -> bool:
    least = min(_LARGE_FALL, _LARGE_FALL_SHARE * fall.before)
    return fall.before - fall.after >= least


def _in_whole(run: RunBetweenFalls, whole: Result) -> Result:
    """The run's verdict and rate, on the samples of the whole curve."""
    return replace(
        run.result,
        samples=whole.samples,
        iterations=whole.iterations,
        judged_from=run.first + run.result.judged_from,
        onset=run.first + run.result.onset,
        fit=[point._replace(iteration=run.first + point.iteration) for point in run.result.fit],
        log=whole.log,
    )


def _typical(runs: list[RunBetweenFalls]) -> RunBetweenFalls:
    """The run with the median rate, where a long run counts for more than a short one."""
    ranked = sorted(runs, key=lambda run: run.result.bytes_per_iteration)
    return next(run for n, run in enumerate(ranked, 1) if 2 * _length(ranked[:n]) >= _length(runs))


def _length(runs: list[RunBetweenFalls]) -> int:
    return sum(map(_iterations, runs))


def _iterations(run: RunBetweenFalls) -> int:
    return run.result.iterations
