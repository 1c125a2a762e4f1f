"""What a watched job or a soak showed, in words."""

from collections.abc import Iterator, Sequence

from memwatch.model import SIGNALS, Call, Drift, Forecast, Job, Performance, Phase, Plan, Result
from memwatch.model.job import START_UP
from memwatch.model.log_findings import GIVEN
from memwatch.reports.text import Row
from memwatch.units import counted, format_duration, format_number, format_size

_LEAST_SHARE = 0.005
_MOST_CALL_ROWS = 40
_LEAST_PHASE_SHARE, _MOST_PHASE_ROWS = 0.05, 8


def job_rows(result: Result, job: Job) -> Iterator[Row]:
    if not result.samples:
        return
    of = f" of {job.first + job.planned:,}" if job.planned else ""
    yield Row(
        "loop", f"{job.loop}, judged up to {result.unit} {job.first + result.iterations:,}{of}"
    )
    if result.detection_limit is None or not SIGNALS[result.signal].is_memory:
        return
    rates = [f"{format_size(result.bytes_per_iteration)} {result.per_unit}"]
    if job.bytes_per_step is not None:
        rates.append(f"{format_size(job.bytes_per_step)} per step")
    if result.bytes_per_hour is not None:
        rates.append(f"{format_size(result.bytes_per_hour)} per hour")
    is_noise = result.verdict != "inconclusive" and not result.growth
    yield Row("rate", ", ".join(rates) + (" (within the noise)" if is_noise else ""))
    if job.tolerance_share:
        share = f"{format_number(100 * job.tolerance_share)}% of the process over the whole job"
        share = f"at most {share}" if result.unit == "request" else share
        yield Row("tolerance", f"{format_size(result.tolerance)} {result.per_unit} ({share})")
    elif result.tolerance:
        yield Row("tolerance", f"{format_size(result.tolerance)} {result.per_unit}")


def job_forecast_row(result: Result, job: Job, forecast: Forecast) -> Row:
    limit = f"the {format_size(forecast.limit)} limit"
    whose = "" if forecast.source == GIVEN else f" (the limit is {forecast.source})"
    if not forecast.seconds:
        return Row("forecast", f"it has reached {limit}{whose}")
    text = f"at this rate {limit} is reached in {format_duration(forecast.seconds)}"
    if forecast.iteration is not None and result.unit != "second":
        text += f", near {result.unit} {job.first + forecast.iteration:,}"
        if job.planned:
            is_beyond = forecast.iteration > job.planned
            text += f"{', but the job ends at' if is_beyond else ' of'} {job.first + job.planned:,}"
    if job.planned and result.unit != "second" and (forecast.iteration or 0) > job.planned:
        text += f", when it has added {format_size(result.bytes_per_iteration * job.planned)}"
    return Row("forecast", text + whose)


def phase_rows(result: Result) -> Iterator[Row]:
    """The table of a job with several phases. Parts that changed little share one row."""
    phases = result.phases
    least = _LEAST_PHASE_SHARE * max((sample.resident for sample in result.samples), default=0)
    notable = [phase for phase in phases if phase.verdict or abs(phase.bytes) >= least]
    if sum(phase.name != START_UP for phase in notable) < 2:
        return
    notable.sort(key=lambda phase: (phase.verdict != "leak", -abs(phase.bytes)))
    shown = [phase for phase in phases if phase in notable[:_MOST_PHASE_ROWS]]
    if rest := [phase for phase in phases if phase not in shown]:
        shown.append(_sum_of(rest, "the other parts"))
    for index, phase in enumerate([*shown, _sum_of(phases, "the whole job, in resident memory")]):
        figures = (
            f"{format_duration(phase.seconds):>10} {format_size(phase.bytes, signed=True):>10}"
        )
        text = f"{figures}  {phase.verdict or '':13} {phase.name}"
        yield Row("" if index else "phases", text, is_code=True)


def _sum_of(phases: Sequence[Phase], name: str) -> Phase:
    return Phase(name, sum(p.seconds for p in phases), sum(p.bytes for p in phases))


def call_rows(calls: Sequence[Call]) -> Iterator[Row]:
    """The call tree, without the branches that took almost no time and no memory."""
    seconds, size = sum(call.seconds for call in calls), _largest(calls)

    def matters(call: Call) -> bool:
        return call.seconds >= _LEAST_SHARE * seconds or _largest([call]) >= _LEAST_SHARE * size

    def lines(level: Sequence[Call], depth: int) -> Iterator[str]:
        for call in filter(matters, level):
            times = f"{call.count:,}x"
            figures = f"{call.seconds:8.3f} s {format_size(call.bytes, signed=True):>11}"
            more = " (later calls were not measured)" if call.partial else ""
            yield f"{figures} {times:>7}  {'. ' * depth}{call.name}{more}"
            yield from lines(call.calls, depth + 1)

    shown = list(lines(calls, 0))
    for index, line in enumerate(shown[:_MOST_CALL_ROWS]):
        yield Row("" if index else "calls", line, is_code=True)
    if len(shown) > _MOST_CALL_ROWS:
        yield Row("", f"and {counted(len(shown) - _MOST_CALL_ROWS, 'more row')}; see --json")


def _largest(calls: Sequence[Call]) -> int:
    return max((max(abs(call.bytes), _largest(call.calls)) for call in calls), default=0)


def plan_rows(plan: Plan) -> Iterator[Row]:
    replicas = f", {counted(plan.replicas, 'replica')}" if plan.replicas > 1 else ""
    iterations = f" or {counted(plan.iterations, 'iteration')}" if plan.iterations else ""
    peak = plan.predicted_peak_bytes
    choices = {
        "batch size": plan.batch_size and f"{plan.batch_size:,}",
        "length": f"{format_duration(plan.seconds)}{iterations}",
        "strategy": f"{plan.strategy}{replicas}",
        "jobs": str(plan.jobs),
        "predicted peak": peak and format_size(peak),
    }
    for label, choice in choices.items():
        if choice:
            reason = plan.reasons.get(label)
            yield Row(label, f"{choice}: {reason}" if reason else choice)


def performance_rows(result: Result, performance: Performance) -> Iterator[Row]:
    examples = performance.examples_per_second
    pace = f"{counted(performance.steps_per_second, 'step')} per second"
    pace += f", {counted(examples, 'example')} per second" if examples else ""
    yield Row("throughput", f"{pace}; {_drift(performance.throughput_drift)}")
    median, p99 = (_latency(s) for s in (performance.median_seconds, performance.p99_seconds))
    yield Row("latency", f"median {median}; {_drift(performance.median_drift)}")
    yield Row("", f"99th percentile {p99}; {_drift(performance.p99_drift)}")
    warm_up = f"{performance.warm_up_steps:,} of warm-up"
    yield Row("", f"over {counted(performance.steps, 'step')}, after {warm_up}")
    if result.peak_bytes:
        predicted = result.plan and result.plan.predicted_peak_bytes
        beside = f" (predicted: {format_size(predicted)})" if predicted else ""
        yield Row("peak memory", f"{format_size(result.peak_bytes)}{beside}")


def _latency(seconds: float) -> str:
    return f"{format_number(seconds)} s" if seconds >= 1 else f"{format_number(1000 * seconds)} ms"


def _drift(drift: Drift | None) -> str:
    if drift is None:
        return "too short to show a drift"
    low, high = drift.interval
    if not drift.drifts:
        return f"no drift shown ({low:+.0%} to {high:+.0%} over the run)"
    return f"drifts by {drift.change:+.0%} over the run ({low:+.0%} to {high:+.0%})"
