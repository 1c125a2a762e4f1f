"""How to size the objects of each type, and what they refer to, without running their code."""

import gc
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from memwatch.explain import containers
from memwatch.explain.user_code import is_ours
from memwatch.frameworks.protocol import ObjectDescriber

HEADER_BYTES = 24
"""What the collector and the allocator add, on average, to the size that an object states."""
_LEAVES = (str, bytes, int, float, bool, complex, bytearray)
_LONG = 256
_NEVER_ENTERED = (types.ModuleType, types.CodeType)


@dataclass(frozen=True, slots=True)
class Rules:
    size: Callable[[Any], int]
    referents: Callable[[Any], list[Any]] | None
    length: Callable[[Any], int | None] | None
    admits: Callable[[Any], bool] | None = None


class RuleBook:
    """`classes_of` names the modules whose classes are entered. None means every module."""

    def __init__(self, describer: ObjectDescriber, classes_of: set[str] | None) -> None:
        self._describer, self._classes_of = describer, classes_of
        self._history_bytes = describer.history_sizer()
        self.by_type_id: dict[int, Rules | None] = {}

    def rules_for(self, kind: type) -> Rules | None:
        """None for the objects that are never entered."""
        if id(kind) not in self.by_type_id:
            self.by_type_id[id(kind)] = self._new_rules(kind)
        return self.by_type_id[id(kind)]

    def _tensor_bytes(self, tensor: object) -> int:
        return self._describer.tensor_bytes(tensor) + self._history_bytes(tensor)

    def _new_rules(self, kind: type) -> Rules | None:
        def derives(base: type) -> bool:
            return type.__subclasscheck__(base, kind)

        if any(map(derives, _NEVER_ENTERED)) or containers.module_name(kind).startswith(
            "memwatch."
        ):
            return None
        size, modules = _built_in_sizeof(kind), self._classes_of
        length = containers.length if containers.is_container_type(kind) else None
        if any(kind is leaf for leaf in _LEAVES):
            return Rules(size, None, length)
        if kind is list or kind is dict:
            return Rules(_smooth_size, gc.get_referents, len)
        if kind is set or kind is tuple:
            return Rules(size, gc.get_referents, len)
        if derives(type):
            return Rules(
                size,
                gc.get_referents,
                None,
                lambda c: modules is None or containers.module_name(c) in modules,
            )
        if derives(types.FrameType):
            return Rules(size, _frame_referents, None, lambda f: not is_ours(f.f_code.co_filename))
        if self._describer.is_tensor_type(kind):
            return Rules(self._tensor_bytes, gc.get_referents, None)
        if (numpy := sys.modules.get("numpy")) and derives(numpy.ndarray):
            return Rules(size, _array_referents, None)
        if self._describer.is_graph_type(kind):
            return Rules(size, gc.get_referents, self._describer.graph_size)
        return Rules(size, gc.get_referents, length)


def _smooth_size(container: Any) -> int:
    """A long one is resized so seldom that two walks could miss its growth."""
    if (length := len(container)) < _LONG:
        return int(container.__sizeof__())
    return length * (9 if type(container) is list else 40)


def _built_in_sizeof(kind: type) -> Callable[[Any], int]:
    for members in containers.class_dicts(kind):
        if type(method := members.get("__sizeof__")) is types.MethodDescriptorType:
            return method
    return lambda _: 0


def _frame_referents(frame: types.FrameType) -> list[Any]:
    # A running frame shows the collector nothing but its trace function.
    shown = [value for value in gc.get_referents(frame) if value is not frame.f_trace]
    return shown or list(frame.f_locals.values())


def _array_referents(array: Any) -> list[Any]:
    # NumPy shows the collector neither a view's base nor an object array's items.
    ndarray = sys.modules["numpy"].ndarray
    base = ndarray.base.__get__(array)
    items = list(ndarray.flat.__get__(array)) if ndarray.dtype.__get__(array).kind == "O" else []
    return [*gc.get_referents(array), *items, *([] if base is None else [base])]
