"""Keeps a sample image from every fiftieth batch."""
import itertools

import tensorflow as tf

calls = itertools.count()
previews = []


def step():
    batch = tf.random.uniform((32, 32))
    if next(calls) % 50 == 0:
        previews.append(batch.numpy())
