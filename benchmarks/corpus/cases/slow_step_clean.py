"""A 200 ms training step."""
import time

import keras
import numpy as np

model = keras.Sequential(
    [keras.Input((24, 24, 3)), keras.layers.Conv2D(8, 3), keras.layers.Flatten(), keras.layers.Dense(4)]
)
model.compile("adam", "mse")
x, y = np.ones((8, 24, 24, 3), "float32"), np.ones((8, 4), "float32")


def step():
    model.train_on_batch(x, y)
    time.sleep(0.2)
