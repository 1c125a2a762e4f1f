"""Three steps for memwatch to judge: one leaks, one fills a buffer, one is clean."""

import collections

import tensorflow as tf

weights = tf.Variable(tf.ones((32, 8)))
batch = tf.ones((16, 32))
history = []
recent = collections.deque(maxlen=2000)


def step():
    loss = tf.reduce_mean(tf.matmul(batch, weights))
    history.append(loss)


def buffered_step():
    recent.append(tf.reduce_mean(tf.matmul(batch, weights)))


def fixed_step():
    return float(tf.reduce_mean(tf.matmul(batch, weights)))
