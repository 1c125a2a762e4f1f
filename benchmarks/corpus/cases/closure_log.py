"""A logger made by a factory remembers every message."""
import tensorflow as tf


def make_logger():
    lines = []

    def log(value):
        lines.append(f"loss {value:.6f} " * 8)

    return log


log = make_logger()
x = tf.ones((4,))


def step():
    log(float(tf.reduce_sum(x)))
