"""Convolves images of 200 different widths."""
import random

import tensorflow as tf

widths = random.Random(5)
kernel = tf.ones((3, 3, 3, 4))


def step():
    tf.nn.conv2d(tf.ones((1, 8, widths.randrange(8, 208), 3)), kernel, 1, "SAME")
