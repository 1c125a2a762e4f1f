"""Replaces a tensor by one that has one more row."""
import tensorflow as tf

state = {"rows": tf.zeros([0, 25_600])}


def step():
    state["rows"] = tf.concat([state["rows"], tf.ones([1, 25_600])], 0)
