"""Containers that state no limit, but that the step itself keeps within one.

The test is an experiment: fill the container, call the step, and see whether it still grows.
That spoils the program's state, so it runs only in a worker that is thrown away.
"""

import collections
import contextlib
import heapq
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from memwatch.explain import containers
from memwatch.explain.caps import NOISE_BYTES, weighed
from memwatch.explain.heap_tree import HeapTree
from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.paths import expression, follow, path_to
from memwatch.model import Cap

_KINDS: tuple[Any, ...] = (collections.OrderedDict, dict, list, collections.deque)
_MOST_WATCHED, _FEWEST_ITEMS = 40, 8
_SETTLING_ITERATIONS, _WATCHED_ITERATIONS, _WATCHED_SECONDS = 3, 500, 1.0
_RATE_SLACK = 1.1
"""A container that had its items from the first calls must not seem to gain them steadily."""
_MOST_ITEMS = 1 << 21
"""Replay buffers commonly hold a million items. Filling twice that takes under a second."""
_ADDITIONS_PER_TEST, _ADDITIONS_TO_CONFIRM = 3, 30
_TEST_SECONDS, _SEARCH_SECONDS = 3.0, 10.0
_PRECISION = 0.01
_FIRST_KEY = 1 << 60


class _TooSlow(BaseException):
    """It is no Exception, so that the step's own handlers let it through."""


def long_containers(tree: HeapTree) -> dict[int, int]:
    """The lengths of those that state no limit, by their ids."""
    return {id(tree.objects[node]): tree.lengths[id(tree.objects[node])] for node in _nodes(tree)}


def grown_containers(tree: HeapTree, before: dict[int, int], iterations: int) -> list[Cap]:
    """The largest that have gained items, with estimated sizes and no `limit` yet.

    This changes nothing, so it may run in the worker that was measured.
    """
    found = []
    for node in heapq.nlargest(_MOST_WATCHED, _nodes(tree), key=tree.totals.__getitem__):
        container = tree.objects[node]
        items = tree.lengths[id(container)]
        if (added := items - before.get(id(container), 0)) > 0:
            path, kind = expression(path_to(tree, node)), containers.kind_of(container)
            size = tree.totals[node] / items
            found.append(Cap(path, kind, items, 0, added / iterations, size, weighed=False))
    return found


def _nodes(tree: HeapTree) -> list[int]:
    return [
        node
        for node, value in enumerate(tree.objects)
        if tree.lengths.get(id(value), 0) >= _FEWEST_ITEMS
        and _base_of(value)
        and not containers.stated_limit(value)
    ]


def _still_growing(loop: ExplainedLoop, grown: list[Cap], live: Callable[[], int]) -> list[Cap]:
    """Those that grow after the first calls too, weighed by emptying them."""
    loop.advance(_SETTLING_ITERATIONS, _WATCHED_SECONDS)
    before = [containers.length(follow(loop.roots(), cap.path)) or 0 for cap in grown]
    done = loop.advance(_WATCHED_ITERATIONS, _WATCHED_SECONDS)
    found = []
    for cap, length in zip(grown, before, strict=True):
        container = follow(loop.roots(), cap.path)
        items = containers.length(container) or 0
        if items > length and _base_of(container):
            rate = min(cap.items_per_iteration, _RATE_SLACK * (items - length) / done)
            size = weighed(container, replace(cap, items=items), live).bytes_per_item
            found.append(replace(cap, items_per_iteration=rate, bytes_per_item=size))
    return found


@dataclass
class _Search:
    """The container grew when it had `low` items, and did not when it had `high`."""

    cap: Cap
    filler: object
    most: int
    low: int = 0
    high: int | None = None

    @property
    def next_length(self) -> int | None:
        if self.high is None:
            return (
                None if self.low >= self.most else min(self.most, max(_FEWEST_ITEMS, 2 * self.low))
            )
        is_found = self.high - self.low <= max(1, _PRECISION * self.high)
        return None if is_found else (self.low + self.high) // 2


def find_limits(
    loop: ExplainedLoop, grown: list[Cap], most_bytes: float, live: Callable[[], int]
) -> list[Cap]:
    """Those of the containers that stop growing before they take `most_bytes`.

    All are filled together, because a step may trim several lists by the length of one.
    """
    growing = _still_growing(loop, grown, live)
    if not growing:
        return []
    slowest = min(cap.items_per_iteration for cap in growing)
    calls = math.ceil(_ADDITIONS_PER_TEST / slowest)
    loop.advance(calls, _TEST_SECONDS)
    start = min(cap.items for cap in growing) // 2
    searches = []
    for cap in growing:
        container: Any = follow(loop.roots(), cap.path)
        if _base_of(container) and containers.length(container):
            most = int(min(_MOST_ITEMS, most_bytes / max(1, cap.bytes_per_item)))
            searches.append(_Search(cap, _newest(container), most, start))
    deadline = time.monotonic() + _SEARCH_SECONDS
    try:
        while time.monotonic() < deadline and any(search.next_length for search in searches):
            _test(loop, searches, calls)
        limited = [search for search in searches if (search.high or 0) > search.cap.items]
        if not (limited and _frees_what_it_drops(loop, limited, slowest, live)):
            return []
    except (Exception, _TooSlow):  # the step cannot work with what was put in, which shows nothing
        return []
    return [replace(search.cap, limit=search.high or 0) for search in limited]


def _test(loop: ExplainedLoop, searches: list[_Search], calls: int) -> None:
    lengths = [(search, length) for search in searches if (length := search.next_length)]
    for search, length in lengths:
        _fill(loop, search, length)
    has_finished = False
    # Taking a million items off the front of a list, one at a time, takes minutes.
    with contextlib.suppress(_TooSlow), _time_limit():
        has_finished = loop.advance(calls, math.inf) == calls
    for search, length in lengths:
        now = _length(loop, search)
        if now > length:
            search.low = length
        elif has_finished or now < length:
            search.high = length
        else:
            search.most = search.low


def _frees_what_it_drops(
    loop: ExplainedLoop, limited: list[_Search], slowest: float, live: Callable[[], int]
) -> bool:
    """A buffer whose items are moved or copied to some other place is no limit on memory."""
    for search in limited:
        _fill(loop, search, search.high or 0)

    def references_elsewhere() -> list[int]:
        return [sys.getrefcount(search.filler) - _fillers(loop, search) for search in limited]

    references, before = references_elsewhere(), live()
    with _time_limit():
        done = loop.advance(math.ceil(_ADDITIONS_TO_CONFIRM / slowest), _TEST_SECONDS / 2)
    # The items that are dropped here are all one object, so the new ones still take their room.
    added = done * sum(search.cap.bytes_per_iteration for search in limited)
    # A list or a dict may be resized once, which takes up to this much for each item.
    resizing = sum(
        (search.high or 0) * (2 if _is_a_list(loop, search) else 100) for search in limited
    )
    return (
        all(_length(loop, search) <= (search.high or 0) for search in limited)
        and all(
            now <= then + 2 for then, now in zip(references, references_elsewhere(), strict=True)
        )
        and live() - before <= 1.5 * added + resizing + NOISE_BYTES
    )


def _fill(loop: ExplainedLoop, search: _Search, length: int) -> None:
    # By its path each time, because `items = items[-limit:]` binds the name to a new list.
    container: Any = follow(loop.roots(), search.cap.path)
    base = _base_of(container)
    base.clear(container)
    if issubclass(base, dict):
        base.update(container, dict.fromkeys(range(_FIRST_KEY, _FIRST_KEY + length), search.filler))
    else:
        base.extend(container, [search.filler] * length)


def _length(loop: ExplainedLoop, search: _Search) -> int:
    return containers.length(follow(loop.roots(), search.cap.path)) or 0


def _fillers(loop: ExplainedLoop, search: _Search) -> int:
    return sum(item is search.filler for item in _items(follow(loop.roots(), search.cap.path)))


def _is_a_list(loop: ExplainedLoop, search: _Search) -> bool:
    return not containers.is_a(follow(loop.roots(), search.cap.path), dict)


def _newest(container: object) -> object:
    return list(_items(container))[-1]


def _items(container: Any) -> Any:
    is_dict = containers.is_a(container, dict)
    return dict.values(container) if is_dict else _base_of(container).__iter__(container)


def _base_of(value: object) -> Any:
    return next((kind for kind in _KINDS if containers.is_a(value, kind)), None)


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    if sys.platform == "win32":  # there, the worker's own timeout ends the experiment
        yield
        return

    def interrupt(number: int, frame: object) -> None:
        raise _TooSlow

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, _TEST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
