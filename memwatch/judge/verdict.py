"""One verdict from the trends of all signals in a series of samples."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.judge.signals import (
    Trends,
    find_trends,
    hidden_rate,
    late_signals,
    leaking_signals,
    unsettled_signals,
    weight,
)
from memwatch.judge.trend import Trend
from memwatch.model import (
    FEWEST_EPOCHS,
    GARBAGE,
    HEAP_SIGNALS,
    SIGNALS,
    Cap,
    Growth,
    Instrument,
    Result,
    Sample,
    SignalName,
)
from memwatch.units import counted, format_number, format_size


def judge(
    name: str,
    samples: Sequence[Sample],
    instrument: Instrument,
    *,
    tolerance: float = 0.0,
    caps: Sequence[Cap] = (),
    unit: str = "iteration",
    is_share: bool = False,
) -> Result:
    """The verdict on `samples`. The first sample is from before the first epoch.

    `is_share` says that the tolerance is a share of the process, and not a rate that was given.
    """
    result = Result(
        name=name,
        verdict="inconclusive",
        tolerance=tolerance,
        unit=unit,
        iterations=samples[-1].iteration if samples else 0,
        peak_bytes=samples[-1].peak if samples else None,
        samples=list(samples),
    )
    trends = find_trends(samples, instrument)
    if not trends:
        summary = f"too short to judge: {counted(result.iterations, result.unit)}"
        advice = f"a verdict needs at least {FEWEST_EPOCHS + 1} samples: {_more_time(result)}"
        return replace(result, summary=summary, notes=[advice])
    growth = [
        Growth(signal, SIGNALS[signal].unit, trend.rate.value, trend.interval)
        for signal, trend in trends.items()
        if trend.shape == "growing"
    ]
    result = replace(result, growth=growth, notes=_blind_spots(trends, instrument, result))
    if leaking := leaking_signals(trends, tolerance):
        return _leak_or_capped(result, trends, leaking, caps)
    if moving := unsettled_signals(trends, tolerance):
        return _inconclusive(result, moving[0], trends[moving[0]])
    if not is_share and (hidden := hidden_rate(trends)) > tolerance:
        return _only_a_lower_bound(result, trends["python_heap"], hidden)
    level = _level(result, trends)
    return _unless_too_short(level, trends) if unit == "iteration" else level


def _with_rate(result: Result, signal: SignalName, trend: Trend) -> Result:
    if not SIGNALS[signal].is_memory:
        return replace(result, signal=signal, judged_from=trend.start)
    first = next(sample for sample in result.samples if sample.iteration >= trend.start)
    last = result.samples[-1]
    seconds = last.seconds - first.seconds
    per_hour = 3600 * (last.iteration - first.iteration) / seconds if seconds > 0 else None
    return replace(
        result,
        signal=signal,
        bytes_per_iteration=trend.rate.value,
        interval=trend.interval,
        bytes_per_hour=per_hour and trend.rate.value * per_hour,
        detection_limit=trend.limit,
        judged_from=trend.start,
    )


def _leak_or_capped(
    result: Result, trends: Trends, leaking: list[SignalName], caps: Sequence[Cap]
) -> Result:
    signal = leaking[0]
    memory: SignalName = next((s for s in leaking if SIGNALS[s].is_memory), next(iter(trends)))
    trend = trends[signal]
    least = thresholds.LEAST_CAP_SHARE * trends[memory].rate.value
    caps = [cap for cap in caps if cap.bytes_per_iteration > least > 0]
    result = replace(_with_rate(result, memory, trends[memory]), signal=signal, caps=caps)
    linear_over = result.iterations - trend.start
    notes = list(result.notes)
    if caps and set(leaking) <= set(HEAP_SIGNALS):
        filling = sum(cap.bytes_per_iteration for cap in caps)
        is_weighed = all(cap.weighed for cap in caps)
        share = thresholds.WEIGHED_CAP_SLACK if is_weighed else thresholds.ESTIMATED_CAP_SLACK
        slack = share * trend.rate.value
        if trend.rate.low - filling <= max(slack, result.tolerance):
            return _capped(result, max(slack, trend.limit))
        result = _reduced_by(result, filling)
        names = " and ".join(cap.path for cap in caps)
        notes.append(
            f"another {format_size(filling)} {result.per_unit} goes to {names}, which has a cap"
        )
    if signal == "python_heap":
        hidden = hidden_rate(trends)
        result = replace(result, detection_limit=trends["heap"].limit, lower_bound=bool(hidden))
        if trends["heap"].rate.low > thresholds.HEAP_AHEAD_FACTOR * trend.rate.high:
            whole = f"{format_size(trends['heap'].rate.value)} {result.per_unit}"
            notes.append(f"the whole heap rose by {whole}, but not for long enough to be steady")
        elif hidden:
            notes.append(
                "this rate is of small Python objects alone; the rest of the heap may hide up to "
                f"{format_size(hidden)} {result.per_unit}"
            )
    if trend.doubtful:
        notes.append(f"the growth is slowing, so it may still stop: {_more_time(result)}")
    if result.lower_bound:
        rate = f"at least {format_size(result.bytes_per_iteration)} {result.per_unit}"
    elif SIGNALS[signal].is_memory:
        low, high = result.interval
        rate = f"{format_size(result.bytes_per_iteration)} {result.per_unit}"
        rate += f" ({format_size(low)} to {format_size(high)})"
    else:
        rate = f"{counted(trend.rate.value, SIGNALS[signal].unit)} {result.per_unit}"
        rate += f" ({format_number(trend.rate.low)} to {format_number(trend.rate.high)})"
    return replace(
        result,
        verdict="leak",
        summary=f"{rate}, linear over {counted(linear_over, result.unit)}",
        linear_over=linear_over,
        slowing=trend.doubtful,
        notes=notes,
    )


def _reduced_by(result: Result, rate: float) -> Result:
    left = max(0.0, result.bytes_per_iteration - rate)
    return replace(
        result,
        bytes_per_iteration=left,
        interval=(max(0.0, result.interval[0] - rate), max(left, result.interval[1] - rate)),
        bytes_per_hour=(result.bytes_per_hour or 0) * left / result.bytes_per_iteration,
    )


def _capped(result: Result, limit: float) -> Result:
    size = sum(cap.limit * cap.bytes_per_item for cap in result.caps)
    holders = " and ".join(
        cap.path
        if cap.kind == GARBAGE
        else f"{cap.path} ({cap.kind}, {cap.items:,} of {cap.limit:,} items)"
        for cap in result.caps
    )
    summary = f"{holders} will reach about {format_size(size)} and stop"
    return replace(
        result, verdict="bounded", summary=summary, bounded_bytes=size, detection_limit=limit
    )


def _inconclusive(result: Result, signal: SignalName, trend: Trend) -> Result:
    kind = SIGNALS[signal]
    gained = format_size(trend.gained) if kind.is_memory else format_number(trend.gained)
    summary = (
        f"{kind.label} rose by {gained} in {counted(result.iterations, result.unit)}, "
        "and is still rising, but not at a steady rate"
    )
    notes = [*result.notes, f"to get a verdict, {_more_time(result)}"]
    return replace(_with_rate(result, signal, trend), summary=summary, notes=notes)


def _only_a_lower_bound(result: Result, trend: Trend, hidden: float) -> Result:
    """The growth that was measured is within the tolerance, but the whole of it may not be."""
    summary = (
        f"grows by at least {format_size(trend.rate.value)} {result.per_unit}; the heap may hide "
        f"up to {format_size(hidden)}, more than the tolerance of {format_size(result.tolerance)}"
    )
    return replace(
        _with_rate(result, "python_heap", trend),
        summary=summary,
        lower_bound=True,
        detection_limit=hidden,
        notes=[*result.notes, f"to get a verdict, {_more_time(result)}"],
    )


def _unless_too_short(level: Result, trends: Trends) -> Result:
    """A step can be called more often, so a level run that shows too little does not pass."""
    late = [
        signal
        for signal in late_signals(trends)
        if trends[signal].last_rise > level.tolerance * level.iterations
    ]
    length = counted(level.iterations, level.unit)
    if late:
        rise = format_size(trends[late[0]].last_rise)
        summary = f"{SIGNALS[late[0]].label} was level, and then rose by {rise} as {length} ended"
    elif level.iterations < thresholds.FEWEST_LEVEL_ITERATIONS and (
        (limit := level.detection_limit or 0) > level.tolerance
    ):
        summary = (
            f"too short to judge: {length} cannot show a leak "
            f"below {format_size(limit)} {level.per_unit}"
        )
    else:
        return level
    notes = [*level.notes, f"to get a verdict, {_more_time(level)}"]
    return replace(level, verdict="inconclusive", summary=summary, bounded_bytes=None, notes=notes)


def _more_time(result: Result) -> str:
    """Advises a run that is four times as long, and long enough for growth to count."""
    if result.unit != "iteration":
        return "record for longer"
    seconds = result.samples[-1].seconds if result.samples else 0
    wanted = seconds * max(4, thresholds.FEWEST_ITERATIONS / max(1, result.iterations))
    return f"run it with --budget {max(20, 10 * math.ceil(wanted / 10))} and no fixed counts"


def _level(result: Result, trends: Trends) -> Result:
    """Nothing leaks, so the verdict is clean, bounded or fragmentation."""
    memory = {signal: trend for signal, trend in trends.items() if SIGNALS[signal].is_memory}
    moving = [signal for signal, trend in memory.items() if trend.shape != "flat"]
    if moving:
        signal = max(moving, key=lambda signal: weight(signal, trends))
        return _within_tolerance(_with_rate(result, signal, trends[signal]), hidden_rate(trends))

    main, trend = next(iter(trends.items()))
    result = _with_rate(result, main, trend)
    limit = format_size(trend.limit) if memory else format_number(trend.limit)
    flat = f"no growth above {limit} {result.per_unit} in {counted(result.iterations, result.unit)}"
    if not memory:
        return replace(result, verdict="clean", summary=flat)
    rss_gain = result.samples[-1].rss - result.samples[1].rss
    # A pool or a mapping can be far larger than the part of it that is touched.
    gains = {
        signal: min(trend.gained, max(rss_gain, 0)) if signal == "mapped" else trend.gained
        for signal, trend in memory.items()
    }
    signal = max(gains, key=gains.__getitem__)
    if main == "heap" and rss_gain - gains["heap"] > thresholds.FRAGMENTATION_FROM:
        if _surplus(result.samples[1:]) > thresholds.FRAGMENTATION_FROM:
            return _fragmentation(result, rss_gain, flat)
        if gains[signal] < rss_gain / 2:
            note = (
                f"RSS rose by {format_size(rss_gain)} without new allocations, because the "
                "program is touching memory or files that it reserved earlier"
            )
            result = replace(result, notes=[*result.notes, note])
    if gains[signal] > thresholds.BOUNDED_FROM:
        summary = f"{SIGNALS[signal].label} grew by {format_size(gains[signal])}, then {flat}"
        return replace(
            result, verdict="bounded", signal=signal, summary=summary, bounded_bytes=gains[signal]
        )
    return replace(result, verdict="clean", summary=flat)


def _within_tolerance(result: Result, hidden: float) -> Result:
    rate = f"{format_size(result.bytes_per_iteration)} {result.per_unit}"
    if result.signal == "python_heap" and hidden > result.tolerance:
        # Every `fit` keeps a few small objects, so a job passes down to the heap's own limit.
        summary = (
            f"no growth above {format_size(hidden)} {result.per_unit}; "
            f"small Python objects alone grow by {rate}"
        )
        return replace(result, verdict="clean", summary=summary, detection_limit=hidden)
    summary = f"grows by {rate}, within the tolerance of {format_size(result.tolerance)}"
    return replace(result, verdict="clean", summary=summary)


def _surplus(samples: Sequence[Sample]) -> int:
    """What the allocator took beyond the most that was ever live, such as a full buffer."""
    first, last = samples[0], samples[-1]
    live_gain = max(sample.heap for sample in samples) - first.heap
    return (last.reserved or 0) - (first.reserved or 0) - live_gain


def _fragmentation(result: Result, rss_gain: int, flat: str) -> Result:
    summary = f"RSS rose by {format_size(rss_gain)} of freed memory; live bytes show {flat}"
    return replace(result, verdict="fragmentation", summary=summary)


def _blind_spots(trends: Trends, instrument: Instrument, result: Result) -> list[str]:
    """Notes on the growth that these samples could not have shown."""
    notes: list[str] = []
    if "heap" not in trends:
        return notes
    if instrument.is_coarse:
        notes.append(
            "no allocator count is available, so the heap is read from the process's private "
            f"memory, which hides up to {format_size(instrument.resolution)} of native growth"
        )
    elif "mapped" not in trends:
        notes.append("anonymous mappings could not be read")
    coarser: dict[str, Trend] = {}
    if result.samples[-1].children and "child_memory" in trends:
        coarser["child processes"] = trends["child_memory"]
    device = trends.get("device")
    if device and device.limit > thresholds.COARSER_FACTOR * trends["heap"].limit:
        coarser["device memory"] = device
    for place, trend in coarser.items():
        if trend.shape != "growing":
            limit = format_size(trend.limit)
            notes.append(f"in {place}, growth below {limit} {result.per_unit} would not show")
    return notes
