"""Keeps both the inputs and a digest of each request."""
import numpy as np

inputs = []
digests = {}


def step():
    inputs.append(np.ones(750, "float32"))
    digests[len(digests)] = bytes(1000)
