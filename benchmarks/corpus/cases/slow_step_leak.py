"""A 200 ms training step that keeps 8 KB of statistics."""
import time

import keras
import numpy as np

model = keras.Sequential(
    [keras.Input((24, 24, 3)), keras.layers.Conv2D(8, 3), keras.layers.Flatten(), keras.layers.Dense(4)]
)
model.compile("adam", "mse")
x, y = np.ones((8, 24, 24, 3), "float32"), np.ones((8, 4), "float32")
statistics = []


def step():
    model.train_on_batch(x, y)
    statistics.append(np.ones(2000, "float32"))
    time.sleep(0.2)
