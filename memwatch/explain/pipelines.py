"""The input pipelines among the user's objects: their caches, and the stage that holds a leak."""

import contextlib
from collections.abc import Callable

from memwatch.explain.allocations import Advance
from memwatch.explain.evidence import HolderEvidence
from memwatch.explain.heap_tree import HeapTree
from memwatch.explain.holders import digest_of
from memwatch.explain.paths import Link, expression, path_to
from memwatch.frameworks.objects import FrameworkObjects
from memwatch.frameworks.pipelines import Pipeline, Stage
from memwatch.model import Cap, Holder

_COUNTED_ITERATIONS, _COUNTED_SECONDS = 20, 0.5

Found = tuple[list[Link], Pipeline]


def pipelines_in(tree: HeapTree, objects: FrameworkObjects) -> list[Found]:
    """Iterators come first, because they hold a pipeline's state. Then the shorter paths do."""
    kinds = {id(type(value)): type(value) for value in tree.objects}
    wanted = {key for key, kind in kinds.items() if objects.is_pipeline_type(kind)}
    found = [
        (path_to(tree, node), objects.pipeline(value))
        for node, value in enumerate(tree.objects)
        if id(type(value)) in wanted
    ]
    return sorted(found, key=lambda entry: not entry[1].is_iterator)


def keeping_stages(tree: HeapTree, objects: FrameworkObjects) -> list[tuple[HolderEvidence, Stage]]:
    found = []
    for links, pipeline in pipelines_in(tree, objects):
        path = [link.name for link in links]
        holder = Holder(path=path, expression=expression(links), kind=pipeline.kind)
        held = HolderEvidence(holder=holder, digest=digest_of(links), weight=0)
        with contextlib.suppress(Exception):  # a version whose datasets look different
            found += [(held, stage) for stage in pipeline.stages()]
    return found


def filling_caches(
    pipelines: list[Found], advance: Advance, iterations: int, live: Callable[[], int]
) -> list[Cap]:
    """It may leave the pipelines unusable, so the process must have finished its work."""
    caps: list[Cap | None] = []
    for links, pipeline in pipelines:
        with contextlib.suppress(Exception):  # as above, or the step has run out of data
            caps.append(
                pipeline.filling_cache(
                    expression(links),
                    lambda: advance(_COUNTED_ITERATIONS, _COUNTED_SECONDS),
                    iterations,
                    live,
                )
            )
    return list(filter(None, caps))
