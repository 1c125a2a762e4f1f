"""Memoises up to two million feature vectors."""
import functools
import itertools

import tensorflow as tf

users = itertools.count()


@functools.lru_cache(maxsize=2_000_000)
def features(user):
    return tf.fill((16,), float(user))


def step():
    features(next(users))
