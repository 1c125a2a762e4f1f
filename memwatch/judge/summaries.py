"""The words for each row of the verdict's table: a summary, and then any notes."""

import math

from memwatch.judge.facts import Facts
from memwatch.judge.thresholds import FEW_ITERATIONS
from memwatch.model import FEWEST_EPOCHS, GARBAGE, SIGNALS, Result
from memwatch.units import counted, format_number, format_size


def too_few_samples(facts: Facts, result: Result) -> list[str]:
    advice = f"a verdict needs at least {FEWEST_EPOCHS + 1} samples: {_more_time(result)}"
    return [f"too short to judge: {_length(result)}", advice]


def capped(facts: Facts, result: Result) -> list[str]:
    holders = " and ".join(
        cap.path
        if cap.kind == GARBAGE
        else f"{cap.path} ({cap.kind}, {cap.items:,} of {cap.limit:,} items)"
        for cap in result.caps
    )
    size = sum(cap.bytes for cap in result.caps)
    summary = f"{holders} will reach about {format_size(size)} and stop"
    if all(cap.items >= cap.limit for cap in result.caps):
        summary = f"{holders} reached about {format_size(size)} and stopped"
    if beside := (result.bounded_bytes or size) - size:
        summary += f"; another {format_size(beside)} was gained once"
    return [summary]


def peaking(facts: Facts, result: Result) -> list[str]:
    size = format_size(result.bounded_bytes or 0)
    if facts.freed and facts.freed.by == "call":
        return [f"one call of a library gathered {size}, and held it only until it returned"]
    return [f"memory rises by {size} within an epoch, and the epoch's end frees that"]


def loaded(facts: Facts, result: Result) -> list[str]:
    return [f"{_grew(facts, result)} while the job was loading, and then stayed level"]


def maybe_cached(facts: Facts, result: Result) -> list[str]:
    note = "a dataset's cache or shuffle buffer also fills like that; run a second epoch"
    return [f"grows in its first epoch by {leaking(facts, result)[0]}", note]


def leaking(facts: Facts, result: Result) -> list[str]:
    trend, kind, notes = facts.trends[result.signal], SIGNALS[result.signal], []
    if result.caps:
        names = " and ".join(cap.path for cap in result.caps)
        notes.append(f"another {_rate(facts.filling, result)} goes to {names}, which has a cap")
    heap = facts.trends.get("heap")
    if result.signal == "python_heap" and heap and heap.rate.low > 1.5 * trend.rate.high:
        whole = _rate(heap.rate.value, result)
        notes.append(f"the whole heap rose by {whole}, but not for long enough to be steady")
    elif result.lower_bound:
        hidden = _rate(facts.hidden_rate, result)
        notes.append(
            "this rate is of small Python objects alone; "
            f"the rest of the heap may hide up to {hidden}"
        )
    if 4 * trend.onset > result.iterations:
        notes.append(f"the growth at this rate began near {result.unit} {trend.onset:,}")
    if result.slowing:
        notes.append(f"the growth is slowing, so it may still stop: {_more_time(result)}")
    rate = _rate(result.bytes_per_iteration, result)
    if result.lower_bound:
        rate = f"at least {rate}"
    elif kind.is_memory:
        rate += " ({} to {})".format(*map(format_size, result.interval))
    else:
        rate = f"{counted(trend.rate.value, kind.unit)} {result.per_unit}"
        rate += " ({} to {})".format(*map(format_number, trend.interval))
    return [f"{rate}, linear over {counted(result.linear_over or 0, result.unit)}", *notes]


def unsettled(facts: Facts, result: Result) -> list[str]:
    rose = _grew(facts, result, "rose")
    summary = f"{rose} in {_length(result)}, and is still rising, but not at a steady rate"
    return _undecided(summary, result)


def hiding(facts: Facts, result: Result) -> list[str]:
    summary = (
        f"grows by at least {_rate(result.bytes_per_iteration, result)}; the heap may hide up to "
        f"{format_size(facts.hidden_rate)}, more than the tolerance of "
        f"{format_size(result.tolerance)}"
    )
    return _undecided(summary, result)


def rising_at_the_end(facts: Facts, result: Result) -> list[str]:
    label, rise = SIGNALS[result.signal].label, format_size(facts.trends[result.signal].last_rise)
    summary = f"{label} was level, and then rose by {rise} as {_length(result)} ended"
    return _undecided(summary, result)


def too_few_calls(facts: Facts, result: Result) -> list[str]:
    limit = _rate(facts.trends[result.signal].limit, result)
    summary = f"too short to judge: {_length(result)} cannot show a leak below {limit}"
    return _undecided(summary, result)


def fragmented(facts: Facts, result: Result) -> list[str]:
    rose = f"RSS rose by {format_size(facts.rss_gain)} of freed memory"
    return [f"{rose}; live memory: {_remaining(facts, result)}"]


def stopped(facts: Facts, result: Result) -> list[str]:
    remaining, *notes = level(facts, result)
    size = format_size(result.bounded_bytes or 0)
    return [f"{SIGNALS[result.signal].label} grew by {size}, then {remaining}", *notes]


def level(facts: Facts, result: Result) -> list[str]:
    notes = []
    gained = max(trend.gained for trend in facts.trends.values())
    if facts.rss_beyond_the_heap and gained < facts.rss_gain / 2:
        notes.append(
            f"RSS rose by {format_size(facts.rss_gain)}, which live memory does not account for"
        )
    return [_remaining(facts, result), *notes]


def blind_spots(facts: Facts, result: Result) -> list[str]:
    """Notes on the growth that these samples could not have shown, or that was not counted."""
    trends, notes = facts.trends, []
    if "heap" not in trends:
        return []
    if facts.instrument.is_coarse:
        notes.append(
            "no allocator count is available, so the heap is read from the process's private "
            f"memory, which hides up to {format_size(facts.instrument.resolution)} of native growth"
        )
    elif "mapped" not in trends:
        notes.append("anonymous mappings could not be read")
    device = trends.get("device")
    coarser = {
        "child processes": trends.get("child_memory") if result.samples[-1].children else None,
        "device memory": device if device and device.limit > 2 * trends["heap"].limit else None,
    }
    notes += [
        f"in {place}, growth below {_rate(trend.limit, result)} would not show"
        for place, trend in coarser.items()
        if trend and trend.shape != "growing"
    ]
    return notes + [
        f"{SIGNALS[signal].label} rose too, but they belong to {cap.path}"
        for cap in facts.known_caps
        for signal in cap.also_holds
    ]


def _remaining(facts: Facts, result: Result) -> str:
    """The growth that passes, or the limit above which there was none."""
    rate = _rate(result.bytes_per_iteration, result)
    if facts.tolerated[:1] == ["python_heap"] and facts.hidden_rate > result.tolerance:
        hidden = _rate(facts.hidden_rate, result)
        return f"no growth above {hidden}; small Python objects alone grow by {rate}"
    if facts.tolerated:
        return f"grows by {rate}, within the tolerance of {format_size(result.tolerance)}"
    limit = facts.trends[facts.main[0]].limit
    shown = format_size(limit) if SIGNALS[facts.main[0]].is_memory else format_number(limit)
    return f"no growth above {shown} {result.per_unit} in {_length(result)}"


def _grew(facts: Facts, result: Result, verb: str = "grew") -> str:
    kind = SIGNALS[result.signal]
    gained = facts.trends[result.signal].gained or facts.fitted_gain(result.signal)
    return f"{kind.label} {verb} by {(format_size if kind.is_memory else format_number)(gained)}"


def _undecided(summary: str, result: Result) -> list[str]:
    return [summary, f"to get a verdict, {_more_time(result)}"]


def _more_time(result: Result) -> str:
    """Advises a run that is four times as long, and long enough for growth to count."""
    if result.unit != "iteration":
        return "record for longer"
    seconds = result.samples[-1].seconds if result.samples else 0
    wanted = seconds * max(4, FEW_ITERATIONS / max(1, result.iterations))
    return f"run it with --budget {max(20, 10 * math.ceil(wanted / 10))} and no fixed counts"


def _rate(size: float, result: Result) -> str:
    return f"{format_size(size)} {result.per_unit}"


def _length(result: Result) -> str:
    return counted(result.iterations, result.unit)
