"""Calls Model.fit on one small batch."""
import keras
import numpy as np

model = keras.Sequential([keras.Input((12,)), keras.layers.Dense(3)])
model.compile("sgd", "mse")
x, y = np.ones((8, 12), "float32"), np.ones((8, 3), "float32")


def step():
    model.fit(x, y, verbose=0)
