"""Queues results for a writer that has not started yet."""
import queue

import tensorflow as tf

outbox = queue.Queue(maxsize=3_000_000)


def step():
    outbox.put(tf.random.uniform((8,)).numpy())
