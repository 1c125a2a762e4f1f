"""What differs between the models of Keras 3 and those of Keras 2, which tf_keras continues."""

import sys
from typing import Any


def keras_of(value: object) -> Any:
    """The Keras package that a model belongs to. It is None for anything else."""
    packages = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
    return next((keras for keras in packages if isinstance(value, keras.Model)), None)


def is_compiled(model: Any) -> bool:
    return bool(model.compiled if _is_keras_3(keras_of(model)) else model._is_compiled)


def nesting(keras: Any) -> Any:
    """A module with `flatten` and `pack_sequence_as`."""
    return keras.tree if _is_keras_3(keras) else sys.modules["tensorflow"].nest


def placeholder(keras: Any, shape: Any, dtype: str = "float32", name: str | None = None) -> Any:
    if _is_keras_3(keras):
        return keras.KerasTensor(shape, dtype, name=name)
    return keras.Input(batch_shape=shape, dtype=dtype, name=name)


def map_shapes(keras: Any, function: Any, shapes: Any) -> Any:
    """Calls the function with each shape in nested lists and dicts."""
    if _is_keras_3(keras):
        return keras.tree.map_shape_structure(function, shapes)
    if isinstance(shapes, dict):
        return {key: map_shapes(keras, function, shape) for key, shape in shapes.items()}
    if all(size is None or isinstance(size, int) for size in shapes):
        return function(shapes)
    return [map_shapes(keras, function, shape) for shape in shapes]


def build_optimizer(model: Any) -> None:
    optimizer = model.optimizer
    is_built = getattr(optimizer, "built", False) or getattr(optimizer, "_built", False)
    if hasattr(optimizer, "build") and not is_built:  # the legacy optimizers build themselves
        optimizer.build(model.trainable_variables)


def _is_keras_3(keras: Any) -> bool:
    return hasattr(keras, "KerasTensor")
