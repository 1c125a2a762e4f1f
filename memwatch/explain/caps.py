"""Containers that are filling towards a limit that they state."""

import collections
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from memwatch.explain import containers
from memwatch.explain.framework import Framework
from memwatch.explain.heap_tree import HEADER_BYTES, HeapTree
from memwatch.explain.paths import expression, path_to
from memwatch.explain.user_code import UserCode, loaded_modules, namespace
from memwatch.model import Cap

_WALK_SECONDS = 5.0
_MOST_CAPS = 32


class CapWatch:
    """Made before the first iteration, and asked after the last. It never calls the step."""

    def __init__(self, step: object, code: UserCode, framework: Framework) -> None:
        self._step, self._code, self._framework = step, code, framework
        tree = self._walk(_WALK_SECONDS / 5)
        self._saw_all = tree.complete
        self._lengths_before = {
            id(tree.objects[node]): tree.lengths[id(tree.objects[node])] for node in _capped(tree)
        }

    def filling(self, iterations: int, live_bytes: Callable[[], int] | None) -> list[Cap]:
        """With `live_bytes`, each is weighed by emptying it: only for a process that is done."""
        tree = self._walk(_WALK_SECONDS)
        found = [
            (tree.objects[node], cap)
            for node in _capped(tree)
            if (cap := self._estimated(tree, node, iterations))
        ]
        found.sort(key=lambda entry: -entry[1].items_per_iteration * entry[1].bytes_per_item)
        del found[_MOST_CAPS:]
        del tree  # it holds every item alive
        if live_bytes is None:
            return [cap for _, cap in found]
        re.purge()  # its cache would keep compiled patterns alive that others hold too
        return [_weighed(container, cap, live_bytes) for container, cap in found]

    def _estimated(self, tree: HeapTree, node: int, iterations: int) -> Cap | None:
        container = tree.objects[node]
        items, limit = tree.lengths[id(container)], containers.stated_limit(container) or 0
        # One that a cut-off first walk missed may have been this full all along.
        added = items - self._lengths_before.get(id(container), 0 if self._saw_all else items)
        if added <= 0 or items >= limit:
            return None
        objects, pending = 0, [node]
        while pending:
            objects += 1
            pending += tree.children.get(pending.pop(), [])
        return Cap(
            path=expression(path_to(tree, node)),
            kind=containers.kind_of(container),
            items=items,
            limit=limit,
            items_per_iteration=added / iterations,
            bytes_per_item=(tree.totals[node] + objects * HEADER_BYTES) / items,
            weighed=False,
        )

    def _walk(self, seconds: float) -> HeapTree:
        caches = list(_module_level_caps())
        return HeapTree(self._step, self._code, self._framework, seconds, more_roots=caches)


def _module_level_caps() -> Iterator[tuple[str, object]]:
    """Libraries have them too: saving checkpoints fills the 32,768 entries of fnmatch's cache."""
    for module_name, module in loaded_modules().items():
        for name, value in list(namespace(module).items()):
            if type(value) is containers.LRU_CACHE or type(value) is collections.deque:
                yield f"{module_name}.{name}", value


def _capped(tree: HeapTree) -> list[int]:
    return [
        node
        for node, value in enumerate(tree.objects)
        if id(value) in tree.lengths
        and not any(type(value) is plain for plain in (dict, list, tuple))
        and containers.stated_limit(value)
    ]


def _weighed(container: object, cap: Cap, live_bytes: Callable[[], int]) -> Cap:
    before = live_bytes()
    containers.empty(container)
    freed = max(0, before - live_bytes())
    return replace(cap, bytes_per_item=freed / cap.items, weighed=True)
