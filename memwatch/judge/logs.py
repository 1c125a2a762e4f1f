"""What is particular to the verdict on an allocation log or a memory curve."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge.endings import up_to_the_exit
from memwatch.judge.facts import Facts
from memwatch.judge.forecast import with_forecast
from memwatch.judge.loops import judge_loop
from memwatch.judge.restarts import RunBetweenFalls, with_falls
from memwatch.judge.verdict import decide, judge
from memwatch.model import LogFindings, Result, Sample
from memwatch.model.events import LogRead
from memwatch.model.journal import Journal, LoopRecord
from memwatch.model.options import Tolerance
from memwatch.units import counted

_FEWEST_ALLOCATIONS = 20
"""A shorter log cannot tell a leak from memory that is in use."""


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
    if allocations < _FEWEST_ALLOCATIONS:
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
    def facts_of(samples: Sequence[Sample]) -> Facts:
        facts = Facts.of(journal.started.name, samples, whole.started.instrument, whole.unit)
        return dataclasses.replace(facts, tolerance=tolerance)

    def judged(loop: LoopRecord) -> Result:
        return decide(up_to_the_exit(loop.series.samples(), facts_of))

    result = replace(judged(whole), log=log.findings)
    if parts:
        between = [RunBetweenFalls(part.started.first, judged(part)) for part in parts]
        result = with_falls(result, between, log, whole.started.instrument.resolution)
        # A late restart is no exit, so the forecast starts from the end of the last run.
        end = between[-1].first + between[-1].result.iterations
        if result.log and result.log.falls and end > result.iterations:
            samples = [sample for sample in whole.series.samples() if sample.iteration <= end]
            result = replace(result, samples=samples, iterations=samples[-1].iteration)
    note = "a curve cannot tell live memory from fragmentation, or name a line; `memwatch run` can"
    result = replace(result, notes=[*result.notes, note] if result.exit_code else result.notes)
    return with_forecast(result, journal.started.limit)
