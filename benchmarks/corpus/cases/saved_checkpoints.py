"""Saves a checkpoint on each call and keeps the last two."""
import tempfile

import tensorflow as tf

folder = tempfile.TemporaryDirectory()
manager = tf.train.CheckpointManager(tf.train.Checkpoint(weights=tf.Variable(1.0)), folder.name, 2)


def step():
    manager.save()
