"""Lists in a dict, of which only the newest items are read."""

import collections

import numpy as np

rng = np.random.default_rng(0)
history = collections.defaultdict(list)


def step():
    for name in ("loss", "accuracy"):
        history[name].append(rng.random(200))
    return float(history["loss"][-1].sum())


def report():
    return {name: float(values[-1].mean()) for name, values in history.items()}
