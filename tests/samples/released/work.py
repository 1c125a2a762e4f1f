"""The steps that release 0.1.0 measured for the other files in this folder."""

import collections
import ctypes
import os

malloc = ctypes.CDLL(None).malloc
kept, recent = {"batches": []}, collections.deque(maxlen=1_000_000)
PLANTED = []


def clean():
    sum(range(100))


def capped():
    recent.append(bytes(5000))


def held():
    kept["batches"].append(bytes(5000))
    if "PLANTED" in os.environ:
        PLANTED.append(bytes(100))


def native():
    malloc(5000)


def descriptors():
    os.open(os.devnull, os.O_RDONLY)


def new_layer():
    import keras

    keras.layers.Dense(2).build((None, 2))
