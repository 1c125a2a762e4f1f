"""Appends each prediction to one array by concatenation."""
import numpy as np
import tensorflow as tf


class Evaluator:
    def __init__(self):
        self.predictions = np.empty(0, "float32")

    def add(self, batch):
        self.predictions = np.concatenate([self.predictions, batch])


evaluator = Evaluator()


def step():
    evaluator.add(tf.random.uniform((8,)).numpy())
