"""Gathers log rows and flushes them every thousand steps."""
import tensorflow as tf

rows = []


def step():
    rows.append(tf.random.uniform((256,)).numpy())
    if len(rows) == 1000:
        rows.clear()
