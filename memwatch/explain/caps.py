"""Containers that are filling towards a limit that they state."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from memwatch.explain import containers
from memwatch.explain.allocations import Advance
from memwatch.explain.heap_tree import HeapTree
from memwatch.explain.object_rules import HEADER_BYTES
from memwatch.explain.paths import expression, path_to
from memwatch.model import Cap

_MOST_CAPS = 32
NOISE_BYTES = 256 << 10
"""Two readings of the heap may differ by less than this for other reasons."""


class CapLengths(NamedTuple):
    """The lengths of the containers with a cap at an earlier time, by their ids."""

    lengths: list[tuple[int, int]]
    saw_all: bool


def cap_lengths(tree: HeapTree) -> CapLengths:
    ids = (id(tree.objects[node]) for node in _capped_nodes(tree))
    return CapLengths([(key, tree.lengths[key]) for key in ids], tree.complete)


def filling_caps(
    tree: HeapTree, before: CapLengths, iterations: int, *, full: bool = False
) -> list[tuple[object, Cap]]:
    """Each container that has gained items, with an estimate of their size. Largest first.

    With `full`, they are those that have reached their limit, and otherwise those that have not.
    """
    lengths, found = dict(before.lengths), []
    for node in _capped_nodes(tree):
        container = tree.objects[node]
        items, limit = tree.lengths[id(container)], containers.stated_limit(container) or 0
        # If the first walk was cut short, a container that it missed may have been this full.
        added = items - lengths.get(id(container), 0 if before.saw_all else items)
        if added > 0 and (items >= limit) == full:
            cap = Cap(
                path=expression(path_to(tree, node)),
                kind=containers.kind_of(container),
                items=items,
                limit=limit,
                items_per_iteration=added / iterations,
                bytes_per_item=(tree.totals[node] + _count_below(tree, node) * HEADER_BYTES)
                / items,
                weighed=False,
            )
            found.append((container, cap))
    return sorted(found, key=lambda entry: -entry[1].bytes_per_iteration)[:_MOST_CAPS]


def weighed(container: object, cap: Cap, live_bytes: Callable[[], int]) -> Cap:
    """Empties the container to see what that frees, so the process must have finished its work."""
    before = live_bytes()
    containers.empty(container)
    freed = max(0, before - live_bytes())
    return replace(cap, bytes_per_item=freed / cap.items, weighed=True)


def have_just_filled(
    full: list[Cap], rate: float, iterations: int, advance: Advance, live_bytes: Callable[[], int]
) -> bool:
    """Whether growth at `rate` was theirs, and ended too late in the run for its samples to show.

    More calls tell that from a leak beside containers that were full long ago.
    """
    theirs, calls = sum(cap.bytes_per_iteration for cap in full), iterations // 4
    if not (rate / 4 < theirs < 2 * rate and theirs * calls > NOISE_BYTES):
        return False
    with contextlib.suppress(Exception):  # the step has run out of data
        before, done = live_bytes(), advance(calls, math.inf)
        return (live_bytes() - before) / done < rate - 3 / 4 * theirs
    return False


def _capped_nodes(tree: HeapTree) -> list[int]:
    return [
        node
        for node, value in enumerate(tree.objects)
        if id(value) in tree.lengths
        and not any(type(value) is plain for plain in (dict, list, tuple))
        and containers.stated_limit(value)
    ]


def _count_below(tree: HeapTree, node: int) -> int:
    count, pending = 0, [node]
    while pending:
        count += 1
        pending += tree.children.get(pending.pop(), [])
    return count
