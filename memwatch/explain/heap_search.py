"""Two walks of the heap with a round of iterations between them, and what grew."""

import gc
from collections import Counter
from typing import NamedTuple

from memwatch.explain import containers
from memwatch.explain.caps import CapLengths, cap_lengths, filling_caps
from memwatch.explain.garbage import Garbage, as_cap, weigh_garbage
from memwatch.explain.heap_tree import Census
from memwatch.explain.holders import Growing, HolderSearch, describe
from memwatch.explain.loop import ExplainedLoop, Reading
from memwatch.explain.paths import follow
from memwatch.model import Cap, Grower, Result
from memwatch.probes.python_heap import collects_garbage

_ROUND_SECONDS = 0.5
_MOST_ITERATIONS, _FEWEST_ITERATIONS = 3_000, 6
_LEAST_REBOUND_SHARE = 0.02
"""A model that is built again each time, and is a few bytes larger by chance, holds no leak."""
_HELD_SHARE = 0.75
"""If holders account for this much of the growth, it is not garbage."""
_MOST_TYPES = 3


class HeapGrowth(NamedTuple):
    holders: list[Growing]
    caps: list[Cap]
    """Only in a job. A step's caps are known before it is explained."""
    walked_all: bool


class LibraryGrowth(NamedTuple):
    holders: list[Growing]
    lengths: list[int | None]
    """The length of each holder, to check later that it keeps growing."""
    types: list[Grower]
    walked_all: bool


def search_own_objects(
    loop: ExplainedLoop, leak: Result, rate: float, most: int
) -> tuple[Reading[HeapGrowth], int]:
    """Starts the search among the user's objects. Also returns the length of its round."""
    host = loop.host

    def walk_before() -> tuple[Census, CapLengths]:
        tree = loop.walk(library_caps=host.is_job)
        return tree.census(), cap_lengths(tree)

    before = host.read(walk_before, tuple[Census, CapLengths])
    # A job's samples include its garbage, because memwatch never collects there.
    has_garbage = host.is_job and host.library_walk_seconds and collects_garbage()
    garbage = (
        host.read(lambda: weigh_garbage(loop.objects), Garbage, urgent=False)
        if has_garbage
        else None
    )
    iterations = loop.round(min(most, _MOST_ITERATIONS), _ROUND_SECONDS, _FEWEST_ITERATIONS)

    def walk_after() -> HeapGrowth:
        tree = loop.walk(library_caps=host.is_job)
        (census, lengths), walked_all = before.result(), tree.complete
        holders = [
            growing
            for growing in HolderSearch(tree, census, iterations, loop.objects).find()
            if growing.rebound_gain is None or growing.rebound_gain > _LEAST_REBOUND_SHARE * rate
        ]
        caps = [cap for _, cap in filling_caps(tree, lengths, iterations)] if host.is_job else []
        del tree
        held = sum(growing.bytes_per_iteration for growing in holders)
        if garbage and held < _HELD_SHARE * rate:
            now, length = weigh_garbage(loop.objects), (leak.linear_over or 0) + iterations
            caps += filter(None, [as_cap(garbage.result(), now, iterations, length)])
        return HeapGrowth(holders, caps, walked_all)

    return host.read(walk_after, HeapGrowth), iterations


def search_libraries(loop: ExplainedLoop, iterations: int) -> LibraryGrowth:
    """The holders anywhere on the heap that grow in two rounds, and the types that grew."""

    def walk_before() -> tuple[Census, dict[str, int]]:
        return loop.walk(libraries=True).census(), _tracked_types(loop)

    before = loop.host.read(walk_before, tuple[Census, dict[str, int]])
    done = loop.advance(iterations, float("inf"))

    def walk_after() -> LibraryGrowth:
        types_now, tree = _tracked_types(loop), loop.walk(libraries=True)
        census, types_before = before.result()
        gained = (Counter(types_now) - Counter(types_before)).most_common(_MOST_TYPES)
        types = [Grower(what, count / done) for what, count in gained if count >= done / 2]
        holders = HolderSearch(tree, census, done, loop.objects).find()
        return LibraryGrowth(
            holders, _lengths(loop, holders), types, census.complete and tree.complete
        )

    after = loop.host.read(walk_after, LibraryGrowth)
    loop.advance(iterations, float("inf"))
    later = loop.host.read(lambda: _lengths(loop, after.result().holders), list[int | None])
    found = after.result()
    holders = [
        growing
        for growing, then, now in zip(found.holders, found.lengths, later.result(), strict=True)
        if then is None or (now or 0) > then
    ]
    return found._replace(holders=holders)


def _lengths(loop: ExplainedLoop, holders: list[Growing]) -> list[int | None]:
    roots = loop.roots()
    return [containers.length(follow(roots, growing.holder.expression)) for growing in holders]


def _tracked_types(loop: ExplainedLoop) -> dict[str, int]:
    loop.host.settle()
    return dict(Counter(describe(value, loop.objects)[0] for value in gc.get_objects()))
