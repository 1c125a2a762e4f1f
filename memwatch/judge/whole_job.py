"""One result for a job, from the results of its processes."""

from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.children import JudgedChild, copy_on_write_notes
from memwatch.judge.curves import curve_of, total_peak
from memwatch.judge.daemons import for_a_daemon, is_excluded, matches
from memwatch.judge.forecast import with_forecast
from memwatch.judge.routes import task_with_the_line
from memwatch.model import SIGNALS, WORST_FIRST, Job, ProcessResult, Result
from memwatch.model.events import ProcessStarted
from memwatch.model.journal import Journal
from memwatch.model.processes import WORKER
from memwatch.units import counted, format_size

_RECYCLING_SLACK = 1.5
"""Servers vary the age at which they recycle a worker. A much older one is not being recycled."""
_ASKED_TO_STOP, _LONGEST_CAUSE = ("SIGTERM", "SIGINT"), 80


def worst_part(
    journal: Journal, first: Result, was_judged: bool, children: Sequence[JudgedChild]
) -> Result | None:
    """The result of the child that decides the job's verdict, or None if the first process does."""
    children = [child._replace(result=_own_result(child)) for child in children]
    deciding = [c for c in children if _counts(journal, c.record.started, c.result)]
    started = journal.first_process
    if started and not _counts(journal, started, own := for_a_daemon(first, started)):
        return _without_the_first(journal, own, deciding)
    return _worst_child(journal, first, was_judged, deciding)


def _own_result(child: JudgedChild) -> Result:
    started, result = child.record.started, child.result
    if started.identity.is_shared and result.verdict == "leak" and not _names_a_task(child):
        summary = f"grows by {result.summary}, but other jobs' tasks ran in it too"
        return replace(result, verdict="inconclusive", summary=summary, forecast=None)
    return for_a_daemon(result, started)


def _names_a_task(child: JudgedChild) -> bool:
    """Whether one of this job's tasks was measured to account for the growth."""
    loops, named = child.record.journal.sampled_loops(), child.result.job and child.result.job.route
    routes = [route for loop in loops if loop.routed for route in loop.routed.routes]
    is_measured = any(route.measured and route.route == named for route in routes)
    return is_measured or bool(task_with_the_line(routes, child.result.diagnosis))


def _counts(journal: Journal, started: ProcessStarted, result: Result) -> bool:
    is_apart = started.identity.is_daemon and result.verdict != "leak"
    return not (is_apart or is_excluded(journal, started))


def _without_the_first(journal: Journal, first: Result, children: Sequence[JudgedChild]) -> Result:
    if worst := _worst_child(journal, first, False, children):
        return worst
    if children:
        return max(children, key=lambda child: (child.was_judged, child.seconds)).result
    if not journal.started.exclude:  # the job is a daemon, such as a scheduler, and nothing else
        return first
    summary = "--exclude leaves no process of the job to judge"
    return Result(name=first.name, verdict="inconclusive", summary=summary)


def _worst_child(
    journal: Journal, first: Result, was_judged: bool, children: Sequence[JudgedChild]
) -> Result | None:
    has_own_loop = was_judged and first.unit != "second"
    parts = [
        (_for_the_job(journal, child, children), child)
        for child in children
        if _matters(journal, child, has_own_loop=has_own_loop)
    ]
    if not parts:
        return None
    result, child = min(parts, key=lambda part: severity(part[0], part[1].record.started))
    if was_judged and severity(first, journal.first_process) <= severity(
        result, child.record.started
    ):
        return None
    if result.unit == "request" and SIGNALS[result.signal].is_memory:
        result = _for_the_server(result, [first, *(c.result for c in children if c.was_judged)])
    return result


def with_processes(
    result: Result,
    journal: Journal,
    first: Result,
    was_judged: bool,
    children: Sequence[JudgedChild],
) -> Result:
    processes = []
    if started := journal.first_process:
        processes = [entry_of(journal, started, for_a_daemon(first, started), was_judged)]
    for child in children:
        record = child.record
        entry = replace(
            entry_of(record.journal, record.started, _own_result(child), child.was_judged),
            copied_bytes=record.copied.bytes if record.copied else None,
            ending=child.ending,
            exit_code=record.ended.exit_code if record.ended else None,
        )
        processes.append(entry)
    notes = [*result.notes, *copy_on_write_notes(children)]
    if journal.dropped:
        counts = ", ".join(f"{role}: {count:,}" for role, count in journal.dropped.items())
        notes.append(f"more children ended earlier, and are not listed ({counts})")
    known = [*filter(None, [journal.first_process]), *(c.record.started for c in children)]
    notes += [
        f"--exclude {pattern} matches no process"
        for pattern in journal.started.exclude
        if not any(matches(started, pattern) for started in known)
    ]
    if children:
        job = result.job or Job(loop="none was found")
        result = replace(result, job=replace(job, total_peak_bytes=total_peak(journal) or None))
    result = replace(result, processes=processes, notes=notes)
    if journal.unseen_work:
        result = with_unseen_part(result, "some of its work ran where memwatch could not look")
    return saying_that_it_failed(result) if journal.started.source == "job" else result


def with_unseen_part(result: Result, what: str) -> Result:
    """A job does not pass on the strength of a part of it."""
    if result.verdict in ("leak", "error", "inconclusive"):
        return result
    summary = f"{what}; the rest: {result.summary}"
    return replace(result, verdict="inconclusive", summary=summary, bounded_bytes=None)


def saying_that_it_failed(result: Result) -> Result:
    failure = result.failure
    if not failure or result.verdict == "error" or failure.cause.endswith(_ASKED_TO_STOP):
        return result
    how = "failed" if failure.kind == "exit" else "crashed"
    cause = failure.cause.strip().partition("\n")[0].partition(", which")[0][:_LONGEST_CAUSE]
    return replace(result, summary=f"the job {how} ({cause}); until then: {result.summary}")


def entry_of(
    journal: Journal, started: ProcessStarted, result: Result, was_judged: bool
) -> ProcessResult:
    """`journal` is the process's own."""
    logs = [loop.series.last.engine_logs or 0 for loop in journal.sampled_loops()]
    return ProcessResult(
        pid=started.pid,
        role=started.role,
        name=started.identity.name,
        host=started.identity.host,
        rank=started.identity.rank,
        daemon=started.identity.is_daemon,
        excluded=is_excluded(journal, started),
        engine_log_bytes=max(logs, default=0) or None,
        curve=curve_of(journal, result.signal),
        verdict=result.verdict,
        summary=result.summary,
        signal=result.signal,
        bytes_per_iteration=result.bytes_per_iteration,
        unit=result.unit,
        iterations=result.iterations,
        watched_from="inside" if started.has_agent else "outside",
        too_short=not was_judged,
        diagnosis=result.diagnosis,
        route=result.job.route if result.job else None,
    )


def _matters(journal: Journal, child: JudgedChild, *, has_own_loop: bool) -> bool:
    """A job is not left without a verdict because one of its helpers was short-lived."""
    share = child.seconds / max(journal.seconds, 1e-9)
    if not child.was_judged:
        return share >= 1 / 2 and not has_own_loop and not _is_idle(child)
    if has_own_loop and child.result.verdict == "bounded":  # a loader's workers all warm up
        return (child.result.bounded_bytes or 0) >= thresholds.LARGE_GAIN
    is_unsettled = child.result.verdict == "inconclusive"
    return not is_unsettled or child.ending != "exited" or share >= thresholds.BRIEF_PHASE_SHARE


def _is_idle(child: JudgedChild) -> bool:
    """A spare worker is too short to judge only because it had next to no work."""
    started = child.record.started
    is_pooled = started.role == WORKER and child.result.unit in ("task", "request")
    return is_pooled or bool(started.identity.engine and not started.identity.name)


def _for_the_job(journal: Journal, child: JudgedChild, children: Sequence[JudgedChild]) -> Result:
    """Growth in a child does not add up in the job if children like it keep ending."""
    result, started = child.result, child.record.started
    who = started.label
    if result.job:
        result = replace(result, job=replace(result.job, loop=f"{result.job.loop}, in {who}"))
    if result.verdict not in ("leak", "inconclusive") or not child.was_judged:
        return result
    if not started.has_agent:
        note = f"{who} was seen from outside, which shows its RSS, and no line or holder"
        result = replace(result, notes=[*result.notes, note])
    alike = [other for other in children if other.record.started.role == started.role]
    gain = max(0, result.samples[-1].live - result.samples[0].live)
    is_brief = child.seconds < thresholds.BRIEF_PHASE_SHARE * journal.seconds
    if started.role == WORKER and _is_recycled(child, alike):
        ending = "until the worker is recycled"
    elif is_brief and child.ending in ("exited", "recycled") and _ended_early(journal, child):
        ending = "until it exited"
    else:
        if result.verdict != "leak" or result.signal == "object_store":
            return result
        if started.identity.limit:
            return _with_the_nearest_limit(result, children)
        return _with_all_that_leak(journal, result, children)
    summary = f"{who} grew by {format_size(gain)} {ending}: {result.summary}"
    return replace(result, verdict="bounded", summary=summary, bounded_bytes=gain, forecast=None)


def _is_recycled(child: JudgedChild, alike: Sequence[JudgedChild]) -> bool:
    """Whether it was recycled, or is no older than others were when they were recycled."""
    if child.ending in ("killed", "failed"):
        return False
    ages = [
        other.result.iterations
        for other in alike
        if other.ending == "recycled" and other.result.unit == child.result.unit
    ]
    return bool(ages) and child.result.iterations <= _RECYCLING_SLACK * max(ages)


def _ended_early(journal: Journal, child: JudgedChild) -> bool:
    """Whether the job went on for longer after it than the child had run."""
    ended = child.record.ended
    return ended is not None and journal.seconds - ended.seconds > child.seconds


def _with_the_nearest_limit(result: Result, children: Sequence[JudgedChild]) -> Result:
    """Workers with limits of their own do not use up each other's room."""
    forecasts = [
        child.result.forecast
        for child in children
        if child.result.verdict == "leak" and child.result.forecast
        if child.record.started.identity.limit
    ]
    nearest = min(forecasts, key=lambda forecast: forecast.seconds, default=None)
    if nearest and nearest is not result.forecast:
        nearest = replace(nearest, iteration=None)
    return replace(result, forecast=nearest)


def _with_all_that_leak(
    journal: Journal, result: Result, children: Sequence[JudgedChild]
) -> Result:
    """The limit is the job's, so the forecast takes the children that leaked at the same time."""
    loops = [(c, c.record.journal.sampled_loops()) for c in children if c.result.verdict == "leak"]
    latest = max((loop for _, some in loops for loop in some), key=lambda loop: loop.period[1])
    together = [
        child.result
        for child, _ in loops
        if not child.record.ended or child.record.ended.seconds >= latest.period[1]
    ]
    per_hour = sum(each.bytes_per_hour or 0 for each in together)
    if len(together) < 2 or not per_hour or not result.forecast:
        return result
    room = latest.latest.room if latest.latest else None
    result = with_forecast(replace(result, bytes_per_hour=per_hour), journal.started.limit, room)
    return replace(result, forecast=result.forecast and replace(result.forecast, iteration=None))


def _for_the_server(result: Result, parts: Sequence[Result]) -> Result:
    """The growth of all workers over all their requests."""
    workers = [part for part in parts if part.unit == "request"]
    requests = sum(worker.iterations for worker in workers)
    if len(workers) < 2 or not result.growth or not requests:
        return result
    growing = [worker for worker in workers if worker.growth or worker.verdict == "inconclusive"]
    rate, low, high = (
        sum(worker.iterations * _rate_and_interval(worker)[i] for worker in growing) / requests
        for i in range(3)
    )
    result = replace(result, bytes_per_iteration=rate, interval=(low, high))
    if result.verdict != "leak":
        return result
    summary = (
        f"{format_size(rate)} per request ({format_size(low)} to {format_size(high)}), "
        f"over {counted(requests, 'request')} in {counted(len(workers), 'worker')}"
    )
    return replace(result, summary=summary)


def _rate_and_interval(worker: Result) -> tuple[float, float, float]:
    """Where an uneven load leaves only a lower bound, what the heap gained stands for the rate."""
    rate, (low, high) = worker.bytes_per_iteration, worker.interval
    if worker.lower_bound:
        first, last = worker.samples[1], worker.samples[-1]
        high = max(high, worker.detection_limit or 0)
        rate = min(high, max(rate, (last.heap - first.heap) / (last.iteration - first.iteration)))
    return rate, low, high


def severity(result: Result, started: ProcessStarted | None = None) -> tuple[object, ...]:
    """The worst comes first. Among equals, a leak with a cause or a real loop says more."""
    verdict = WORST_FIRST.index(result.verdict)
    gain = result.samples[-1].live - result.samples[0].live if result.samples else 0
    diagnosis = result.diagnosis
    findings = bool(diagnosis.sites) + bool(diagnosis.retained_by) if diagnosis else 0
    if result.verdict == "leak":
        rate = result.bytes_per_hour or 0  # a line and a holder each count as twice the rate
        return verdict, -rate * 2**findings, -gain
    is_seen_inside = started is None or started.has_agent
    is_first = started is None or started.parent is None
    size = result.bounded_bytes or 0
    return (
        verdict,
        -findings,
        -size,
        result.unit == "second",
        not is_seen_inside,
        not is_first,
    )
