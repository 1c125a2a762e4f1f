"""Calls a function, keeps each result, and prints the longest time between two calls.

usage: steady_calls.py OBJECTS, which is how many small objects it holds besides.
"""

import gc
import sys
import time

import tensorflow as tf


class Record:
    __slots__ = ("key", "value")


gc.disable()
records = [Record() for _ in range(int(sys.argv[1]))]
gc.enable()
gc.collect()
double = tf.function(lambda x: 2 * x)
batch, history, longest = tf.ones(25_000), [], 0.0
double(batch)
last = time.monotonic()
for _ in range(4000):
    history.append(double(batch))
    time.sleep(0.01)
    now = time.monotonic()
    longest, last = max(longest, now - last), now
print(f"longest pause: {longest}")
