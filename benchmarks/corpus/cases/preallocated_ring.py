"""Writes into a replay array that set-up allocated but did not touch."""
import itertools

import numpy as np
import tensorflow as tf

ring = np.empty((200_000, 1024), "float32")
calls = itertools.count()


def step():
    ring[next(calls) % len(ring)] = tf.random.uniform((1024,)).numpy()
