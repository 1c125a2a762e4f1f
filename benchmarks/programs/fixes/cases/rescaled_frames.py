"""Now and then a frame is scaled in place after its row was kept, and the row follows."""

import itertools

import numpy as np

turns = itertools.count(1)
rows = []


def step():
    frame = np.ones((2000, 8))
    rows.append(frame[0])
    if next(turns) % 1_000_000 == 0:
        frame *= 2


def report():
    return float(np.sum(rows))
