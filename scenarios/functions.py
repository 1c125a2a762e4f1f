"""func.*: traced functions."""

from collections.abc import Callable

from memwatch import scenario


@scenario("func.ConcreteFunction", full_iterations=100)
def concrete_function() -> Callable[[], object]:
    """A new concrete function that holds an (8,64,64,3) constant, called."""
    import numpy as np
    import tensorflow as tf

    values = np.ones((8, 64, 64, 3), "float32")

    def step() -> object:
        function = tf.function(lambda scale: tf.constant(values) * scale, autograph=False)
        concrete = function.get_concrete_function(tf.TensorSpec((), tf.float32))
        return concrete(tf.constant(2.0)).numpy()

    return step
