"""Makes a thread pool for each batch and shuts it down."""
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def step():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(np.ones, [100, 200, 300]))
