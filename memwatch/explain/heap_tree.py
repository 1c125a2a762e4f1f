"""The objects that the roots reach, each under its shortest path.

The walk goes forward, with `gc.get_referents`: `gc.get_referrers` sees neither frozen objects
nor dicts that hold only arrays.
"""

import functools
import gc
import sys
import time
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from memwatch.explain import containers
from memwatch.explain.framework import Framework
from memwatch.explain.user_code import UserCode, is_ours, loaded_modules, namespace

HEADER_BYTES = 24
"""What the collector and the allocator add, on average, to the size that an object states."""
_LEAVES = (str, bytes, int, float, bool, complex, bytearray)
_NEVER_ENTERED = (types.ModuleType, types.CodeType)


class Census(NamedTuple):
    """What is kept of a walk, by object id. It holds no object alive."""

    totals: dict[int, int]
    lengths: dict[int, int]


@dataclass(frozen=True, slots=True)
class _Rules:
    """How to treat the objects of one type."""

    size: Callable[[Any], int]
    referents: Callable[[Any], list[Any]] | None
    length: Callable[[Any], int | None] | None
    admits: Callable[[Any], bool] | None = None


class HeapTree:
    """Node `i` is `objects[i]`; parents come before their children."""

    def __init__(
        self,
        step: object,
        code: UserCode,
        framework: Framework,
        seconds: float,
        *,
        libraries: bool = False,
        more_roots: Sequence[tuple[str, object]] = (),
    ) -> None:
        self.objects: list[Any] = []
        self.parents: list[int] = []
        self.sizes: list[int] = []
        self.lengths: dict[int, int] = {}
        self.root_names: dict[int, str] = {}
        self.complete = True
        self._framework, self._libraries = framework, libraries
        self._deadline = time.monotonic() + seconds
        self._rules: dict[int, _Rules | None] = {}
        modules, own = loaded_modules(), code.modules()
        self._own_modules = set(own)
        # A module's names are reached through that module alone, never through its functions.
        self._seen = {id(namespace(module)) for module in modules.values()}
        self._seen |= {id(sys.modules), id(sys.path_importer_cache)}
        self._walk([(name, namespace(module)) for name, module in own.items()])
        self._walk([("step", step), *code.running_frames(), *more_roots], unless_seen=True)
        if libraries:
            # Of two paths as short, the one from a module that the user imported reads better.
            imported = {
                id(value) for module in own.values() for value in namespace(module).values()
            }
            others = sorted(
                modules.keys() - own.keys(),
                key=lambda name: (id(modules[name]) not in imported, name.count("."), name),
            )
            self._walk([(n, namespace(modules[n])) for n in others if not n.startswith("memwatch")])
        self._rules.clear()  # they refer to this tree, which should go as soon as it is dropped
        self.totals = list(self.sizes)
        for node in range(len(self.objects) - 1, -1, -1):
            if self.parents[node] >= 0:
                self.totals[self.parents[node]] += self.totals[node]

    def census(self) -> Census:
        return Census(dict(zip(map(id, self.objects), self.totals, strict=True)), self.lengths)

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

    def _walk(self, roots: list[tuple[str, object]], *, unless_seen: bool = False) -> None:
        node = len(self.objects)
        for name, root in roots:
            if not (unless_seen and id(root) in self._seen):
                self._seen.add(id(root))
                self.root_names[len(self.objects)] = name
                self.objects.append(root)
                self.parents.append(-1)
        objects, parents, seen, all_rules = self.objects, self.parents, self._seen, self._rules
        while node < len(objects):
            if not node & 1023 and time.monotonic() > self._deadline:
                self.complete = False
                del objects[node:], parents[node:]
                return
            value = objects[node]
            rules = self._rules_for(type(value))
            self.sizes.append(rules.size(value) if rules else 0)
            if rules and rules.length and (length := rules.length(value)) is not None:
                self.lengths[id(value)] = length
            for child in rules.referents(value) if rules and rules.referents else ():
                if id(child) not in seen:
                    known = all_rules.get(id(type(child))) or self._rules_for(type(child))
                    if known and (not known.admits or known.admits(child)):
                        seen.add(id(child))
                        objects.append(child)
                        parents.append(node)
            node += 1

    def _rules_for(self, kind: type) -> _Rules | None:
        if id(kind) not in self._rules:
            self._rules[id(kind)] = self._new_rules(kind)
        return self._rules[id(kind)]

    def _new_rules(self, kind: type) -> _Rules | None:
        def derives(base: type) -> bool:
            return type.__subclasscheck__(base, kind)

        if any(map(derives, _NEVER_ENTERED)) or _module_of(kind).startswith("memwatch."):
            return None
        size = _built_in_sizeof(kind)
        length = containers.length if containers.is_container_type(kind) else None
        if any(kind is leaf for leaf in _LEAVES):
            return _Rules(size, None, length)
        if any(kind is plain for plain in (list, dict, set, tuple)):
            return _Rules(size, gc.get_referents, len)
        if derives(type):
            return _Rules(size, gc.get_referents, None, self._admits_class)
        if derives(types.FrameType):
            return _Rules(size, _frame_referents, None, lambda f: not is_ours(f.f_code.co_filename))
        if self._framework.is_tensor_type(kind):
            return _Rules(self._tensor_size, gc.get_referents, None)
        if (numpy := sys.modules.get("numpy")) and derives(numpy.ndarray):
            return _Rules(size, _array_referents, None)
        if self._framework.is_graph_type(kind):
            return _Rules(size, gc.get_referents, self._framework.graph_size)
        return _Rules(size, gc.get_referents, length)

    def _admits_class(self, kind: type) -> bool:
        return self._libraries or _module_of(kind) in self._own_modules

    def _tensor_size(self, tensor: object) -> int:
        _, data = self._framework.describe_tensor(tensor) or ("", 0)
        return data + self._framework.tensor_overhead()


def _module_of(kind: type) -> str:
    name = containers.class_dicts(kind)[0].get("__module__")
    return name if type(name) is str else ""


def _built_in_sizeof(kind: type) -> Callable[[Any], int]:
    for members in containers.class_dicts(kind):
        if type(method := members.get("__sizeof__")) is types.MethodDescriptorType:
            return method
    return lambda _: 0


def _frame_referents(frame: types.FrameType) -> list[Any]:
    # A running frame shows the collector nothing.
    return gc.get_referents(frame) or list(frame.f_locals.values())


def _array_referents(array: Any) -> list[Any]:
    # NumPy shows the collector neither a view's base nor an object array's items.
    ndarray = sys.modules["numpy"].ndarray
    base = ndarray.base.__get__(array)
    items = list(ndarray.flat.__get__(array)) if ndarray.dtype.__get__(array).kind == "O" else []
    return [*gc.get_referents(array), *items, *([] if base is None else [base])]
