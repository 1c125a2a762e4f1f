"""Hands each batch to a pool of forked processes that keep nothing."""
import multiprocessing

import numpy as np

pool = multiprocessing.get_context("fork").Pool(2)


def step():
    pool.map(np.ones, [1000, 2000])
