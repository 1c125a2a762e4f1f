"""Two commands at the same time, each on a core of its own, so that both meet the same machine."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple


class Done(NamedTuple):
    seconds: float
    output: str


def side_by_side(first, second, *, swap):
    cores = sorted(os.sched_getaffinity(0))[:2]
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(_pinned, (first, second), cores[::-1] if swap else cores))


def _pinned(command, core):
    with tempfile.TemporaryDirectory() as scratch:
        started = time.monotonic()
        words = ["taskset", "-c", str(core), *map(str, command)]
        done = subprocess.run(words, cwd=scratch, capture_output=True, text=True, check=True)
        return Done(time.monotonic() - started, done.stdout + done.stderr)
