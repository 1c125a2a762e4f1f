"""TensorFlow's objects, described for the explainer."""

import contextlib
import math
import sys
from collections import Counter
from typing import Any

from memwatch.frameworks.protocol import ObjectDescriber
from memwatch.frameworks.tensorflow_support.pipelines import DataPipeline, pipeline_types
from memwatch.model import Grower

_TENSOR_OVERHEAD = 600  # the native bytes of a float32 scalar
_FUNCTION, _GRAPH = "tf.function", "tf.Graph"


class TensorFlowObjects(ObjectDescriber):
    def __init__(self) -> None:
        self._tensors = _types("framework.ops", "EagerTensor")
        self._variables = _types("ops.resource_variable_ops", "BaseResourceVariable")
        self._graphs = _types("framework.ops", "Graph")
        self._functions = _types("eager.polymorphic_function.polymorphic_function", "Function")

    def is_tracing_file(self, file: str) -> bool:
        return file.endswith("tracing_compilation.py")

    def is_tensor_type(self, kind: type) -> bool:
        return _derives(kind, self._tensors + self._variables)

    def describe_tensor(self, value: Any) -> tuple[str, int] | None:
        if not self.is_tensor_type(type(value)):
            return None
        kind = "Variable" if _derives(type(value), self._variables) else "EagerTensor"
        try:
            shape, dtype = value.shape.as_list(), value.dtype
            device = value.device.rpartition("device:")[2]
            return f"{kind} {dtype.name} {shape} on {device}", math.prod(shape) * dtype.size
        except Exception:  # unknown shapes, and handles whose op failed
            return kind, 0

    def tensor_bytes(self, value: object) -> int:
        return (self.describe_tensor(value) or ("", 0))[1] + _TENSOR_OVERHEAD

    def is_pipeline_type(self, kind: type) -> bool:
        return _derives(kind, pipeline_types())

    def pipeline(self, value: object) -> DataPipeline:
        return DataPipeline(value)

    def is_graph_type(self, kind: type) -> bool:
        return _derives(kind, self._functions + self._graphs)

    def graph_kind(self, value: object) -> str:
        return _FUNCTION if _derives(type(value), self._functions) else _GRAPH

    def graph_size(self, value: Any) -> int:
        with contextlib.suppress(Exception):
            if self.graph_kind(value) == _GRAPH:
                return int(value.version)
            return int(value.experimental_get_tracing_count())
        return 0

    def graph_growth(self, value: Any, before: int, iterations: int) -> Grower | None:
        added = self.graph_size(value) - before
        if added <= 0:
            return None
        if self.graph_kind(value) == _GRAPH:
            kinds = Counter(op.type for op in value.get_operations()[-added:])
            names = ", ".join(kind for kind, _ in kinds.most_common(4))
            return Grower("ops in a graph", added / iterations, detail=names)
        name = getattr(value, "__name__", "a function")
        return Grower(f"traces of {name}", added / iterations, detail=_changed_arguments(value))


def _changed_arguments(function: Any) -> str:
    """How the arguments of the last two traces differ."""
    try:
        *_, older, newer = (
            {name: entry.type_constraint for name, entry in trace.function_type.parameters.items()}
            for trace in function._function_cache.values()
        )
        return "; ".join(
            f"argument {name} changed from {_argument(older.get(name))} to {_argument(kind)}"
            for name, kind in newer.items()
            if older.get(name) != kind
        )
    except Exception:
        return "which argument changed cannot be read from this TensorFlow"


def _argument(trace_type: Any) -> str:
    if hasattr(trace_type, "shape") and hasattr(trace_type, "dtype"):
        return f"{trace_type.dtype.name} {trace_type.shape}"
    if type(trace_type).__name__ == "Literal":
        return f"Python {type(trace_type.value).__name__} {trace_type.value!r:.40}"
    return f"{trace_type!r:.80}"


def _types(module: str, name: str) -> tuple[type, ...]:
    kind = getattr(sys.modules.get(f"tensorflow.python.{module}"), name, None)
    return (kind,) if isinstance(kind, type) else ()


def _derives(kind: type, bases: tuple[type, ...]) -> bool:
    # Not issubclass, which runs metaclass hooks and fills their caches.
    return any(type.__subclasscheck__(base, kind) for base in bases)
