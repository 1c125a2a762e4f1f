"""Two walks of the heap with a round of iterations between them, and what grew."""

import gc
from collections import Counter
from typing import NamedTuple

from memwatch.explain import containers
from memwatch.explain.caps import CapLengths, cap_lengths, filling_caps
from memwatch.explain.heap_tree import Census
from memwatch.explain.holders import Growing, HolderSearch, describe
from memwatch.explain.loop import ExplainedLoop, Reading
from memwatch.explain.paths import follow
from memwatch.model import Cap, Grower

_ROUND_SECONDS = 0.5
_MOST_ITERATIONS, _FEWEST_ITERATIONS = 3_000, 6
_LEAST_REBOUND_SHARE = 0.02
"""A model that is built again each time, and is a few bytes larger by chance, holds no leak."""
_MOST_TYPES = 3


class HeapGrowth(NamedTuple):
    holders: list[Growing]
    caps: list[Cap]
    """Only in a job. A step's caps are known before it is explained."""
    walked_all: bool

    @property
    def held_rate(self) -> float:
        return sum(growing.bytes_per_iteration for growing in self.holders)


class LibraryGrowth(NamedTuple):
    holders: list[Growing]
    lengths: list[int | None]
    """The length of each holder, to check later that it keeps growing."""
    types: list[Grower]
    walked_all: bool


def search_own_objects(
    loop: ExplainedLoop, rate: float, most: int
) -> tuple[Reading[HeapGrowth], int]:
    """Starts the search among the user's objects. Also returns the length of its round.

    In a job, whose data can be millions of objects, it skips the old items of long containers.
    """
    is_job = loop.host.is_job

    def walk_before() -> tuple[Census, CapLengths]:
        tree = loop.walk(library_caps=is_job, earlier_lengths={} if is_job else None)
        return tree.census(), cap_lengths(tree)

    before = loop.host.read(walk_before, tuple[Census, CapLengths])
    iterations = loop.round(min(most, _MOST_ITERATIONS), _ROUND_SECONDS, _FEWEST_ITERATIONS)

    def walk_after() -> HeapGrowth:
        census, lengths = before.result()
        earlier = dict(zip(census.sized_ids, census.lengths, strict=True)) if is_job else None
        tree = loop.walk(library_caps=is_job, earlier_lengths=earlier)
        holders = [
            growing
            for growing in HolderSearch(tree, census, iterations, loop.objects).find()
            if growing.rebound_gain is None or growing.rebound_gain > _LEAST_REBOUND_SHARE * rate
        ]
        caps = [cap for _, cap in filling_caps(tree, lengths, iterations)] if is_job else []
        return HeapGrowth(holders, caps, tree.complete)

    return loop.host.read(walk_after, HeapGrowth), iterations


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
