"""Starts a helper process now and then, and never waits for it."""
import itertools
import os
import time

calls = itertools.count()


def step():
    time.sleep(0.005)
    if next(calls) % 20 == 0:
        os.posix_spawnp("true", ["true"], os.environ)
