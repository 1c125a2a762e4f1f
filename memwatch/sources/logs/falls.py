"""Finding the sudden falls of a curve, and the runs between them."""

import itertools
from collections.abc import Sequence

import numpy as np

from memwatch.judge.jumps import Jumps, without_spikes
from memwatch.model.log_findings import Fall
from memwatch.sources.logs.envelope import Points

_FEWEST_POINTS = 8
_FEWEST_AFTER_A_RESTART = 3
_EXIT_SHARE = 1 / 20
"""A fall within this last part of a curve may be the process freeing memory as it exits."""
_LEAST_FALL_RESOLUTIONS = 4
_FALL_SHARE_OF_LARGEST = 1 / 2
"""Restarts give back similar amounts. Smaller falls are phases of the work, such as validation."""
_LONGEST_RUNS_JUDGED = 5
"""Of the runs between falls, these are enough for a majority. Each costs a fit."""


def find_falls(points: Points, restarts: Sequence[float], resolution: float) -> dict[int, Fall]:
    """By the index of the first point after each. `restarts` are known starts of a new process."""
    at, values = points.at, points.values
    if len(at) < _FEWEST_POINTS:
        return {}
    after_gaps = set(np.searchsorted(at, [end for _, end in points.gaps]).tolist())
    new = {index for index in np.searchsorted(at, restarts).tolist() if 0 < index < len(at)}
    # A process frees its memory as it exits, and that fall may be the largest.
    closing = len(at) - max(_FEWEST_AFTER_A_RESTART, int(_EXIT_SHARE * len(at)))
    lasting = _lasting_falls(points, _LEAST_FALL_RESOLUTIONS * resolution)
    largest = max((size for index, size in lasting.items() if index <= closing), default=0)
    indexes = {
        index
        for index, size in lasting.items()
        if largest
        and index <= len(at) - _FEWEST_AFTER_A_RESTART
        and (size >= _FALL_SHARE_OF_LARGEST * largest or _is_near(index, after_gaps))
        and not _is_near(index, new)
    }
    return {
        index: Fall(
            before=float(values[max(0, index - 2) : index].max()),
            after=float(values[index : index + 2].min()),
            has_gap=_is_near(index, after_gaps),
            is_new_process=index in new,
        )
        for index in sorted(indexes | new)
    }


def runs_to_judge(points: Points, falls: Sequence[int]) -> list[tuple[int, int]]:
    """The start and end of the longest runs, the highest one and the last one."""
    runs = list(itertools.pairwise([0, *falls, len(points.at)]))
    # Thinning hides some falls of short runs, so those are taken from where it has not been.
    is_whole = points.is_whole
    whole = [(start, end) for start, end in runs if is_whole[start] and is_whole[end - 1]]
    last = runs[-1]
    runs = whole if len(whole) >= _LONGEST_RUNS_JUDGED else runs
    longest = sorted(runs, key=lambda run: run[0] - run[1])[:_LONGEST_RUNS_JUDGED]
    highest = max(runs, key=lambda run: points.values[run[0] : run[1]].max())
    return sorted({*longest, highest, last})


def shows_every_fall(points: Points, falls: Sequence[int]) -> bool:
    """It may not, where thinning has left only a few points for each run."""
    thinned = points.at[~points.is_whole]
    if len(thinned) < 2 or len(falls) < 2:
        return True
    usual_run = np.median(np.diff(points.at[list(falls)]))
    return bool(usual_run >= _FEWEST_POINTS / 2 * np.median(np.diff(thinned)))


def _lasting_falls(points: Points, least: float) -> dict[int, float]:
    """The fit's own search, on every row. Its thinned points cannot count hundreds of falls."""
    kept = np.flatnonzero(without_spikes(points.values, least, most_in_a_row=1) | ~points.is_whole)
    jumps = Jumps(kept.astype(float), points.values[kept], least / 2)
    # One fall may be spread over a few rows.
    groups = np.split(jumps.falls, np.flatnonzero(np.diff(jumps.falls) > 1) + 1)
    sizes = {int(kept[g[jumps.sizes[g].argmin()]]): -jumps.sizes[g].sum() for g in groups if len(g)}
    return {index: float(size) for index, size in sizes.items() if size >= least}


def _is_near(index: int, others: set[int]) -> bool:
    """Thinning can move a fall by one point."""
    return not others.isdisjoint((index - 1, index, index + 1))
