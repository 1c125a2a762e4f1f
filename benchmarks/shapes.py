"""Simulated memory curves whose truth is known, each a random mix of a trend and other shapes."""

import io
from typing import NamedTuple

import numpy as np

from memwatch.errors import MemwatchError
from memwatch.judge.conclusion import conclude
from memwatch.model import Environment, Instrument, Result, Sample
from memwatch.model.events import Ended, LoopStarted, Sampled, Started
from memwatch.model.journal import Journal
from memwatch.model.options import Options
from memwatch.session.log_diagnosis import diagnose_log
from memwatch.sources.logs.curves import Choices
from memwatch.sources.logs.reader import LogReader

MIB = 1 << 20


# A shape takes the share of the job that has passed at each sample, and gives memory in "sizes".
# A size is 8% to 100% of the process. A trend also gives its lasting rate, in sizes per job:
# 0 if it is no leak, and None for a leak that has no single rate.


def _events(x, times, sizes=1.0):
    return ((x[:, None] >= times) * sizes).sum(1)


def _uneven_times(rng, count):
    """About this many, with gaps that vary by a factor of three."""
    return (np.cumsum(rng.uniform(0.5, 1.5, 2 * count + 2)) - rng.random()) / count


def _bursts(x, rng):
    count = rng.integers(8, 60)
    return _events(x, _uneven_times(rng, count), rng.uniform(0.5, 1.5, 2 * count + 2) / count), None


def _stairs(x, rng):
    count = rng.uniform(6, 40)
    return np.floor(x * count + rng.random()) / count, 1


def _resized(x, rng):
    factor, phase = rng.choice([1.125, 1.5, 2]), rng.random()
    return factor ** (np.ceil(np.log(x) / np.log(factor) - phase) + phase) / factor, None


def _late(x, rng):
    start = rng.uniform(0.2, 0.8)
    return np.maximum(0, x - start) / (1 - start), 1 / (1 - start)


def _faster(x, rng):
    start, more = rng.uniform(0.3, 0.7), rng.uniform(1.5, 4)
    return x + more * np.maximum(0, x - start), 1 + more


def _slower(x, rng):
    start, rate = rng.uniform(0.3, 0.6), rng.uniform(0.3, 0.6)
    return np.minimum(x, start) + rate * np.maximum(0, x - start), rate


def _freed_at_exit(x, rng):
    return x * (x < rng.uniform(0.96, 0.995)), 1


def _records(x, rng):
    sizes = np.maximum.accumulate(rng.beta(2, 3, 10_000))
    return sizes[(x * 9_999).astype(int)], 0


TRENDS = {
    "line": lambda x, rng: (x, 1),
    "late start": _late,
    "second leak": _faster,
    "speeding up": lambda x, rng: (x ** rng.uniform(1.3, 2.5), None),
    "freed at exit": _freed_at_exit,
    "stairs": _stairs,
    "bursts": _bursts,
    "resized array": _resized,
    "level": lambda x, rng: (0 * x, 0),
    "cache": lambda x, rng: (np.minimum(1, x / rng.uniform(0.1, 0.68)), 0),
    "late cache": lambda x, rng: (np.clip((x - rng.uniform(0.2, 0.45)) / 0.2, 0, 1), 0),
    "settling": lambda x, rng: (1 - np.exp(-7 * x / rng.uniform(0.1, 0.55)), 0),
    "largest so far": _records,
    "shrinking": lambda x, rng: ((1 - x) * rng.uniform(0.1, 1), 0),
}


def _phase(x, rng, fewest, most):
    return (x * rng.uniform(fewest, most) + rng.random()) % 1


def _uneven_teeth(x, rng):
    count = rng.integers(6, 20)
    times = np.append(-1 / count, _uneven_times(rng, count))
    return rng.uniform(0.1, 0.7) * count * (x - times[np.searchsorted(times, x) - 1])


def _wander(x, rng):
    level, levels = 0.0, []
    for kick in rng.normal(0, rng.uniform(0.005, 0.025), 2000):
        level = 0.97 * level + kick
        levels.append(level)
    return 0.5 + np.array(levels)[(x * 1999).astype(int)]


def _temporary(x, rng):
    start = rng.uniform(0.1, 0.7)
    return rng.uniform(0.5, 3) * ((x > start) & (x < start + rng.uniform(0.05, 0.2)))


def _trials(x, rng):
    """Each has a model of another size."""
    count = rng.integers(8, 30)
    return rng.uniform(0.05, 0.4) * rng.random(count + 1)[(x * count).astype(int)]


def _slow_release(x, rng):
    return rng.uniform(0.5, 1.5) * (1 - np.clip((x - rng.uniform(0.1, 0.3)) / 0.15, 0, 1))


EXTRAS = {
    "warm-up": lambda x, rng: rng.uniform(0.5, 4) * (1 - np.exp(-7 * x / rng.uniform(0.03, 0.25))),
    "full cache": lambda x, rng: rng.uniform(1, 4) * np.minimum(1, x / rng.uniform(0.1, 0.45)),
    "sawtooth": lambda x, rng: rng.uniform(0.1, 2) * _phase(x, rng, 4, 60),
    "uneven sawtooth": _uneven_teeth,
    "load cycle": lambda x, rng: rng.uniform(0.05, 0.5) * np.sin(2 * np.pi * _phase(x, rng, 3, 14)),
    "validation": lambda x, rng: rng.uniform(0.2, 1.5) * (_phase(x, rng, 5, 25) < 0.2),
    "spikes": lambda x, rng: rng.uniform(0.5, 4) * (rng.random(len(x)) < 0.04),
    "queue": _wander,
    "jump": lambda x, rng: rng.uniform(0.3, 2) * (x > rng.uniform(0.1, 0.9)),
    "release": lambda x, rng: rng.uniform(1.2, 2.5) * (x < rng.uniform(0.1, 0.7)),
    "temporary": _temporary,
}


# These are judged by name, each kind with a figure of its own.
NAMED_TRENDS = TRENDS | {
    "slower later": _slower,
    "paused": lambda x, rng: (x - np.clip(x - rng.uniform(0.2, 0.5), 0, rng.uniform(0.1, 0.25)), 1),
}
NAMED_EXTRAS = EXTRAS | {"slow release": _slow_release, "trials": _trials}


class Curve(NamedTuple):
    name: str
    iterations: np.ndarray
    bytes: np.ndarray
    rate: float | None
    """In bytes per iteration."""


def watched_iterations(rng):
    """Gaps that grow with the job until they reach a longest one, as they do under `watch`."""
    length, longest, found = 10 ** rng.uniform(3.3, 5.7), 1 / rng.uniform(30, 300), [1]
    while found[-1] < length:
        gap = min(0.035 * found[-1], longest * length) * rng.uniform(0.7, 1.3)
        found.append(found[-1] + max(1, round(gap)))
    return np.array(found)


def exported_iterations(rng):
    """Even rows, as a dashboard exports them."""
    return np.arange(1, int(10 ** rng.uniform(2, 3.3)))


def curve(rng, iterations, extras):
    """A random trend, with this many other shapes and some noise on top of it."""
    trend = rng.choice(list(TRENDS))
    return mix(rng, iterations, trend, *rng.choice(list(EXTRAS), extras, replace=False))


def mix(rng, iterations, trend, *others):
    x = iterations / iterations[-1]
    sizes, rate = NAMED_TRENDS[trend](x, rng)
    sizes = sizes + sum(NAMED_EXTRAS[name](x, rng) for name in others)
    noise = rng.choice([rng.exponential, rng.normal])(size=len(x)) * 10 ** rng.uniform(-3.5, -1.7)
    base = rng.uniform(200, 2000) * MIB
    size = base * 10 ** rng.uniform(-1.1, 0)
    total = (base + size * (sizes + noise)).astype(int)
    rate = rate and rate * size / iterations[-1]
    return Curve(" + ".join([trend, *others]), iterations, total, rate)


def watched(made):
    """The result for a job with these samples."""
    options = Options().updated(tolerance="1%")
    journal = Journal(Started.of("job", made.name, options, Environment(python="3")))
    journal.add(LoopStarted(1, "call", "calls", Instrument("glibc", 4096, signals=("heap",))))
    for at, size in zip(made.iterations.tolist(), made.bytes.tolist(), strict=True):
        journal.add(Sampled(1, Sample(iteration=at, seconds=at / 10, rss=size, heap=size)))
    journal.add(Ended(at / 10, 0))
    return conclude(journal, options)


def exported(made):
    """The result of `diagnose` for a CSV file with a row for each minute."""
    rows = (f"{60 * at},{size}\n" for at, size in zip(made.iterations, made.bytes, strict=True))
    file = io.BytesIO("".join(["seconds,rss_bytes\n", *rows]).encode())
    started = Started.of("log", made.name, Options(), Environment(python="3"))
    try:
        (result,) = diagnose_log(LogReader(file, started, Choices()), Options())
    except MemwatchError as question:  # such as whether the rows are two series that take turns
        return Result(name=made.name, verdict="inconclusive", summary=str(question))
    return result


SOURCES = {"watch": (watched_iterations, watched), "diagnose": (exported_iterations, exported)}


def judged(source, extras, seed, count):
    """Each curve, with its result."""
    iterations, judge = SOURCES[source]
    for number in range(count):
        rng = np.random.default_rng([seed, extras, number])
        made = curve(rng, iterations(rng), extras)
        yield made, judge(made)


def outcomes_of(kind, seed, count):
    """For watched jobs of one mix, such as "line + sawtooth"."""
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        made = mix(rng, watched_iterations(rng), *kind.split(" + "))
        yield outcome(watched(made), made.rate)


def outcome(result, rate):
    if result.verdict not in ("leak", "clean", "bounded"):
        return "no answer"
    if rate == 0:
        return "false alarm" if result.verdict == "leak" else "right"
    if result.verdict != "leak":
        return "miss"
    is_close = rate is None or abs(result.bytes_per_iteration - rate) <= 0.25 * rate
    return "right" if is_close else "wrong rate"
