"""Steps whose causes release 0.1.0 split up or did not know. It saved merged-baseline.json."""

import contextlib
import io
import os

import keras
import matplotlib
import matplotlib.pyplot as plt
import tensorflow as tf

matplotlib.use("Agg")
field, PLANTED = tf.constant("n/a"), []


def plant():
    if "PLANTED" in os.environ:
        PLANTED.append(bytes(100))


def figures():
    figure = plt.figure(figsize=(3, 3))
    figure.text(0.5, 0.5, "loss")
    figure.savefig(io.BytesIO(), format="raw")
    plant()


def failing_op():
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        tf.strings.to_number(field)


def new_model():
    layer = keras.layers.Dense(2, kernel_initializer="ones")
    layer.build((None, 4))
    keras.optimizers.SGD(momentum=0.9).build(layer.trainable_weights)
    plant()
