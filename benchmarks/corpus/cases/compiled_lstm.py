"""Trains a two-layer LSTM, whose loops keep TensorFlow's thread pool busy."""
import keras
import numpy as np

model = keras.Sequential(
    [
        keras.Input((100, 32)),
        keras.layers.LSTM(64, return_sequences=True),
        keras.layers.LSTM(64),
        keras.layers.Dense(1),
    ]
)
model.compile("adam", "mse")
x, y = np.ones((64, 100, 32), "float32"), np.ones((64, 1), "float32")


def step():
    model.train_on_batch(x, y)
