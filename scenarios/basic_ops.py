"""basic.*: tensors, variables, single ops and datasets."""

import itertools
from collections.abc import Callable

from memwatch import ExpectedLeak, scenario

Step = Callable[[], object]


@scenario("basic.Placeholder", full_iterations=100_000)
def placeholder() -> Step:
    """A graph-mode placeholder, in a graph that is replaced every 100 calls."""
    import tensorflow as tf

    calls = itertools.count()
    graph = tf.Graph()

    def step() -> object:
        nonlocal graph
        if next(calls) % 100 == 0:
            graph = tf.Graph()
        with graph.as_default():
            return tf.compat.v1.placeholder(tf.float32, (10, 512, 512, 3)).shape.as_list()

    return step


@scenario("basic.Constant", full_iterations=100_000)
def constant() -> Step:
    """A scalar constant."""
    import tensorflow as tf

    return lambda: tf.constant(3112).numpy()


@scenario("basic.Constant2x3", full_iterations=100_000)
def constant_from_numpy() -> Step:
    """An int32 (10,100) constant from NumPy, and back."""
    import numpy as np
    import tensorflow as tf

    values = np.arange(1000, dtype="int32").reshape(10, 100)
    return lambda: tf.constant(values).numpy()


@scenario("basic.ConstantString", full_iterations=1_000)
def constant_string() -> Step:
    """A constant of three sentences, read back."""
    import tensorflow as tf

    sentences = ["The job starts at noon.", "It grows all night.", "By morning it is gone."]
    return lambda: [sentence.decode() for sentence in tf.constant(sentences).numpy()]


@scenario("basic.Variable", full_iterations=1_000)
def variable() -> Step:
    """A new int32 variable (1,256,256,3)."""
    import numpy as np
    import tensorflow as tf

    values = np.arange(256 * 256 * 3, dtype="int32").reshape(1, 256, 256, 3)
    return lambda: tf.Variable(values).numpy()


@scenario("basic.VariableRead", full_iterations=1_000)
def variable_read() -> Step:
    """A float32 variable (1,256,256,3), read 10 times."""
    import tensorflow as tf

    image = tf.Variable(tf.fill((1, 256, 256, 3), 0.5))
    return lambda: sum(float(image.numpy()[0, row, 0, 0]) for row in range(10))


@scenario("basic.VariableAssign", full_iterations=1_000)
def variable_assign() -> Step:
    """A scalar variable, assigned, then read 100 times."""
    import tensorflow as tf

    scalar = tf.Variable(0.0)
    calls = itertools.count(1)

    def step() -> object:
        scalar.assign(float(next(calls)))
        return sum(float(scalar.numpy()) for _ in range(100))

    return step


@scenario("basic.MathAdd", full_iterations=100_000)
def math_add() -> Step:
    """Add two constants."""
    import tensorflow as tf

    return lambda: tf.add(tf.constant(2.0), tf.constant(3.0)).numpy()


@scenario("basic.Conv2DWithTensor", full_iterations=1_000)
def conv2d_with_tensor() -> Step:
    """conv2d of (10,32,32,3) with a constant filter (3,3,3,32)."""
    import tensorflow as tf

    images, kernel = tf.ones((10, 32, 32, 3)), tf.ones((3, 3, 3, 32))
    return lambda: tf.nn.conv2d(images, kernel, strides=1, padding="VALID").numpy()


@scenario("basic.Conv2DWithVariable", full_iterations=1_000)
def conv2d_with_variable() -> Step:
    """conv2d of (10,32,32,3) with a variable filter (3,3,3,32)."""
    import tensorflow as tf

    images, kernel = tf.ones((10, 32, 32, 3)), tf.Variable(tf.ones((3, 3, 3, 32)))
    return lambda: tf.nn.conv2d(images, kernel, strides=1, padding="VALID").numpy()


@scenario("basic.Gradient", full_iterations=10_000)
def gradient() -> Step:
    """A tape over w*w, and its gradient."""
    import tensorflow as tf

    w = tf.Variable(3.0)

    def step() -> object:
        with tf.GradientTape() as tape:
            square = w * w
        return tape.gradient(square, w).numpy()

    return step


@scenario(
    "basic.Dataset",
    full_iterations=10,
    expected_leak=ExpectedLeak(800, "TensorFlow keeps state for each iterator read to its end"),
)
def dataset() -> Step:
    """A dataset of (16,32,32,3) slices in batches of 2, read to its end."""
    import tensorflow as tf

    images = tf.ones((16, 32, 32, 3))

    def step() -> object:
        batches = tf.data.Dataset.from_tensor_slices(images).batch(2)
        return [batch.numpy().shape for batch in batches]

    return step
