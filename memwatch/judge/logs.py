"""What is particular to the verdict on an allocation log or a memory curve."""

import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.forecast import with_forecast
from memwatch.judge.loops import judge_loop
from memwatch.judge.partial import judge_with_late_growth
from memwatch.judge.verdict import judge
from memwatch.model import LogFindings, Result, Sample
from memwatch.model.journal import Journal, LoopRecord
from memwatch.model.options import Tolerance
from memwatch.units import counted


def judge_log(journal: Journal, findings: LogFindings, tolerance: Tolerance) -> Result:
    """The journal of a log has one loop."""
    (loop,) = journal.loops.values()
    if not loop.latest:
        result = judge(journal.started.name, [], loop.started.instrument, unit=loop.unit)
    elif findings.allocations is None:
        result = _judge_curve(journal, loop, tolerance.bytes_per_iteration)
    else:
        result = judge_loop(journal, loop, tolerance)
    if findings.allocations is not None:
        result = _with_pairing(result, findings, findings.allocations)
    return replace(result, log=findings)


def _with_pairing(result: Result, findings: LogFindings, allocations: int) -> Result:
    """Pairing allocations with releases decides some logs that a trend cannot."""
    total = counted(allocations, "allocation")
    if not allocations:
        summary = "it has releases, but no allocation to pair them with"
        return replace(result, summary=summary, notes=[])
    if not findings.groups and result.verdict != "leak":
        return replace(result, verdict="clean", summary=f"all {total} were released", notes=[])
    if allocations < thresholds.FEWEST_ALLOCATIONS:
        left = sum(group.count - group.released_at_end for group in findings.groups)
        summary = (
            f"{left:,} of {total} never released, "
            "in a log too short to tell a leak from memory in use"
        )
        return replace(result, verdict="inconclusive", summary=summary, growth=[], notes=[])
    return result


def _judge_curve(journal: Journal, loop: LoopRecord, tolerance: float) -> Result:
    def judge_from(part: Sequence[Sample], before: int) -> Result:
        name, instrument = journal.started.name, loop.started.instrument
        return judge(name, part, instrument, tolerance=tolerance, unit=loop.unit)

    def judged(part: Sequence[Sample]) -> Result:
        first = part[0]
        moved = [
            replace(s, iteration=s.iteration - first.iteration, seconds=s.seconds - first.seconds)
            for s in part
        ]
        return judge_with_late_growth(moved, judge_from)

    samples = _before_exit(loop.series.samples())
    result, lives = judged(samples), _split_at_restarts(samples)
    if result.verdict != "leak" and 1 < len(lives) <= thresholds.MOST_RESTARTS:
        longest = max(lives, key=len)
        if (between := judged(longest)).verdict == "leak":
            result = _between_falls(between, len(lives) - 1, len(longest) / len(samples))
    note = "a curve cannot tell live memory from fragmentation, or name a line; `memwatch run` can"
    result = replace(result, notes=[*result.notes, note] if result.exit_code else result.notes)
    return with_forecast(result, journal.started.limit)


def _before_exit(samples: list[Sample]) -> list[Sample]:
    """A process frees its memory as it exits, which would level the floor of any leak."""
    closing = range(len(samples))[-max(2, int(thresholds.EXIT_SHARE * len(samples))) - 1 :]
    peak = max(closing, key=lambda index: samples[index].rss)
    has_fallen = samples[-1].rss <= (1 - thresholds.EXIT_FALL) * samples[peak].rss
    return samples[: peak + 1] if has_fallen else samples


def _split_at_restarts(samples: list[Sample]) -> list[list[Sample]]:
    kept = 1 - thresholds.RESTART_FALL
    falls = [i for i in range(1, len(samples)) if samples[i].rss < kept * samples[i - 1].rss]
    return [samples[a:b] for a, b in itertools.pairwise([0, *falls, len(samples)])]


def _between_falls(leak: Result, falls: int, share: float) -> Result:
    fell = f"memory fell by over half {counted(falls, 'time')}"
    if falls == 1 and share > 0.5:
        note = f"{fell}, as at a restart; the longer part was judged"
        return replace(leak, notes=[*leak.notes, note])
    summary = f"{fell}, and grew steadily in between: {leak.summary}"
    note = "if those were restarts, this is a leak; diagnose the part between two of them"
    return replace(leak, verdict="inconclusive", summary=summary, notes=[note])
