"""The stretches in which growth rests, as it does between two retraces or once a cache is full."""

from collections.abc import Iterable


def pauses_in_growth(points: Iterable[tuple[float, float]], rate: float) -> list[float]:
    """Their lengths, in iterations. The last is the one under way at the end, which may be 0."""
    (since, level), *others = points
    pauses = [0.0]
    for iteration, value in others:
        if value - level < rate * (iteration - since) / 4:
            pauses[-1] = iteration - since
        else:
            since, level = iteration, value
            pauses.append(0.0)
    return pauses


def final_pause(points: Iterable[tuple[float, float]], rate: float) -> float:
    """The length of the pause at the end, or 0 if growth has paused for as long before."""
    *earlier, last = pauses_in_growth(points, rate)
    return last if last > max(earlier, default=0) else 0.0
