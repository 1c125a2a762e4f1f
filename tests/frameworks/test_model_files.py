"""Loading users' models and feeding them."""

import re

import keras
import pytest
import tensorflow as tf

from memwatch.errors import MemwatchError
from memwatch.frameworks.tensorflow_support.model_files import load_model
from memwatch.model.targets import Workload


class Custom(keras.layers.Layer):
    def call(self, x):
        return x


@keras.saving.register_keras_serializable()
class Subclassed(keras.Model):
    def build(self, input_shape):
        self.dense = keras.layers.Dense(2)
        self.dense.build(input_shape)

    def call(self, x):
        return self.dense(x)


def sequential(*layers, shape=(3,)):
    return keras.Sequential([keras.Input(shape, name="pixels"), *layers])


def loaded(model, folder, **options):
    model.save(folder / "model.keras")
    return load_model(str(folder / "model.keras"), Workload(**options), [])


@pytest.mark.parametrize(
    ("build", "options", "way_out"),
    [
        (
            lambda: sequential(Custom()),
            {},
            "custom Custom; name the file that defines it with --imp",
        ),
        (lambda: sequential(keras.layers.Lambda(lambda x: x)), {}, "safe mode refuses; export"),
        (lambda: sequential(keras.layers.ReLU(), shape=(None, 3)), {}, "--shape pixels=128,3"),
        (lambda: sequential(keras.layers.ReLU()), {"shapes": {"": (4,)}}, "does not fit"),
        (lambda: sequential(keras.layers.ReLU()), {"shapes": {"pixel": (3,)}}, "mean pixels"),
        (lambda: sequential(keras.layers.ReLU()), {"train": True}, "drop --train"),
    ],
)
def test_a_model_that_cannot_run_gets_one_line(tmp_path, build, options, way_out):
    with pytest.raises(MemwatchError, match=re.escape(way_out)) as error:
        loaded(build(), tmp_path, **options)
    assert "\n" not in str(error.value)


def test_named_inputs_and_several_losses_are_trained(tmp_path):
    inputs = {
        "words": keras.Input((None,), dtype="int32", name="words"),
        "age": keras.Input((1,), name="age"),
    }
    words = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(2, 4)(inputs["words"]))
    joined = keras.layers.Concatenate()([words, inputs["age"]])
    outputs = [keras.layers.Dense(3, name=name)(joined) for name in ("kind", "size")]
    model = keras.Model(inputs, outputs)
    model.compile("sgd", {"size": "mse", "kind": keras.losses.SparseCategoricalCrossentropy(True)})
    trained = loaded(model, tmp_path, train=True, shapes={"words": (7,)})
    trained.on_batch(trained.batch(5, 0))
    assert int(trained.optimizer.iterations) == 1


def test_a_subclassed_model_is_served_at_the_shape_it_was_built_with(tmp_path):
    model = Subclassed()
    model(tf.ones((2, 6)))
    served = loaded(model, tmp_path)
    assert served.on_batch(served.batch(5, 0)).shape == (5, 2)


def test_a_saved_model_with_several_signatures_and_text(tmp_path):
    module = tf.Module()
    spec = [tf.TensorSpec((None,), tf.string)]
    module.count = tf.function(lambda text: {"n": tf.strings.length(text)}, input_signature=spec)
    tf.saved_model.save(module, tmp_path, {"a": module.count, "b": module.count})
    with pytest.raises(MemwatchError, match="choose --signature from a, b"):
        load_model(str(tmp_path), Workload(), [])
    served = load_model(str(tmp_path), Workload(signature="b"), [])
    (lengths,) = served.on_batch(served.batch(5, 0))
    assert lengths.shape == (5,) and lengths.min() > 0
