"""Each state points at the one before it."""
import tensorflow as tf


class State:
    def __init__(self, previous):
        self.value = tf.random.uniform((64,))
        self.previous = previous


latest = None


def step():
    global latest
    latest = State(latest)
