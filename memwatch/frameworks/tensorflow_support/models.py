"""A Keras model or a SavedModel's signature, behind one interface."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Protocol

from memwatch.errors import MemwatchError
from memwatch.frameworks.protocol import Model
from memwatch.frameworks.tensorflow_support import keras_versions
from memwatch.frameworks.tensorflow_support.inputs import Input, synthetic, with_sizes

Shapes = dict[str, tuple[int, ...]]


class TracedModel(Model, Protocol):
    """A model that can also be sized, and run under a strategy."""

    inputs: list[Input]
    variables: list[Any]
    optimizer: Any
    """None if the model is served."""

    def forward(self, values: list[Any]) -> Any:
        """The outputs, given one tensor for each input."""

    def on_replica(self) -> Callable[[Any], object]:
        """One step, to run under a strategy. Call this within the strategy's scope."""


def is_keras_model(value: object) -> bool:
    return keras_versions.keras_of(value) is not None


class KerasModel:
    def __init__(self, model: Any, shapes: Shapes) -> None:
        keras = keras_versions.keras_of(model)
        self._model, self._tree = model, keras_versions.nesting(keras)
        self.optimizer = model.optimizer if keras_versions.is_compiled(model) else None
        self._structure = _input_structure(keras, model)
        tensors = self._tree.flatten(self._structure)
        inputs = [
            Input(t.name, tuple(t.shape) or None, getattr(t.dtype, "name", t.dtype))
            for t in tensors
        ]
        self.inputs = with_sizes(inputs, shapes)
        placeholders = [
            keras_versions.placeholder(keras, entry.shape, entry.dtype) for entry in self.inputs
        ]
        try:
            self._outputs = model(self._packed(placeholders))  # builds it, if need be
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise MemwatchError(f"the model refuses its inputs ({cause}); see --shape") from None
        self.variables = list(model.weights)

    def forward(self, values: list[Any]) -> Any:
        return self._model(self._packed(values), training=self.optimizer is not None)

    def batch(self, size: int, seed: int) -> Any:
        inputs = self._packed([synthetic(entry, size, seed) for entry in self.inputs])
        return (inputs,) if self.optimizer is None else (inputs, self._labels(size, seed))

    def on_batch(self, batch: Any) -> object:
        if self.optimizer is None:
            return self._model.predict_on_batch(*batch)
        return self._model.train_on_batch(*batch)

    def on_replica(self) -> Callable[[Any], object]:
        if self.optimizer is None:
            return self._model.predict_step  # type: ignore[no-any-return]
        keras_versions.build_optimizer(self._model)
        return self._model.train_step  # type: ignore[no-any-return]

    def _packed(self, values: list[Any]) -> Any:
        return self._tree.pack_sequence_as(self._structure, values)

    def _labels(self, size: int, seed: int) -> Any:
        outputs, losses = self._tree.flatten(self._outputs), self._model.loss
        if isinstance(losses, dict) and not isinstance(self._outputs, dict):
            losses = [losses.get(name) for name in self._model.output_names]
        losses = self._tree.flatten(losses)
        labels = []
        for index, output in enumerate(outputs):
            loss = losses[min(index, len(losses) - 1)]
            is_sparse = "sparse" in str(getattr(loss, "name", loss)).lower()
            shape, dtype = (output.shape[:-1], "int32") if is_sparse else (output.shape, "float32")
            labels.append(synthetic(Input("label", tuple(shape), dtype), size, seed))
        return self._tree.pack_sequence_as(self._outputs, labels)


def _input_structure(keras: Any, model: Any) -> Any:
    if inputs := getattr(model, "inputs", None):
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", inputs))
        return structure[0] if isinstance(structure, list) and len(structure) == 1 else structure
    # A subclassed model knows only the shapes that it was built with, and no types.
    shapes = (model.get_build_config() or {}).get("input_shape")
    if not shapes:
        return SimpleNamespace(name="input", shape=(), dtype="float32")
    count = iter(range(1, 1 << 30))
    return keras_versions.map_shapes(
        keras,
        lambda shape: keras_versions.placeholder(
            keras, (None, *shape[1:]), name=f"input_{next(count)}"
        ),
        shapes,
    )


class Signature:
    optimizer = None

    def __init__(self, loaded: Any, function: Any, shapes: Shapes) -> None:
        self._loaded = loaded  # it owns the variables
        self._function = function
        specs = function.structured_input_signature[1]
        inputs = [
            Input(name, None if spec.shape.rank is None else tuple(spec.shape), spec.dtype.name)
            for name, spec in specs.items()
        ]
        self.inputs = with_sizes(inputs, shapes)
        self.variables = list(function.variables)

    def forward(self, values: list[Any]) -> Any:
        names = [entry.name for entry in self.inputs]
        return self._function(**dict(zip(names, values, strict=True)))

    def batch(self, size: int, seed: int) -> Any:
        return [synthetic(entry, size, seed) for entry in self.inputs]

    def on_batch(self, batch: Any) -> object:
        import tensorflow as tf

        outputs = self.forward(list(map(tf.convert_to_tensor, batch)))
        return [output.numpy() for output in tf.nest.flatten(outputs, expand_composites=True)]

    def on_replica(self) -> Callable[[Any], object]:
        return self.forward
