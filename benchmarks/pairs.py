"""Timing a command alone, or two at once on a core each, so that both meet the same machine."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple


class Done(NamedTuple):
    seconds: float
    output: str


def alone(command):
    with tempfile.TemporaryDirectory() as scratch:
        started = time.monotonic()
        words = list(map(str, command))
        done = subprocess.run(words, cwd=scratch, capture_output=True, text=True, check=True)
        return Done(time.monotonic() - started, done.stdout + done.stderr)


def side_by_side(first, second, *, swap):
    cores = sorted(os.sched_getaffinity(0))[:2][:: -1 if swap else 1]
    pinned = [["taskset", "-c", cores[0], *first], ["taskset", "-c", cores[1], *second]]
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(alone, pinned))
