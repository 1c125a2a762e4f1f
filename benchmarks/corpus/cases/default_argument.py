"""A mutable default argument gathers every batch."""
import tensorflow as tf


def running_mean(batch, seen=[]):
    seen.append(batch.numpy())
    return seen[-1].mean()


def step():
    running_mean(tf.random.uniform((512,)))
