"""How many of a job's iterations each round of an explanation takes."""

import itertools
import math

from memwatch.explain.allocations import most_iterations
from memwatch.judge.pauses import pauses_in_growth
from memwatch.model import Result

ROUNDS = 5
_SHORTEST_SECONDS, _USUAL_SECONDS, _LONGEST_SECONDS = 0.3, 2.0, 20.0
_AGE_SHARE = 0.02
_ON_A_RETRY = _NOISE_FACTOR = 4
_FEWEST_ITERATIONS = {"request": 25, "task": 8}
"""Requests and tasks differ from each other, so a shorter round may hold none that leaks."""


def choose_stride(leak: Result, attempt: int, room: float | None) -> int:
    """Long enough to show the growth, and short enough for the time and memory that are left."""
    pace, more = leak.pace, _ON_A_RETRY**attempt
    seconds = min(_USUAL_SECONDS, max(_SHORTEST_SECONDS, _AGE_SHARE * leak.samples[-1].seconds))
    fewest = _FEWEST_ITERATIONS.get(leak.unit, 1)
    wanted = max(seconds / pace, _iterations_that_show_growth(leak), fewest) * more
    bounds = [_LONGEST_SECONDS * more / pace, most_iterations(leak.bytes_per_iteration)]
    if leak.job and leak.job.planned:
        bounds.append((leak.job.planned - leak.iterations) / (2 * ROUNDS))
    if room is not None and leak.bytes_per_iteration > 0:
        bounds.append(room / leak.bytes_per_iteration / (2 * ROUNDS))
    return max(1, math.floor(min(wanted, *bounds)))


def _iterations_that_show_growth(leak: Result) -> float:
    """More than a pause in it, and enough to outweigh buffers of a random size, as episodes are."""
    rate = next(growth.per_iteration for growth in leak.growth if growth.signal == leak.signal)
    points = [
        (sample.iteration, getattr(sample, leak.signal) or 0)
        for sample in leak.samples
        if sample.iteration >= leak.judged_from
    ]
    falls = [before - after for (_, before), (_, after) in itertools.pairwise(points)]
    usual_fall = sorted(falls)[len(falls) * 4 // 5] if falls else 0
    longest_pause = max(pauses_in_growth(points, rate))
    # Growth that has been found has come several times, so a longer pause is only noise.
    return min(leak.iterations / 2, max(2 * longest_pause, _NOISE_FACTOR * usual_fall / rate))
