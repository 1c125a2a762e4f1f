"""keras.*: layers and models that are built anew on each call."""

from collections.abc import Callable

from memwatch import ExpectedLeak, scenario

Step = Callable[[], object]

_NEW_VARIABLES = "TensorFlow keeps a kernel for each newly named variable"


@scenario(
    "keras.Conv2DLayer", full_iterations=1, expected_leak=ExpectedLeak(73_000, _NEW_VARIABLES)
)
def conv2d_layer() -> Step:
    """(4,512,512,3) through a new Conv2D(2, 3, relu)."""
    import keras
    import tensorflow as tf

    images = tf.ones((4, 512, 512, 3))
    return lambda: keras.layers.Conv2D(2, 3, activation="relu")(images).numpy()


@scenario(
    "keras.InputLayer", full_iterations=50, expected_leak=ExpectedLeak(73_000, _NEW_VARIABLES)
)
def input_layer() -> Step:
    """Input(256,256,3) into a new Conv2D(32, 3)."""
    import keras

    return lambda: keras.layers.Conv2D(32, 3)(keras.Input((256, 256, 3))).shape


@scenario(
    "keras.Prediction", full_iterations=10, expected_leak=ExpectedLeak(73_000, _NEW_VARIABLES)
)
def prediction() -> Step:
    """A new Flatten + Dense(10) model predicts on (32,256,256,3) in batches of 8."""
    import keras
    import numpy as np

    images = np.ones((32, 256, 256, 3), "float32")

    def step() -> object:
        layers = [keras.Input((256, 256, 3)), keras.layers.Flatten(), keras.layers.Dense(10)]
        return keras.Sequential(layers).predict(images, batch_size=8, verbose=0)

    return step


@scenario(
    "keras.SimpleRNN", full_iterations=10, expected_leak=ExpectedLeak(146_000, _NEW_VARIABLES)
)
def simple_rnn() -> Step:
    """(6,10,8) through a new SimpleRNN(4) that returns sequences and state."""
    import keras
    import tensorflow as tf

    inputs = tf.ones((6, 10, 8))

    def step() -> object:
        layer = keras.layers.SimpleRNN(4, return_sequences=True, return_state=True)
        sequences, state = layer(inputs)
        return sequences.numpy(), state.numpy()

    return step
