"""How large a model is, from its variables and its traced graph. Nothing is computed."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from memwatch.frameworks.tensorflow_support.models import TracedModel

# These ops return their input or work in place, so they need no new memory.
_NO_NEW_TENSOR = frozenset(
    {
        *("Identity", "IdentityN", "Reshape", "Squeeze", "ExpandDims", "StopGradient"),
        *("BiasAdd", "Relu", "Placeholder", "PartitionedCall", "StatefulPartitionedCall"),
    }
)
_SLOTS = {"SGD": 0, "Adagrad": 1, "RMSprop": 1, "Lion": 1, "Adafactor": 0}
_USUAL_SLOTS = 2  # as Adam and similar optimizers have


class ModelSize(NamedTuple):
    """All values are in bytes, except the counts."""

    parameters: int
    weights: int
    largest_weight: int
    optimizer_state: int
    activations: int
    """For one example: every tensor of a forward pass."""
    largest_activation: int
    ops: int
    trains: bool
    fixed_batch: int | None


def without_allocating() -> contextlib.AbstractContextManager[Any]:
    """Variables made within this are only nodes of a graph, which is never run."""
    import tensorflow as tf

    scope: contextlib.AbstractContextManager[Any] = tf.Graph().as_default()
    return scope


def size_of(model: TracedModel) -> ModelSize:
    import tensorflow as tf

    sizes = [_bytes(v.shape, tf.as_dtype(v.dtype).size) for v in model.variables]
    trained = sum(size for size, v in zip(sizes, model.variables, strict=True) if v.trainable)
    specs = [tf.TensorSpec(entry.shape, entry.dtype) for entry in model.inputs]
    traced = tf.function(lambda *values: model.forward(list(values))).get_concrete_function(*specs)
    graph = traced.graph.as_graph_def(add_shapes=True)
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    batches = [entry.shape[0] for entry in model.inputs if entry.shape]
    fixed_batch = next(filter(None, batches), None)
    longest = max((size or 1 for entry in model.inputs for size in entry.shape or ()), default=1)
    activations = list(_activations(nodes, fixed_batch, longest))
    return ModelSize(
        parameters=sum(_bytes(variable.shape, 1) for variable in model.variables),
        weights=sum(sizes),
        largest_weight=max(sizes, default=0),
        optimizer_state=trained * _slots(model.optimizer),
        activations=sum(activations),
        largest_activation=max(activations, default=0),
        ops=sum(node.op != "Const" for node in nodes),
        trains=model.optimizer is not None,
        fixed_batch=fixed_batch,
    )


def _bytes(shape: Any, item_size: int) -> int:
    return int(math.prod(size or 1 for size in shape) * item_size)


def _activations(nodes: list[Any], fixed_batch: int | None, longest: int) -> Iterator[int]:
    """A size that the graph leaves open is taken to be the input's longest."""
    import tensorflow as tf

    for node in nodes:
        if node.op in _NO_NEW_TENSOR or "_output_shapes" not in node.attr:
            continue
        item_size = tf.as_dtype(node.attr["T"].type).size if node.attr.get("T") else 4
        for shape in node.attr["_output_shapes"].list.shape[:1]:
            sizes = [dimension.size for dimension in shape.dim]
            if sizes and sizes[0] == (fixed_batch or -1):
                known = [size for size in sizes[1:] if size >= 0]
                open_sizes = min(2, len(sizes) - 1 - len(known))
                yield _bytes(known, item_size) * longest**open_sizes


def _slots(optimizer: Any) -> int:
    if optimizer is None:
        return 0
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    extras = ("momentum", "amsgrad", "centered", "use_ema")
    more = sum(bool(getattr(optimizer, name, False)) for name in extras)
    return _SLOTS.get(type(optimizer).__name__, _USUAL_SLOTS) + more
