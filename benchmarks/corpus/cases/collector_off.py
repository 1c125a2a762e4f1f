"""Switches the collector off for speed, then builds cycles."""
import gc

import numpy as np

gc.disable()


def step():
    node = {"features": np.ones(256, "float32")}
    node["self"] = node
