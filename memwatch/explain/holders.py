"""The references under which the heap grew between two walks."""

import itertools
import sys
import types
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from memwatch.explain import containers, known_holders
from memwatch.explain.heap_tree import Census, HeapTree
from memwatch.explain.object_rules import HEADER_BYTES
from memwatch.explain.paths import expression, path_to
from memwatch.frameworks.protocol import ObjectDescriber
from memwatch.model import Grower, Holder

_LEAST_BYTES = 64
_MOST_SIBLINGS = 4  # with more of its items growing than this, the container is the holder
_DEEPEST = 24
_MOST_HOLDERS = 12
_MOST_KINDS = 3
_LARGEST_SCALAR = 8  # bytes

Contents = Literal["exceptions", "log handlers", "scalar tensors", "other"] | known_holders.Kind


class Growing(Struct, frozen=True):
    holder: Holder
    bytes_per_iteration: float
    """By the sizes that its objects state, which leave out most native memory."""
    grows: list[Grower]
    tensor_bytes: float
    """The data of the tensors that it gains per iteration."""
    only_weak_references: bool
    rebound_gain: float | None
    """Where a name was bound to a new object: how much larger that is, per iteration."""
    contents: Contents
    known_leak: str | None = None
    """The catalogue's entry that a framework recognises by what the holder gains."""


class HolderSearch:
    def __init__(self, tree: HeapTree, before: Census, iterations: int, describer: ObjectDescriber):
        self._tree = tree
        self._old_totals = dict(zip(before.keys, before.totals, strict=True))
        self._old_lengths = dict(zip(before.sized_ids, before.lengths, strict=True))
        self._iterations, self._describer = iterations, describer

    def find(self) -> list[Growing]:
        """Largest first."""
        roots = [root for root in self._tree.holder_roots if self._is_old(root)]
        found = [hit for root in roots for hit in self._descend(root, 0)]
        found.sort(key=lambda hit: -hit[1])
        growing = [self._describe(node, gain) for node, gain in found[:_MOST_HOLDERS]]
        # A registry of weak references grows only because something else holds the objects.
        return sorted(growing, key=lambda entry: entry.only_weak_references)

    def _descend(self, node: int, depth: int) -> Iterator[tuple[int, int]]:
        """The nodes at or below this one whose own items account for growth, and how much."""
        tree, gain = self._tree, self._gain(node)
        value = tree.objects[node]
        if self._is_opaque(node) and self._added_items(node) > 0:
            yield node, max(gain, _LEAST_BYTES)
            return
        children = tree.children.get(node, [])
        # Objects that are new in place of an old one, such as an instance's dict, are seen through.
        fresh = [child for child in children if not self._is_old(child)]
        if self._history_bytes(node):  # the newest node of its graph is no name of the user's
            fresh = []
        below = [
            *children,
            *(sub for new in fresh[:_MOST_SIBLINGS] for sub in tree.children.get(new, [])[:50]),
        ]
        grown = [
            child
            for child in below
            if self._is_old(child) and (self._gain(child) >= _LEAST_BYTES or self._is_opaque(child))
        ]
        is_namespace = depth == 0 or not containers.is_container_type(type(value))
        if depth < _DEEPEST and (is_namespace or len(grown) <= _MOST_SIBLINGS):
            for child in grown:
                yield from self._descend(child, depth + 1)
                gain -= self._gain(child)
        if gain >= _LEAST_BYTES:
            # No more items than before, yet more bytes: a name was bound to something larger.
            fresh = [child for child in fresh if self._history_bytes(child) >= gain] or fresh
            rebound = fresh and self._added_items(node) <= 0 and len(fresh) <= _MOST_SIBLINGS
            yield (max(fresh, key=tree.totals.__getitem__) if rebound else node), gain

    def _history_bytes(self, node: int) -> int:
        """What a tensor keeps of how it was computed."""
        value = self._tree.objects[node]
        if not self._describer.is_tensor_type(type(value)):
            return 0
        return self._tree.sizes[node] - self._describer.tensor_bytes(value)

    def _describe(self, node: int, gain: int) -> Growing:
        value = self._tree.objects[node]
        links = path_to(self._tree, node)
        # A larger tensor may have the address of the one that it replaces, and so seem old.
        is_tensor = self._describer.is_tensor_type(type(value))
        is_new = is_tensor or not self._is_old(node)
        added = 0 if is_new else self._added_items(node)
        new_nodes = [node] if is_tensor else list(self._new_nodes(node))
        kind = containers.kind_of(value)
        grows = self._kinds(new_nodes) if added or len(new_nodes) > 1 else []
        if self._describer.is_graph_type(type(value)):
            kind = self._describer.graph_kind(value)
            before = self._old_lengths.get(id(value), 0)
            graphs = self._describer.graph_growth(value, before, self._iterations)
            grows, added = [graphs] if graphs else [], 0
        holder = Holder(
            path=[link.name for link in links],
            expression=expression(links),
            kind=kind,
            items_per_iteration=added / self._iterations if added > 0 else None,
        )
        gained = [self._tree.objects[new] for new in new_nodes]
        tensors = filter(None, map(self._describer.describe_tensor, gained))
        return Growing(
            holder,
            (gain + len(gained) * HEADER_BYTES) / self._iterations,
            grows,
            tensor_bytes=min(gain, sum(size for _, size in tensors)) / self._iterations,
            rebound_gain=gain / self._iterations if is_new else None,
            only_weak_references=bool(gained)
            and all(containers.is_a(new, weakref.ref) for new in gained),
            contents=known_holders.recognise(value, gained) or self._contents(gained),
            known_leak=self._describer.known_leak(links[-1].name, value, gained),
        )

    def _contents(self, gained: list[object]) -> Contents:
        """Which kind of object it gains, for the kinds that have advice of their own."""
        logging = sys.modules.get("logging")
        for value in gained:
            if containers.is_a(value, BaseException) or type(value) is types.TracebackType:
                return "exceptions"
            if logging and containers.is_a(value, logging.Handler):
                return "log handlers"
        tensors = list(filter(None, map(self._describer.describe_tensor, gained)))
        is_scalar = tensors and all(0 < size <= _LARGEST_SCALAR for _, size in tensors)
        return "scalar tensors" if is_scalar else "other"

    def _new_nodes(self, top: int) -> Iterator[int]:
        pending = [top]
        while pending:
            node = pending.pop()
            if not self._is_old(node):
                yield node
            if not self._describer.is_tensor_type(type(self._tree.objects[node])):
                below = self._tree.children.get(node, [])
                pending += [child for child in below if self._gain(child) > 0]

    def _kinds(self, nodes: list[int]) -> list[Grower]:
        counts: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for node in nodes:
            what, size = describe(self._tree.objects[node], self._describer)
            counts[what] += 1
            sizes[what] += self._tree.sizes[node] if size is None else size
        # Tensors and arrays first, even small ones: they are what the user recognises.
        ranked = sorted(counts, key=lambda what: ("[" not in what, -sizes[what]))
        common = (what for what in ranked if counts[what] >= max(counts.values()) / 20)
        return [
            Grower(what, counts[what] / self._iterations, sizes[what] / counts[what])
            for what in itertools.islice(common, _MOST_KINDS)
        ]

    def _is_opaque(self, node: int) -> bool:
        """Whether its contents are an implementation detail, which a path should not enter."""
        value = self._tree.objects[node]
        return self._describer.is_graph_type(type(value)) or containers.is_wrapper(value)

    def _is_old(self, node: int) -> bool:
        return self._tree.key(node) in self._old_totals

    def _gain(self, node: int) -> int:
        return self._tree.totals[node] - self._old_totals.get(self._tree.key(node), 0)

    def _added_items(self, node: int) -> int:
        key = id(self._tree.objects[node])
        return self._tree.lengths.get(key, 0) - self._old_lengths.get(key, 0)


def describe(value: object, describer: ObjectDescriber) -> tuple[str, int | None]:
    """What to call an object, and the size of its data if it is a tensor or an array."""
    if tensor := describer.describe_tensor(value):
        return tensor
    numpy = sys.modules.get("numpy")
    if numpy and containers.is_a(value, numpy.ndarray):
        plain = numpy.ndarray.view(value, numpy.ndarray)
        return f"ndarray {plain.dtype} {list(plain.shape)}", plain.nbytes
    return containers.type_name(value), None
