"""Two walks of the heap with a round of iterations between them, and what grew."""

import gc
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from memwatch.explain import containers
from memwatch.explain.caps import CapLengths, cap_lengths, filling_caps
from memwatch.explain.contents import describe
from memwatch.explain.evidence import HolderEvidence
from memwatch.explain.heap_tree import Census
from memwatch.explain.holders import HolderSearch
from memwatch.explain.loop import ExplainedLoop, Reading
from memwatch.explain.paths import follow
from memwatch.model import Cap, Grower

_ROUND_SECONDS = 0.5
_MOST_ITERATIONS, _FEWEST_ITERATIONS = 3_000, 6
_LEAST_REBOUND_SHARE = 0.02
"""A model that is built again each time, and is a few bytes larger by chance, holds no leak."""
_MOST_TYPES = 3


class HeapGrowth(NamedTuple):
    holders: list[HolderEvidence]
    caps: list[Cap]
    """Only in a job. A step's caps are known before it is explained."""
    walked_all: bool

    @property
    def held_rate(self) -> float:
        return sum(held.weight for held in self.holders)


class LibraryGrowth(NamedTuple):
    holders: list[HolderEvidence]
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
            held
            for held in HolderSearch(tree, census, iterations, loop.objects).find()
            if held.rebound_gain is None or held.rebound_gain > _LEAST_REBOUND_SHARE * rate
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
        return LibraryGrowth(holders, types, census.complete and tree.complete)

    def lengths() -> list[int | None]:
        paths = (held.holder.expression for held in after.result().holders)
        return [containers.length(follow(loop.roots(), path)) for path in paths]

    after = loop.host.read(walk_after, LibraryGrowth)
    loop.advance(iterations, float("inf"))
    later = loop.host.read(lengths, list[int | None])
    found = after.result()
    holders = [
        # A module's own names can seem to grow when a walk reaches an object by another path.
        held if held.is_container or held.holder.path[1:] else replace(held, lasts=False)
        for held, now in zip(found.holders, later.result(), strict=True)
        if held.length is None or not held.is_container or (now or 0) > held.length
    ]
    return found._replace(holders=holders)


def _tracked_types(loop: ExplainedLoop) -> dict[str, int]:
    loop.host.settle()
    return dict(Counter(describe(value, loop.objects)[0] for value in gc.get_objects()))
