"""Keeps one byte for each 100 microsecond step."""
import time

flags = bytearray()


def step():
    until = time.perf_counter() + 100e-6
    while time.perf_counter() < until:
        pass
    flags.append(1)
