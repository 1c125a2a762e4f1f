"""`conclude`, which gives every result its verdict, whatever its source."""

import itertools

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.acceptance import with_acceptance
from memwatch.judge.accounting import phase_table, with_unjudged_growth
from memwatch.judge.children import JudgedChild, ending_of, with_copied_memory
from memwatch.judge.logs import judge_log
from memwatch.judge.loops import judge_loop
from memwatch.judge.nesting import SHORT_LOOP_GAIN, is_training
from memwatch.judge.peak import with_peak
from memwatch.judge.phases import JudgedPhase, judge_phases
from memwatch.judge.resident import with_rss_parts
from memwatch.judge.whole_job import with_processes, with_unseen_part, worst_part
from memwatch.model import WORST_FIRST, Failure, Job, Result
from memwatch.model.journal import ChildRecord, Journal
from memwatch.model.options import Options
from memwatch.units import counted, format_size

_HOW_LONG = "a verdict needs about five epochs, thirty batches or calls, or ten seconds"


def conclude(journal: Journal, options: Options) -> Result:
    """The result for everything in the journal. It changes neither of its arguments."""
    if journal.log:
        return judge_log(journal, journal.log, options.tolerance)
    phases = judge_phases(journal, options.tolerance)
    first = _one_process(journal, phases, options)
    children = [_child(journal, child, options) for child in journal.children.values()]
    from_a_child = worst_part(journal, first, bool(phases), children)
    was_judged = bool(phases) or any(child.was_judged for child in children)
    result = _with_failure(from_a_child or first, journal, was_judged=was_judged)
    if journal.lost_sight:
        result = with_unseen_part(result, "memwatch did not see the job to its end")
    result = with_processes(result, journal, first, bool(phases), children)
    result = with_peak(with_rss_parts(result), journal)
    ended, soaked = journal.ended, journal.soaked
    result = replace(
        result,
        seconds=journal.seconds,
        plan=soaked.plan if soaked else None,
        performance=soaked.performance if soaked else None,
        notes=[*result.notes, *journal.notes],
    )
    if journal.started.source == "job":
        job = result.job or Job(loop="none was found")
        unfinished = "the recording has no end: its job is still running, or was killed"
        result = replace(
            result,
            job=replace(job, exit_code=ended.exit_code if ended else None),
            phases=[] if from_a_child else phase_table(journal, phases),
            notes=result.notes if ended else [*result.notes, unfinished],
        )
    return with_acceptance(result, journal.marked.expected if journal.marked else None, options)


def _one_process(journal: Journal, phases: list[JudgedPhase], options: Options) -> Result:
    result = _worst(phases) if phases else _too_short(journal, options)
    return with_unjudged_growth(journal, phases, result)


def _child(journal: Journal, child: ChildRecord, options: Options) -> JudgedChild:
    ending, own = ending_of(child, journal.children.values()), child.journal
    phases = judge_phases(own, options.tolerance)
    result = with_copied_memory(_one_process(own, phases, options), child)
    seconds = (child.ended.seconds if child.ended else journal.seconds) - child.started.seconds
    return JudgedChild(child, result, bool(phases), ending, seconds)


def _worst(phases: list[JudgedPhase]) -> Result:
    """The worst phase of the job's work. Among equals, it is the one that gained the most."""
    work = [phase for phase in phases if not phase.is_loading]
    # The seconds before and between real loops matter as little as a brief loop does.
    real = [phase for phase in work if phase.loop.unit != "second"] or work
    least = thresholds.BRIEF_PHASE_SHARE * max(phase.loop.seconds for phase in real)
    deciding = [
        phase
        for phase in work
        if (phase in real and phase.loop.seconds >= least)
        or phase.result.verdict == "leak"
        or phase.loop.gain >= SHORT_LOOP_GAIN
    ]
    worst = min(deciding, key=lambda p: (WORST_FIRST.index(p.result.verdict), -p.loop.gain)).result
    loaded = sum(phase.result.bounded_bytes or 0 for phase in phases if phase.is_loading)
    # The rest of the timeline counts too, from the warm-up of the first phase that was work.
    between = sum(
        after.loop.series.samples()[1].live - before.loop.series.last.live
        for before, after in itertools.pairwise(deciding)
    )
    gained = loaded + max(0, between)
    least = max(thresholds.LARGE_GAIN, worst.tolerance * worst.iterations)
    if worst.verdict != "clean" or gained <= least:
        return worst
    how = "before and between its loops" if between > 0 else "while loading"
    summary = f"gained {format_size(gained)} {how}, then {worst.summary}"
    return replace(worst, verdict="bounded", summary=summary, bounded_bytes=gained)


def _too_short(journal: Journal, options: Options) -> Result:
    name, loops = journal.started.name, journal.sampled_loops()
    if not loops:
        is_plan = journal.soaked and not journal.loops
        summary = "too short to judge: it ended before any loop was seen"
        return Result(
            name=name, verdict="inconclusive", summary="planned, not run" if is_plan else summary
        )
    loop = max(
        loops,
        key=lambda loop: (
            is_training(loop),
            loop.unit == "epoch",
            loop.unit != "second",
            loop.seconds,
        ),
    )
    result = judge_loop(journal, loop, options.tolerance)
    return Result(
        name=name,
        verdict="inconclusive",
        summary=f"too short to judge: {counted(result.iterations, result.unit)}",
        unit=result.unit,
        iterations=result.iterations,
        tolerance=options.tolerance.bytes_per_iteration,
        peak_bytes=result.peak_bytes,
        notes=[_HOW_LONG] if result.job else result.notes,
        job=result.job and Job(loop=result.job.loop),
        samples=result.samples,
    )


def failed(name: str, failure: Failure) -> Result:
    return Result(name=name, verdict="error", summary=failure.cause, failure=failure)


def _with_failure(result: Result, journal: Journal, *, was_judged: bool) -> Result:
    """A leak stays a leak. Any other verdict stands only if the job chose to end."""
    ended = journal.ended
    if not (ended and ended.failure):
        return result
    if result.verdict == "leak" or (was_judged and not (ended.aborted or journal.was_killed)):
        return replace(result, failure=ended.failure)
    notes = []
    if journal.was_killed and not ended.aborted:
        notes = [f"no leak explains its death; before it, the samples showed: {result.summary}"]
    return replace(
        failed(result.name, ended.failure),
        unit=result.unit,
        iterations=result.iterations,
        peak_bytes=result.peak_bytes,
        notes=notes,
        job=result.job,
        samples=result.samples,
    )
