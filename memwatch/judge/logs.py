"""What is particular to the verdict on an allocation log or a memory curve."""

from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.forecast import with_forecast
from memwatch.judge.loops import judge_loop
from memwatch.judge.partial import judge_with_late_growth
from memwatch.judge.restarts import Between, with_falls
from memwatch.judge.verdict import judge
from memwatch.model import LogFindings, Result, Sample
from memwatch.model.events import LogRead
from memwatch.model.journal import Journal, LoopRecord
from memwatch.model.options import Tolerance
from memwatch.units import counted


def judge_log(journal: Journal, log: LogRead, tolerance: Tolerance) -> Result:
    loop, *parts = journal.loops.values()
    findings = log.findings
    if not loop.latest:
        result = judge(journal.started.name, [], loop.started.instrument, unit=loop.unit)
    elif findings.allocations is None:
        return _judge_curve(journal, log, loop, parts, tolerance.bytes_per_iteration)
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


def _judge_curve(
    journal: Journal, log: LogRead, whole: LoopRecord, parts: list[LoopRecord], tolerance: float
) -> Result:
    def judge_from(part: Sequence[Sample], before: int) -> Result:
        name, instrument = journal.started.name, whole.started.instrument
        return judge(name, part, instrument, tolerance=tolerance, unit=whole.unit)

    def judged(loop: LoopRecord) -> Result:
        return judge_with_late_growth(_before_exit(loop.series.samples()), judge_from)

    result = replace(judged(whole), log=log.findings)
    if parts:
        between = [Between(part.started.first, judged(part)) for part in parts]
        result = with_falls(result, between, log, whole.started.instrument.resolution)
        # A late restart is no exit, so the forecast starts from the end of the last run.
        end = between[-1].first + between[-1].result.iterations
        if result.log and result.log.falls and end > result.iterations:
            samples = [sample for sample in whole.series.samples() if sample.iteration <= end]
            result = replace(result, samples=samples, iterations=samples[-1].iteration)
    note = "a curve cannot tell live memory from fragmentation, or name a line; `memwatch run` can"
    result = replace(result, notes=[*result.notes, note] if result.exit_code else result.notes)
    return with_forecast(result, journal.started.limit)


def _before_exit(samples: list[Sample]) -> list[Sample]:
    """A process frees its memory as it exits, which would level the floor of any leak."""
    closing = range(len(samples))[-max(2, int(thresholds.EXIT_SHARE * len(samples))) - 1 :]
    peak = max(closing, key=lambda index: samples[index].rss)
    has_fallen = samples[-1].rss <= (1 - thresholds.EXIT_FALL) * samples[peak].rss
    return samples[: peak + 1] if has_fallen else samples
