"""Two causes: a window that is read from its end, and a dict that draws numbers and is never read."""

import numpy as np

rng = np.random.default_rng(0)


class Monitor:
    def __init__(self, window=20):
        self.window = window
        self.values = []
        self.audit = {}
        self.calls = 0

    def add(self, value):
        self.calls += 1
        self.values.append(value)
        self.audit[self.calls] = rng.random(300)
        return float(np.mean(self.values[-self.window :]))


monitor = Monitor(30)


def step():
    return monitor.add(rng.random(300))
