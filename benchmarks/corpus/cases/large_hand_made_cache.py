"""Remembers the last 12,000 responses."""
import collections
import itertools

import tensorflow as tf

keys = itertools.count()
responses = collections.OrderedDict()


def step():
    responses[next(keys)] = tf.random.uniform((32,)).numpy()
    if len(responses) > 12_000:
        responses.popitem(last=False)
