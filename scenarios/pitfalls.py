"""pitfalls.*: each catalogued leak, and beside it the same work with the work-around."""

import contextlib
import itertools
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from memwatch import ExpectedLeak, scenario

Step = Callable[[], object]


def _leaks(name: str, bytes_per_iteration: int) -> Callable[[Callable[[], object]], object]:
    mark = ExpectedLeak(bytes_per_iteration, "it reproduces a catalogued leak")
    return scenario(f"pitfalls.{name}", full_iterations=100, expected_leak=mark)


def _fixes(name: str) -> Callable[[Callable[[], object]], object]:
    return scenario(f"pitfalls.{name}Fixed", full_iterations=100)


def _model_and_row() -> tuple[Any, Any]:
    import keras
    import numpy as np

    model = keras.Sequential([keras.Input((12,)), keras.layers.Dense(3)])
    return model, np.ones((1, 12), "float32")


def _doubled(values: Any) -> Any:
    return values * 2.0


@_leaks("PredictLoop", 1_300)
def predict_loop() -> Step:
    """Model.predict on one row."""
    model, row = _model_and_row()
    return lambda: model.predict(row, verbose=0)


@_fixes("PredictLoop")
def predict_loop_fixed() -> Step:
    """Model.predict_on_batch on one row."""
    model, row = _model_and_row()
    return lambda: model.predict_on_batch(row)


@_leaks("ExhaustedDataset", 800)
def exhausted_dataset() -> Step:
    """A dataset that is read to its end."""
    import tensorflow as tf

    dataset = tf.data.Dataset.range(4).batch(2)
    return lambda: [batch.numpy().tolist() for batch in dataset]


@_fixes("ExhaustedDataset")
def exhausted_dataset_fixed() -> Step:
    """As many batches, from one iterator over repeat()."""
    import tensorflow as tf

    batches = iter(tf.data.Dataset.range(4).batch(2).repeat())
    return lambda: [next(batches).numpy().tolist() for _ in range(2)]


@_leaks("SingleElement", 42_000)
def single_element() -> Step:
    """get_single_element of a new Dataset.map."""
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensors(1.0)
    return lambda: dataset.map(_doubled).get_single_element().numpy()


@_fixes("SingleElement")
def single_element_fixed() -> Step:
    """get_single_element of one mapped dataset."""
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensors(1.0).map(_doubled)
    return lambda: dataset.get_single_element().numpy()


@_leaks("DatasetMap", 80)
def dataset_map() -> Step:
    """The first element of a new Dataset.map."""
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensors(1.0)
    return lambda: next(iter(dataset.map(_doubled))).numpy()


@_fixes("DatasetMap")
def dataset_map_fixed() -> Step:
    """The next element of one mapped dataset."""
    import tensorflow as tf

    elements = iter(tf.data.Dataset.from_tensors(1.0).map(_doubled).repeat())
    return lambda: next(elements).numpy()


@_leaks("NewVariable", 73_000)
def new_variable() -> Step:
    """A new Dense layer."""
    import keras
    import tensorflow as tf

    row = tf.ones((1, 4))
    return lambda: keras.layers.Dense(2, kernel_initializer="ones")(row).numpy()


@_fixes("NewVariable")
def new_variable_fixed() -> Step:
    """A new Dense layer with a fixed name."""
    import keras
    import tensorflow as tf

    row = tf.ones((1, 4))
    return lambda: keras.layers.Dense(2, kernel_initializer="ones", name="head")(row).numpy()


@_leaks("SeededRandom", 36_600)
def seeded_random() -> Step:
    """tf.random.normal after tf.random.set_seed."""
    import tensorflow as tf

    tf.random.set_seed(7)
    return lambda: tf.random.normal([8]).numpy()


@_fixes("SeededRandom")
def seeded_random_fixed() -> Step:
    """A tf.random.Generator, with the global seed still set."""
    import tensorflow as tf

    tf.random.set_seed(7)
    generator = tf.random.Generator.from_seed(7)
    return lambda: generator.normal([8]).numpy()


@_leaks("PyFunction", 38_000)
def py_function() -> Step:
    """tf.py_function in eager mode."""
    import tensorflow as tf

    return lambda: tf.py_function(_doubled, [tf.ones(4)], tf.float32).numpy()


@_fixes("PyFunction")
def py_function_fixed() -> Step:
    """tf.numpy_function in eager mode."""
    import tensorflow as tf

    return lambda: tf.numpy_function(_doubled, [tf.ones(4)], tf.float32).numpy()


def _table() -> Any:
    import tensorflow as tf

    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [3, 4]), -1)


@_leaks("LookupTable", 36_000)
def lookup_table() -> Step:
    """A new StaticHashTable."""
    import tensorflow as tf

    return lambda: _table().lookup(tf.constant([2, 5])).numpy()


@_fixes("LookupTable")
def lookup_table_fixed() -> Step:
    """One StaticHashTable."""
    import tensorflow as tf

    table = _table()
    return lambda: table.lookup(tf.constant([2, 5])).numpy()


@_leaks("PrintPythonValue", 37_000)
def print_python_value() -> Step:
    """tf.print of the step number."""
    import tensorflow as tf

    numbers = itertools.count()
    return lambda: tf.print("step", next(numbers))


@_fixes("PrintPythonValue")
def print_python_value_fixed() -> Step:
    """tf.print of the step number as a tensor."""
    import tensorflow as tf

    number = tf.Variable(-1)
    return lambda: tf.print("step", number.assign_add(1))


def _energy(*, padded: bool) -> Step:
    import numpy as np
    import tensorflow as tf

    signature = [tf.TensorSpec([None])]
    energy = tf.function(tf.nn.l2_loss, jit_compile=True, input_signature=signature)
    calls = itertools.count()

    def step() -> object:
        values = np.ones(1 + next(calls) % 4096, "float32")
        return energy(np.pad(values, (0, 4096 - len(values))) if padded else values).numpy()

    return step


@_leaks("XlaShapes", 230_000)
def xla_shapes() -> Step:
    """An XLA-compiled function on a new length."""
    return _energy(padded=False)


@_fixes("XlaShapes")
def xla_shapes_fixed() -> Step:
    """The same, padded to one length."""
    return _energy(padded=True)


def _with_custom_gradient() -> Any:
    import tensorflow as tf

    doubled = tf.custom_gradient(lambda values: (_doubled(values), _doubled))
    return tf.function(lambda values: doubled(values), autograph=False)


@_leaks("CustomGradient", 1_400)
def custom_gradient() -> Step:
    """A new tf.function around a custom gradient."""
    import tensorflow as tf

    return lambda: _with_custom_gradient()(tf.ones(4)).numpy()


@_fixes("CustomGradient")
def custom_gradient_fixed() -> Step:
    """One tf.function around a custom gradient."""
    import tensorflow as tf

    function = _with_custom_gradient()
    return lambda: function(tf.ones(4)).numpy()


@_leaks("Retracing", 100_000)
def retracing() -> Step:
    """A tf.function called with a new Python number."""
    import tensorflow as tf

    scale = tf.function(lambda values, factor: values * factor, autograph=False)
    numbers = itertools.count(1.0)
    return lambda: scale(tf.ones(4), next(numbers)).numpy()


@_fixes("Retracing")
def retracing_fixed() -> Step:
    """The same, with the number as a tensor."""
    import tensorflow as tf

    scale = tf.function(lambda values, factor: values * factor, autograph=False)
    numbers = itertools.count(1.0)
    return lambda: scale(tf.ones(4), tf.constant(next(numbers))).numpy()


@_leaks("GraphGrowth", 40_000)
def graph_growth() -> Step:
    """An op added to a session's graph."""
    import tensorflow as tf

    session = tf.compat.v1.Session(graph=tf.Graph())

    def step() -> object:
        with session.graph.as_default():
            return session.run(tf.square(3.0))

    return step


@_fixes("GraphGrowth")
def graph_growth_fixed() -> Step:
    """One op, fed through a placeholder."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        value = tf.compat.v1.placeholder(tf.float32, ())
        square = tf.square(value)
    graph.finalize()
    session = tf.compat.v1.Session(graph=graph)
    return lambda: session.run(square, {value: 3.0})


@_leaks("ChangingAttribute", 36_000)
def changing_attribute() -> Step:
    """leaky_relu with a new alpha."""
    import tensorflow as tf

    values = tf.constant([-1.0, 1.0])
    numbers = itertools.count(2)
    return lambda: tf.nn.leaky_relu(values, alpha=1 / next(numbers)).numpy()


@_fixes("ChangingAttribute")
def changing_attribute_fixed() -> Step:
    """The same, from ops that take alpha as a tensor."""
    import tensorflow as tf

    values = tf.constant([-1.0, 1.0])
    numbers = itertools.count(2)
    return lambda: tf.maximum(values, values / tf.constant(float(next(numbers)))).numpy()


def _build_model() -> list[Any]:
    import keras

    layer = keras.layers.Dense(2, kernel_initializer="ones")
    layer.build((None, 4))
    optimizer = keras.optimizers.SGD(momentum=0.9)
    optimizer.build(layer.trainable_weights)
    return [*layer.weights, *optimizer.variables]


@_leaks("NewModel", 217_000)
def new_model() -> Step:
    """A new layer with its optimizer."""
    return _build_model


@_fixes("NewModel")
def new_model_fixed() -> Step:
    """One layer and optimizer, whose variables are reset."""
    initial = [(variable, variable.numpy()) for variable in _build_model()]
    return lambda: [variable.assign(value) for variable, value in initial]


@_leaks("FailingOp", 780)
def failing_op() -> Step:
    """tf.strings.to_number of a word."""
    import tensorflow as tf

    field = tf.constant("n/a")

    def step() -> None:
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            tf.strings.to_number(field)

    return step


@_fixes("FailingOp")
def failing_op_fixed() -> Step:
    """The same, only if the text is a number."""
    import tensorflow as tf

    field = tf.constant("n/a")
    return lambda: tf.strings.regex_full_match(field, r"\d+") and tf.strings.to_number(field)


def _loading(layer: Any) -> Iterator[Step]:
    import tensorflow as tf

    module = tf.Module()
    module.layer, module.table = layer, getattr(layer, "lookup_table", None)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder)
        yield lambda: tf.saved_model.load(folder)


@_leaks("ReloadedTable", 430_000)
def reloaded_table() -> Iterator[Step]:
    """tf.saved_model.load of a StringLookup with 5,000 words."""
    import keras

    yield from _loading(keras.layers.StringLookup(vocabulary=[f"word{n}" for n in range(5000)]))


@_fixes("ReloadedTable")
def reloaded_table_fixed() -> Iterator[Step]:
    """tf.saved_model.load of a Hashing layer."""
    import keras

    yield from _loading(keras.layers.Hashing(5000))


def _request() -> Step:
    import tensorflow as tf

    function, values = tf.function(_doubled, autograph=False), tf.ones(4)
    return lambda: function(values).numpy()


@_leaks("ThreadPerCall", 300)
def thread_per_call() -> Step:
    """A tf.function called on a new thread."""
    request = _request()

    def step() -> None:
        thread = threading.Thread(target=request)
        thread.start()
        thread.join()

    return step


@_fixes("ThreadPerCall")
def thread_per_call_fixed() -> Iterator[Step]:
    """The same, on a thread pool."""
    request = _request()
    with ThreadPoolExecutor(2) as pool:
        yield lambda: pool.submit(request).result()
