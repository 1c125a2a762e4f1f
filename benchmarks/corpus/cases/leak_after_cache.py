"""A large cache fills early; a small leak goes on."""
import functools
import itertools

import tensorflow as tf

users = itertools.count()
visits = []


@functools.lru_cache(maxsize=300)
def embedding(user):
    return tf.fill((8192,), float(user))


def step():
    embedding(next(users))
    visits.append(bytearray(100))
