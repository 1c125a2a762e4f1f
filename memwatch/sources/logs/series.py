"""From a file's curves to the series that are judged: in bytes, and joined across restarts."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from memwatch.errors import MemwatchError
from memwatch.sources.logs import names
from memwatch.sources.logs.companions import memory_curves
from memwatch.sources.logs.curves import RESOLUTION, Choices, Curve, CurveFile, Unit
from memwatch.sources.logs.envelope import Points
from memwatch.units import format_size

_SURELY_NO_MIB = 10_000_000  # no process has that many MiB
_MOST_KIB = 1 << 30  # nor a TiB
_MOST_PERCENT = 100
_LAST_PARTS = re.compile(r"(-[a-z0-9]{8,10})?-[a-z0-9]+$")

_SUCCESSOR_OVERLAP = 0.1
"""Monitoring reports a dead pod for some minutes, so its successor may overlap it by this share."""
_MOST_INTERLEAVED, _INTERLEAVED_FACTOR = 16, 4
"""Rows are several series if each is this much closer to the one a few rows back than to the last.

A machine seldom has more cards or ranks than that.
"""
_SAWTOOTH_RISING_SHARE = 0.7
"""Evenly timed rows that repeat, and rise this often, are one sawtooth and not several series."""


@dataclass
class Series:
    curve: Curve
    label: str
    unit: str
    points: Points
    """In bytes."""
    restarts: list[float] = field(default_factory=list)
    may_be_kib: bool = False
    scale: float = 1
    """The bytes in one unit of the curve's envelope."""

    def scaled(self, factor: float) -> "Series":
        points = replace(self.points, values=factor * self.points.values)
        return replace(self, points=points, scale=factor * self.scale)


def series_of(file: CurveFile, choices: Choices, name: str) -> list[Series]:
    """Adds the columns that turn out to be percentages to the file's `left_out`."""
    curves = memory_curves(file, choices.unit)
    bare = [curve for curve in curves if curve.unit is None]
    highest: dict[str, float] = {}
    points = [_without_zeros(curve.envelope.points()) for curve in curves]
    for curve, found in zip(curves, points, strict=True):
        # The curves of one metric have one unit.
        key = f"{curve.column} {curve.metric}"
        highest[key] = max(highest.get(key, 0), float(found.values.max(initial=0)))
    series = []
    for curve, found in zip(curves, points, strict=True):
        unit, most = curve.unit, highest[f"{curve.column} {curve.metric}"]
        if unit is None and most <= _MOST_PERCENT and len(bare) < len(curves):
            file.left_out = list(dict.fromkeys([*file.left_out, curve.column]))
            continue
        if curve.meaning == "share" or (choices.is_percentage and unit is None):
            unit = _unit_of_a_share(curve, most, choices, name)
        # Where some columns state their unit, the flag is for the others.
        elif choices.unit and (unit is None or not (bare or unit.is_in_cells)):
            unit = Unit(f"units of {format_size(choices.unit)}, from --unit", choices.unit)
        may_be_kib = unit is None and most < _MOST_KIB
        if unit is None and most < _SURELY_NO_MIB:
            example = "MiB" if most > _MOST_PERCENT else "GiB, or --unit % for a percentage"
            raise MemwatchError(
                f"{name}: column {curve.column!r} does not say what unit it is in; "
                f"give one, such as --unit {example}"
            )
        unit = unit or Unit("bare figures, taken as bytes", 1)
        one = Series(curve, _label(curve), unit.name, found, list(curve.restarts), may_be_kib)
        series.append(one.scaled(unit.bytes))
    return _joined(series)


def _unit_of_a_share(curve: Curve, most: float, choices: Choices, name: str) -> Unit:
    whole = choices.limit or curve.limit
    if not whole:
        raise MemwatchError(
            f"{name}: column {curve.column!r} is a percentage, not a size; "
            "give the memory that 100% stands for, such as --limit 2GiB"
        )
    if most <= 1 and not (choices.is_percentage or "percent" in names.words(curve.metric)):
        return Unit(f"fractions of {format_size(whole)}", whole)
    return Unit(f"percent of {format_size(whole)}", whole / 100)


def interleaved(series: Series, resolution: float) -> list[Series]:
    """The series that its latest rows would be, if they take turns and nothing names them."""
    at, values = series.curve.envelope.latest()
    scale, steps = series.scale, np.abs(np.diff(at))
    is_even = len(at) < 2 or np.median(steps) > steps.mean() / 2
    if is_even and (np.diff(values) > 0).sum() > _SAWTOOTH_RISING_SHARE * len(at):
        return []
    for count in range(2, min(_MOST_INTERLEAVED, len(at) // 8) + 1):
        to_last, to_own = (scale * np.abs(values[n:] - values[:-n]).mean() for n in (1, count))
        if to_last > _INTERLEAVED_FACTOR * to_own + resolution / count:
            order = np.argsort(at, kind="stable")
            turns = (order[start::count] for start in range(count))
            spacing = count * series.points.spacing
            return [
                replace(
                    series, points=Points(at[rows], scale * values[rows], [], len(rows), spacing)
                )
                for rows in turns
            ]
    return []


def _label(curve: Curve) -> str:
    return " ".join(
        f"{title} {value}" if value.isdecimal() else value
        for title, value in curve.labels.items()
        if value
    )


def _without_zeros(points: Points) -> Points:
    """Monitoring reports 0 while a process is down, which is a gap. An idle card is always at 0."""
    kept = np.flatnonzero(points.values > 0)
    if len(kept) == len(points.at) or 2 * len(kept) < len(points.at):
        return points
    at = points.at[kept]
    gaps = [(float(at[i]), float(at[i + 1])) for i in np.flatnonzero(np.diff(kept) > 1)]
    count = points.count - len(points.at) + len(kept)
    return replace(
        points, at=at, values=points.values[kept], gaps=[*points.gaps, *gaps], count=count
    )


def _joined(series: list[Series]) -> list[Series]:
    """A pod or a process that takes over from a larger one continues that one's series."""
    chains: dict[tuple[str, ...], list[list[Series]]] = {}
    for one in sorted(series, key=lambda one: one.points.at[:1].tolist()):
        family = chains.setdefault(_family(one.curve), [])
        chain = next((chain for chain in family if _succeeds(one, chain[-1])), None)
        if chain is None:
            family.append([one])
        else:
            chain.append(one)
    by_first = {id(chain[0]): chain for family in chains.values() for chain in family}
    return [_as_one(by_first[id(one)]) for one in series if id(one) in by_first]


def _family(curve: Curve) -> tuple[str, ...]:
    """What stays the same across a restart: all but the pid, and the end of a pod's name."""
    kept = (v for t, v in curve.labels.items() if not names.PROCESS.fullmatch(names.words(t)))
    return tuple(_LAST_PARTS.sub("", n) if names.is_pod(n) else n for n in (curve.column, *kept))


def _succeeds(later: Series, earlier: Series) -> bool:
    old, new = earlier.points, later.points
    if not (len(old.at) and len(new.at)) or new.at[-1] <= old.at[-1]:
        return False
    overlap = _SUCCESSOR_OVERLAP * (old.at[-1] - old.at[0])
    has_fallen = new.values[0] < old.values[-3:].max() - RESOLUTION
    return bool(has_fallen and new.at[0] >= old.at[-1] - overlap and new.at[0] > old.at[0])


def _as_one(chain: list[Series]) -> Series:
    first, last = chain[0], chain[-1]
    if first is last:
        return first
    starts = [float(one.points.at[0]) for one in chain[1:]]
    kept = [one.points.at < end for one, end in zip(chain, [*starts, np.inf], strict=True)]
    pairs = list(zip((one.points for one in chain), kept, strict=True))
    points = Points(
        np.concatenate([points.at[rows] for points, rows in pairs]),
        np.concatenate([points.values[rows] for points, rows in pairs]),
        [gap for points, _ in pairs for gap in points.gaps],
        sum(points.count - int((~rows).sum()) for points, rows in pairs),
        max(chain, key=lambda one: one.points.count).points.spacing,
    )
    ends = dict.fromkeys(one.label or one.curve.column for one in (first, last))
    restarts = [*starts, *(at for one in chain for at in one.restarts)]
    return replace(last, label=" to ".join(ends), points=points, restarts=restarts)
