"""Adds a handler to the same logger for each request."""
import logging

import tensorflow as tf

x = tf.ones((4,))


def step():
    tf.reduce_sum(x)
    logging.getLogger("requests").handlers.append(logging.NullHandler())
