"""Memoises tokens drawn at random from a vocabulary of 3,000."""
import random

import tensorflow as tf

tokens = random.Random(4)
vectors = {}
x = tf.ones((64,))


def step():
    token = tokens.randrange(3000)
    vectors[token] = (x * float(token)).numpy()
