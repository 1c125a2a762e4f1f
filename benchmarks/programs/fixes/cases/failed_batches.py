"""Each kept error holds its frames, and they hold the batch. The messages are needed."""

import numpy as np

errors = []


def check(batch):
    raise ValueError(f"{len(batch)} rows have no label")


def step():
    batch = np.ones((300, 100))
    try:
        check(batch)
    except ValueError as error:
        errors.append(error)


def report():
    return len(errors), str(errors[0])
