"""A step that keeps every loss, and reads only the last 50."""

import tensorflow as tf

weights, batch = tf.Variable(tf.ones((32, 8))), tf.ones((16, 32))
losses = []


def step():
    losses.append(tf.reduce_mean(tf.matmul(batch, weights)))
    return float(tf.reduce_mean(losses[-50:]))
