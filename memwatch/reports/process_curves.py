"""Each process's curve as a small line for the page. Matplotlib would take minutes for them all."""

from collections.abc import Sequence
from typing import NamedTuple

from memwatch.model import SIGNALS, WORST_FIRST, ProcessResult, Signal
from memwatch.model.series import thin
from memwatch.units import format_duration, format_number, format_size

WIDTH, HEIGHT = 200, 48
_LIVE = Signal("live memory", "byte")
_MOST_POINTS = 60
_LEAST_SPAN_SHARE = 0.02
"""The axis covers this share of the process, so that noise does not look like growth."""


class Curve(NamedTuple):
    process: ProcessResult
    verdict: str
    tone: str
    points: str
    """For an SVG polyline."""
    caption: str


def curves(processes: Sequence[ProcessResult]) -> list[Curve]:
    """The worst come first. All share the time axis, and those of one role the other axis too."""
    if len(processes) < 2:
        return []
    series = list(map(_series, processes))
    longest = max((points[-1][0] for points in series if points), default=0) or 1
    heights: dict[tuple[str, Signal], float] = {}
    for process, points in zip(processes, series, strict=True):
        values, key = [value for _, value in points] or [0], (process.role, _signal(process))
        least = _LEAST_SPAN_SHARE * max(values)
        heights[key] = max(heights.get(key, 1), max(values) - min(values), least)
    drawn = [
        _curve(process, points, longest, heights[process.role, _signal(process)])
        for process, points in zip(processes, series, strict=True)
    ]
    return sorted(drawn, key=_order)


def _signal(process: ProcessResult) -> Signal:
    has_own = process.verdict == "leak" or process.watched_from == "outside"
    return SIGNALS[process.signal] if has_own else _LIVE


def _series(process: ProcessResult) -> list[tuple[float, int]]:
    is_live = _signal(process) is _LIVE
    values = ((point.seconds, point.live if is_live else point.value) for point in process.curve)
    return [(seconds, value) for seconds, value in values if value is not None]


def _curve(
    process: ProcessResult, points: list[tuple[float, int]], longest: float, height: float
) -> Curve:
    verdict: str = "too short" if process.too_short else process.verdict
    tone = {"leak": "bad", "clean": "good", "bounded": "good"}.get(verdict, "wary")
    if process.excluded or (process.daemon and verdict != "leak"):
        verdict, tone = "excluded" if process.excluded else "daemon", "faint"
    if not points:
        return Curve(process, verdict, tone, "", "no samples")
    low, signal = min(value for _, value in points), _signal(process)
    kept = [*(points[i] for i in thin([x for x, _ in points], _MOST_POINTS)), points[-1]]
    line = " ".join(
        f"{WIDTH * x / longest:.0f},{HEIGHT - 2 - (HEIGHT - 4) * (y - low) / height:.1f}"
        for x, y in kept
    )
    show = format_size if signal.is_memory else format_number
    span = format_duration(points[-1][0] - points[0][0])
    caption = f"{signal.label}: {show(points[0][1])} to {show(points[-1][1])} in {span}"
    return Curve(process, verdict, tone, line, caption)


def _order(curve: Curve) -> tuple[bool, bool, int]:
    return curve.tone == "faint", curve.process.too_short, WORST_FIRST.index(curve.process.verdict)
