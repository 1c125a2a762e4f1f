"""models.*: whole models with random weights, each in a training and an inference form.

A set-up that returns a Keras model gets synthetic batches: it is trained if it is compiled, and
served if not.
"""

import functools
from collections.abc import Callable
from typing import Any

from memwatch import scenario

_SPARSE = "sparse_categorical_crossentropy"
_SEQUENCE, _VOCABULARY, _POSITIONS, _HEAD_SIZE = 128, 30_522, 512, 64
_USERS, _ITEMS = 6_040, 3_706  # as in MovieLens 1M


def _mnist_convnet() -> Any:
    import keras
    from keras import layers

    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.5),
            layers.Dense(10, activation="softmax"),
        ]
    )


def _ncf() -> Any:
    import keras
    from keras import layers

    user, item = (keras.Input((), dtype="int32", name=name) for name in ("user", "item"))

    def embedded(size: int) -> list[Any]:
        return [layers.Embedding(_USERS, size)(user), layers.Embedding(_ITEMS, size)(item)]

    factors = layers.Multiply()(embedded(64))
    tower = layers.Concatenate()(embedded(128))
    for units in (256, 128, 64):
        tower = layers.Dense(units, activation="relu")(tower)
    score = layers.Dense(1, activation="sigmoid")(layers.Concatenate()([factors, tower]))
    return keras.Model([user, item], score)


def _application(name: str) -> Any:
    import keras

    return getattr(keras.applications, name)(weights=None)


def _bert(depth: int, width: int) -> Any:
    import keras
    from keras import layers

    tokens, positions, segments = (
        keras.Input((_SEQUENCE,), dtype="int32", name=name)
        for name in ("tokens", "positions", "segments")
    )
    x = layers.Add()(
        [
            layers.Embedding(_VOCABULARY, width)(tokens),
            layers.Embedding(_POSITIONS, width)(positions),
            layers.Embedding(2, width)(segments),
        ]
    )
    x = layers.Dropout(0.1)(layers.LayerNormalization()(x))
    for _ in range(depth):
        attended = layers.MultiHeadAttention(width // _HEAD_SIZE, _HEAD_SIZE, dropout=0.1)(x, x)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
        expanded = layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(x))
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(expanded))
    pooled = layers.Dense(width, activation="tanh")(x[:, 0])
    return keras.Model([tokens, positions, segments], layers.Dense(2, activation="softmax")(pooled))


def _register(name: str, what: str, build: Callable[[], Any], loss: str = _SPARSE) -> None:
    def train() -> Any:
        model = build()
        model.compile("adam", loss)
        return model

    def infer() -> Any:
        return build()

    train.__doc__, infer.__doc__ = f"Training {what}, with Adam.", f"Serving {what}."
    for form in (train, infer):
        scenario(f"models.{name}.{form.__name__}", full_iterations=10)(form)


_register("MnistConvnet", "a two-block convnet on 28x28 images", _mnist_convnet)
_register("NCF", "neural collaborative filtering", _ncf, "binary_crossentropy")
for _name in ("DenseNet121", "InceptionV3", "ResNet50", "ResNet101", "VGG16"):
    _register(_name, f"keras.applications.{_name}", functools.partial(_application, _name))
for _name, _depth, _width in (("3", 3, 768), ("6", 6, 768), ("12", 12, 768), ("Large", 24, 1024)):
    _what = f"a BERT encoder of {_depth} layers, {_width} wide, on {_SEQUENCE} tokens"
    _register(f"Bert{_name}", _what, functools.partial(_bert, _depth, _width))
