"""The usual MNIST convnet on synthetic data. With --keep-predictions it leaks.

memwatch watch --trace trace.json --trace-calls examples/mnist_convnet.py --keep-predictions
"""

import argparse

import keras
import numpy as np
from keras import layers

import memwatch


@memwatch.span("load data")
def load_data(count):
    random = np.random.default_rng(0)
    labels = random.integers(0, 10, count)
    images = random.random((count, 28, 28, 1), dtype="float32")
    images[np.arange(count), 2 * labels + 4] += 1
    return images, labels


def build_model():
    model = keras.Sequential(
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
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


class Review(keras.callbacks.Callback):
    """Keeps each epoch's images beside what the model made of them."""

    def __init__(self, images):
        super().__init__()
        self.images = images
        self.pages = []

    def on_epoch_end(self, epoch, logs=None):
        self.pages.append((self.images.astype("float64"), self.model.predict_on_batch(self.images)))


def main():
    parser = argparse.ArgumentParser(description="Train a convnet on MNIST-shaped data.")
    parser.add_argument("--epochs", type=int, default=14)
    parser.add_argument("--keep-predictions", action="store_true")
    arguments = parser.parse_args()

    images, labels = load_data(512)
    model = build_model()
    callbacks = [Review(images[:256])] if arguments.keep_predictions else []
    model.fit(
        images,
        labels,
        batch_size=128,
        epochs=arguments.epochs,
        validation_split=0.25,
        callbacks=callbacks,
        verbose=2,
    )
    print("accuracy", model.evaluate(images, labels, verbose=0)[1])


if __name__ == "__main__":
    main()
