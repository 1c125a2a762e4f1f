"""What a file's other curves say about its memory: the limit, and how much is page cache."""

import re
from collections.abc import Sequence

import numpy as np

from memwatch.sources.logs import names
from memwatch.sources.logs.curves import RESOLUTION_SHARE, Curve, CurveFile
from memwatch.sources.logs.envelope import Envelope

# A cgroup without a limit reports 0, or nearly the largest 64-bit number.
_NO_LIMIT = 1 << 60
# These say which exporter was scraped, and a pod's limit often comes from another exporter.
_EXPORTER_LABELS = {"job", "instance", "endpoint", "service", "metrics_path", "id", "name", "uid"}
_NEVER_CACHE = re.compile("swap|heap|kernel|shmem|alloc")
_CACHE_SHARE = 0.8
"""Page cache explains the growth of a working set if it gained this share of that growth."""


def memory_curves(file: CurveFile, chosen_unit: float | None) -> list[Curve]:
    """The curves to judge, each with its limit. The others go into the file's `left_out`."""
    sizes = [curve for curve in file.curves if curve.meaning == "memory"]
    found = sizes or [curve for curve in file.curves if curve.meaning == "share"]
    limits = [curve for curve in file.curves if curve.meaning == "limit"]
    cached = [curve for curve in file.curves if names.is_whole_cache(curve.metric)]
    found = [curve for curve in found if not _is_page_cache(curve, cached, file)]
    for curve in found:
        curve.limit = curve.limit or _limit_of(curve, limits, chosen_unit)
    judged = {curve.metric for curve in found}
    others = [curve.metric for curve in file.curves if curve.metric not in judged]
    file.left_out = list(dict.fromkeys([*file.left_out, *others]))
    file.remarks = list(dict.fromkeys(file.remarks))
    return found


def _limit_of(curve: Curve, limits: Sequence[Curve], chosen_unit: float | None) -> float | None:
    fitting = _beside(curve, limits)
    stated = [limit for limit in fitting if "total" not in limit.metric.lower()]
    sizes = set()
    for limit in stated or fitting:
        unit = limit.unit or (curve.unit if curve.meaning == "memory" else None)
        sizes.add(limit.envelope.points().values[-1] * (unit.bytes if unit else chosen_unit or 1))
    usable = [float(size) for size in sizes if 0 < size < _NO_LIMIT]
    return usable[0] if len(usable) == 1 else None


def _is_page_cache(curve: Curve, cached: Sequence[Curve], file: CurveFile) -> bool:
    """Whether another curve shows the same memory without page cache, which is no leak."""
    has_no_cache = curve.on_gpu or _is_rss(curve) or _NEVER_CACHE.search(curve.metric.lower())
    if has_no_cache or not (cached or names.counts_page_cache(curve.metric)):
        return False
    memory = _beside(curve, [other for other in file.curves if other.meaning == "memory"], True)
    caches, has_rss = _beside(curve, cached, True), any(map(_is_rss, memory))
    if not names.counts_page_cache(curve.metric):
        # A working set counts the cache's active pages, and a plain "usage" may count them all.
        if not (has_rss and caches and _gain(caches[0]) >= _CACHE_SHARE * _gain(curve) > 0):
            return False
        if curve is not caches[0]:
            file.remarks.append(
                f"{curve.metric} grows with the page cache, so RSS is judged in its place; "
                "files in /dev/shm or another tmpfs count as page cache too"
            )
        return True
    if has_rss or any(map(_is_working_set, memory)):
        return True
    if caches:
        _subtract(curve, caches[0])
    else:
        file.remarks.append(
            f"{curve.metric} counts page cache, which is no leak; "
            "export the RSS or the working set to be sure"
        )
    return False


def _is_rss(curve: Curve) -> bool:
    return bool(re.search("rss|anon|resident", curve.metric.lower()))


def _is_working_set(curve: Curve) -> bool:
    return "workingset" in names.words(curve.metric).replace(" ", "")


def _gain(curve: Curve) -> float:
    """0 if it is within the noise of a curve."""
    first, last = curve.envelope.points().values[[0, -1]]
    gain = float(last - first) if last > (1 + RESOLUTION_SHARE) * first else 0
    return gain * (curve.unit.bytes if curve.unit else 1)


def _subtract(curve: Curve, cache: Curve) -> None:
    whole, cached = curve.envelope.points(), cache.envelope.points()
    scale = cache.unit.bytes / curve.unit.bytes if cache.unit and curve.unit else 1
    rest = whole.values - scale * np.interp(whole.at, cached.at, cached.values)
    curve.envelope, curve.column = Envelope(), f"{curve.column} minus {cache.metric}"
    curve.envelope.extend(whole.at.tolist(), rest.tolist())


def _beside(curve: Curve, others: Sequence[Curve], exactly: bool = False) -> list[Curve]:
    """Those that are about the same pod, card or machine. The closest matches win."""
    own = _place(curve)
    matches: dict[tuple[bool, int, int], list[Curve]] = {}
    for other in others:
        theirs = _place(other)
        shared = own.keys() & theirs.keys()
        if own == theirs if exactly else all(own[key] == theirs[key] for key in shared):
            covers_it = {"pod", "container"}.isdisjoint(theirs.keys() - shared)
            matches.setdefault((covers_it, len(shared), -len(theirs)), []).append(other)
    best = max(matches, default=None)
    # The limit of one container among several is not that of their pod, or of their sum.
    return matches[best] if best and (best[0] or len(matches[best]) == 1) else []


def _place(curve: Curve) -> dict[str, str]:
    labels = names.labels_in(curve.column) | (curve.place or curve.labels)
    place = {key: value for key, value in labels.items() if not names.names_a_metric(key)}
    if "pod" in place:
        place = {key: place[key] for key in place if key not in _EXPORTER_LABELS}
    card = re.findall(r"\d+", curve.column.partition("{")[0])
    return place | {"card": f"{card}" if curve.on_gpu else ""}
