"""Serves an untrained MobileNet."""
import keras
import numpy as np

model = keras.applications.MobileNetV2((96, 96, 3), weights=None)
images = np.ones((8, 96, 96, 3), "float32")


def step():
    model.predict_on_batch(images)
