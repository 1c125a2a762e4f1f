"""The objects that the roots reach, each under its shortest path.

The walk goes forward, with `gc.get_referents`: `gc.get_referrers` sees neither frozen objects
nor dicts that hold only arrays.
"""

import collections
import functools
import gc
import itertools
import sys
import time
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memwatch.engines import registry as engines
from memwatch.explain import containers
from memwatch.explain.object_rules import RuleBook
from memwatch.explain.user_code import UserCode, loaded_modules, namespace
from memwatch.frameworks.protocol import ObjectDescriber

_NODES_PER_CLOCK_READING = 1024
_LONG_CONTAINER, _OLD_ITEMS_ENTERED = 50_000, 1_000


class Census(NamedTuple):
    """What is kept of a walk, as plain numbers, so that it holds no object alive."""

    keys: list[int]
    totals: list[int]
    parents: list[int]
    sized_ids: list[int]
    lengths: list[int]
    complete: bool


class HeapTree:
    """Node `i` is `objects[i]`; parents come before their children."""

    def __init__(
        self,
        local_roots: Sequence[tuple[str, object]],
        code: UserCode,
        describer: ObjectDescriber,
        seconds: float,
        *,
        libraries: bool = False,
        library_caps: bool = False,
        earlier_lengths: Mapping[int, int] | None = None,
        library_frames: Iterable[tuple[str, object]] = (),
    ) -> None:
        """The walk starts at the user's modules, then `local_roots`, and then `library_frames`.

        It goes on through all libraries, or through their containers that state a cap, if asked.
        With `earlier_lengths`, it skips the old items of very long lists, tuples and dicts. These
        are the lengths at the first of two walks, or nothing for that first walk itself.
        """
        self.objects: list[Any] = []
        self.parents: list[int] = []
        self.sizes: list[int] = []
        self.lengths: dict[int, int] = {}
        self.root_names: dict[int, str] = {}
        self.complete, self.code, self._describer = True, code, describer
        self._earlier_lengths = earlier_lengths
        self._deadline = time.monotonic() + seconds
        modules, own = loaded_modules(), code.modules()
        self._book = RuleBook(describer, None if libraries else set(own))
        # A module's names are reached through that module alone, never through its functions.
        self._seen = {id(namespace(module)) for module in modules.values()}
        self._seen |= {id(sys.modules), id(sys.path_importer_cache), *engines.hidden_logs}
        self._walk([(name, namespace(module)) for name, module in own.items()])
        self._walk(local_roots, unless_seen=True)
        if libraries:
            # Of two paths as short, the one from a module that the user imported reads better.
            imported = {
                id(value) for module in own.values() for value in namespace(module).values()
            }
            walked = {id(module) for module in own.values()}
            others = sorted(
                (name for name, module in modules.items() if id(module) not in walked),
                key=lambda name: (id(modules[name]) not in imported, name.count("."), name),
            )
            # requests lists the modules of other libraries under names of its own as well.
            first_names = {id(modules[name]): name for name in reversed(others)}
            others = [name for name in others if first_names[id(modules[name])] == name]
            self._walk([(n, namespace(modules[n])) for n in others if not n.startswith("memwatch")])
        self._walk(library_frames, unless_seen=True)
        self._walk(code.instances() if libraries else (), unless_seen=True)
        self.holder_roots = [root for root in self.root_names if root < len(self.objects)]
        if library_caps:
            self._walk(list(_module_level_caps()), unless_seen=True)
        self.totals = list(self.sizes)
        for node in range(len(self.objects) - 1, -1, -1):
            if self.parents[node] >= 0:
                self.totals[self.parents[node]] += self.totals[node]

    def census(self) -> Census:
        sized = list(self.lengths), list(self.lengths.values())
        return Census(self.keys, self.totals, self.parents, *sized, self.complete)

    @functools.cached_property
    def keys(self) -> list[int]:
        """What identifies each object from one walk to the next."""
        # A new tuple often has the address of one that was freed, but seldom its items too.
        keys = [hash((id(v), *map(id, v[:4]))) if type(v) is tuple else id(v) for v in self.objects]
        earlier: collections.Counter[str] = collections.Counter()
        for root in self.holder_roots:
            # Each copy of a process makes its own object for a running frame.
            if type(self.objects[root]) is types.FrameType:
                name = self.root_names[root]
                keys[root] = hash((name, earlier[name]))
                earlier[name] += 1
        return keys

    def kept_by_tensor(self, node: int) -> int:
        """What a tensor keeps alive beyond its own data: a graph, or the rest of its storage."""
        value = self.objects[node]
        is_tensor = self._describer.is_tensor_type(type(value))
        return self.sizes[node] - self._describer.tensor_bytes(value) if is_tensor else 0

    @functools.cached_property
    def children(self) -> dict[int, list[int]]:
        children: dict[int, list[int]] = {}
        for node, parent in enumerate(self.parents):
            children.setdefault(parent, []).append(node)
        return children

    def chain(self, node: int) -> list[int]:
        """The nodes from a root down to this one."""
        nodes = [node]
        while self.parents[nodes[-1]] >= 0:
            nodes.append(self.parents[nodes[-1]])
        return nodes[::-1]

    def _newer_items(self, container: Any) -> list[Any]:
        if self._earlier_lengths is None:
            return gc.get_referents(container)
        first_walk = 0 if self._earlier_lengths else len(container)
        length = self._earlier_lengths.get(id(container), first_walk)
        skipped = (
            min(length, len(container)) - _OLD_ITEMS_ENTERED if length > _LONG_CONTAINER else 0
        )
        items = container.items() if type(container) is dict else zip(container)
        return list(itertools.chain.from_iterable(itertools.islice(items, skipped, None)))

    def _walk(self, roots: Iterable[tuple[str, object]], *, unless_seen: bool = False) -> None:
        if not self.complete:
            return
        node = len(self.objects)
        for name, root in roots:
            if not (unless_seen and id(root) in self._seen):
                self._seen.add(id(root))
                self.root_names[len(self.objects)] = name
                self.objects.append(root)
                self.parents.append(-1)
        objects, parents, seen = self.objects, self.parents, self._seen
        known_rules, rules_for = self._book.by_type_id, self._book.rules_for
        while node < len(objects):
            if not node % _NODES_PER_CLOCK_READING and time.monotonic() > self._deadline:
                self.complete = False
                del objects[node:], parents[node:]
                return
            value = objects[node]
            rules = known_rules.get(id(type(value))) or rules_for(type(value))
            self.sizes.append(rules.size(value) if rules else 0)
            referents = rules.referents if rules else None
            if rules and rules.length and (length := rules.length(value)) is not None:
                self.lengths[id(value)] = length
                if length > _LONG_CONTAINER and type(value) in (list, tuple, dict):
                    referents = self._newer_items
            for child in referents(value) if referents else ():
                if id(child) not in seen:
                    known = known_rules.get(id(type(child))) or rules_for(type(child))
                    if known and (not known.admits or known.admits(child)):
                        seen.add(id(child))
                        objects.append(child)
                        parents.append(node)
            node += 1


def _module_level_caps() -> Iterator[tuple[str, object]]:
    """Libraries have caps too: saving checkpoints fills the 32,768 entries of fnmatch's cache."""
    for module_name, module in loaded_modules().items():
        for name, value in list(namespace(module).items()):
            if type(value) is containers.LRU_CACHE or type(value) is collections.deque:
                yield f"{module_name}.{name}", value
