"""Enters one persistent tape again for every step."""
import tensorflow as tf

weights = tf.Variable(tf.ones((16, 16)))
tape = tf.GradientTape(persistent=True)


def step():
    with tape:
        tf.matmul(weights, weights)
