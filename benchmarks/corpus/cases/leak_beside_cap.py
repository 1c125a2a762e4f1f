"""Fills a capped replay buffer, and an audit list that has no cap."""
import collections

import numpy as np

replay = collections.deque(maxlen=5_000_000)
audit = []


def step():
    replay.append(np.ones(256, "float32"))
    audit.append(bytes(300))
