"""The ranks that differ from their peers. Peers are the processes of a role that have a rank."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from memwatch.model import ProcessResult
from memwatch.reports.text import Row, listed
from memwatch.units import counted, format_size

_LARGER_FACTOR, _LEAST_EXCESS = 1.5, 64 << 20
"""A rank's size is pointed out if it passes that of its peers by both of these."""
_FASTER_FACTOR = 3
_MOST_ROWS = 3


def peer_rows(processes: Sequence[ProcessResult]) -> list[Row]:
    by_role: dict[str, list[ProcessResult]] = defaultdict(list)
    for process in processes:
        if process.rank is not None and not (process.daemon or process.excluded):
            by_role[process.role].append(process)
    texts = [text for peers in by_role.values() for text in _differences(peers)][:_MOST_ROWS]
    return [Row("" if index else "differs", text) for index, text in enumerate(texts)]


def _differences(peers: list[ProcessResult]) -> Iterator[str]:
    if len({process.rank for process in peers}) < 2:
        return
    leaking = [process for process in peers if process.verdict == "leak"]
    level = {p.rank for p in peers if p.verdict in ("clean", "bounded", "fragmentation")}
    level -= {process.rank for process in leaking}
    if leaking and len({process.rank for process in leaking}) <= len(level):
        verb = "leak" if leaking[1:] else "leaks"
        others = f"{counted(len(level), 'other rank')} {'do' if len(level) > 1 else 'does'} not"
        yield f"{_names(leaking)} {verb}, and {others}"
    alike = [p for p in leaking if (p.unit, p.signal) == (leaking[0].unit, leaking[0].signal)]
    for odd, most, usual in _above(alike, lambda p: p.bytes_per_iteration, _FASTER_FACTOR, 0):
        rate = f"{format_size(most)} per {odd[0].unit}"
        yield f"{_names(odd)}: a leak of up to {rate}, against {format_size(usual)} in its peers"
    sized = [process for process in peers if process.curve and process.verdict != "leak"]
    for odd, most, usual in _above(sized, _size, _LARGER_FACTOR, _LEAST_EXCESS):
        size = f"{format_size(most)} of RSS"
        yield f"{_names(odd)}: up to {size}, against {format_size(usual)} in its peers"


def _above(
    peers: list[ProcessResult], figure: Callable[[ProcessResult], float], factor: float, by: float
) -> Iterator[tuple[list[ProcessResult], float, float]]:
    """Those far above the median, their highest figure, and the median."""
    figures = list(map(figure, peers))
    usual = statistics.median_low(figures or [0])
    least = max(factor * usual, usual + by)
    if odd := [process for process, own in zip(peers, figures, strict=True) if own > least]:
        yield odd, max(figures), usual


def _size(process: ProcessResult) -> float:
    return max(point.rss for point in process.curve)


def _names(processes: list[ProcessResult]) -> str:
    return listed(list(dict.fromkeys(process.label for process in processes)))
