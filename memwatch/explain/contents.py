"""What a holder gains: the kind of its new objects, and what those keep alive."""

import itertools
import sys
import types
import weakref
from collections import Counter
from typing import Any

from memwatch.explain import containers
from memwatch.explain.evidence import Contents, KeptAlive
from memwatch.explain.heap_tree import HeapTree
from memwatch.frameworks.protocol import ObjectDescriber
from memwatch.model import Grower

_MOST_KINDS = 3
_LARGEST_SCALAR = 8  # bytes
_CALLBACKS = (types.FunctionType, types.MethodType)


def describe(value: object, describer: ObjectDescriber) -> tuple[str, int | None]:
    """What to call an object, and the size of its data if it is a tensor or an array."""
    if tensor := describer.describe_tensor(value):
        return tensor
    if (array := _plain_array(value)) is not None:
        return f"ndarray {array.dtype} {list(array.shape)}", array.nbytes
    return containers.type_name(value), None


def is_a_task_or_thread(value: object) -> bool:
    kinds = _loaded("_asyncio", "Task"), _loaded("threading", "Thread")
    return any(containers.is_a(value, kind) for kind in kinds if kind)


class NewObjects:
    """The nodes below one holder that were not there at the first walk."""

    def __init__(
        self, tree: HeapTree, nodes: list[int], iterations: int, describer: ObjectDescriber
    ) -> None:
        self._tree, self._nodes = tree, nodes
        self._iterations, self._describer = iterations, describer
        self.values = [tree.objects[node] for node in nodes]

    def growers(self) -> list[Grower]:
        counts: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for node, value in zip(self._nodes, self.values, strict=True):
            what, size = describe(value, self._describer)
            counts[what] += 1
            sizes[what] += self._tree.sizes[node] if size is None else size
        # Tensors and arrays first, even small ones: they are what the user recognises.
        ranked = sorted(counts, key=lambda what: ("[" not in what, -sizes[what]))
        least = max(counts.values(), default=0) / 20
        return [
            Grower(what, counts[what] / self._iterations, sizes[what] / counts[what])
            for what in itertools.islice((w for w in ranked if counts[w] >= least), _MOST_KINDS)
        ]

    def tensor_bytes(self) -> int:
        """Their data, and what they keep alive beyond it."""
        described = zip(self._nodes, map(self._describer.describe_tensor, self.values), strict=True)
        return sum(tensor[1] + self._tree.kept_by_tensor(n) for n, tensor in described if tensor)

    def are_weak_references(self) -> bool:
        """A registry of live objects grows only because something else holds them."""
        return bool(self.values) and all(
            containers.is_a(value, weakref.ref) and weakref.ref.__call__(value) is not None
            for value in self.values
        )

    def contents(self, holder: int, *, is_library: bool) -> Contents:
        """For the kinds of object that have advice of their own."""
        running = set(map(id, getattr(sys.modules.get("threading"), "_active", {}).values()))
        task, handler = _loaded("_asyncio", "Task"), _loaded("logging", "Handler")
        if task and any(containers.is_a(v, task) and not task.done(v) for v in self.values):
            return "tasks"
        if not running.isdisjoint(map(id, self.values)):
            return "threads"
        items = [self._tree.objects[n] for n in self._nodes if self._tree.parents[n] == holder]
        if handler and any(containers.is_a(item, handler) for item in items):
            return "log handlers"
        if any(containers.is_a(value, BaseException) for value in items):
            return "exceptions"
        if is_library and any(type(item) in _CALLBACKS for item in items):
            return "hooks"
        tensors = list(filter(None, map(self._describer.describe_tensor, self.values)))
        is_scalar = tensors and all(0 < size <= _LARGEST_SCALAR for _, size in tensors)
        return "scalar tensors" if is_scalar else "other"

    def kept_alive(self, gain: int, *, has_graph: bool) -> KeptAlive | None:
        """If most of the gain is memory that the new objects keep alive without showing it."""
        hidden: Counter[Any] = Counter()
        first: dict[Any, int] = {}
        for node in self._nodes:
            kind, size, shown = self._hidden_below(node, has_graph)
            hidden[kind] += size
            first.setdefault(kind, shown)
        for kind, size in hidden.most_common(1):
            if kind and size > gain / 2:
                what = describe(self._tree.objects[first[kind]], self._describer)[0]
                size = min(size, gain)
                return KeptAlive(
                    kind, what, (gain - size) / self._iterations, size / self._iterations
                )
        return None

    def _hidden_below(self, node: int, has_graph: bool) -> tuple[str | None, int, int]:
        """How an object keeps memory alive, how much, and the node that the user knows it by."""
        tree = self._tree
        value, parent = tree.objects[node], tree.parents[node]
        if parent < 0 or _plain_array(tree.objects[parent]) is not None:
            return None, 0, node
        if self._describer.is_tensor_type(type(value)):
            return "graph" if has_graph else "tensor view", tree.kept_by_tensor(node), node
        if type(value) is types.TracebackType and type(tree.objects[parent]) is not type(value):
            return "traceback", tree.totals[node], parent
        below = tree.totals[node] - tree.sizes[node]
        if type(value) is memoryview and below:
            return "memoryview", below - value.nbytes, node
        array = _plain_array(value)
        if array is None or (base := sys.modules["numpy"].ndarray.base.__get__(value)) is None:
            return None, 0, node
        shown = array.nbytes
        if array.dtype.kind == "O":  # its items are objects too, and a copy would keep its own
            whole = _plain_array(base)
            shown = below * array.size // max(1, array.size if whole is None else whole.size)
        for above in tree.chain(node):
            if containers.module_name(type(tree.objects[above])).partition(".")[0] == "pandas":
                return "data frame", below - shown, above
        return "array view", below - shown, node


def _plain_array(value: object) -> Any:
    """A subclass's own code does not run for it."""
    ndarray = _loaded("numpy", "ndarray")
    return ndarray.view(value, ndarray) if ndarray and containers.is_a(value, ndarray) else None


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)
