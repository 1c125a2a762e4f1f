"""Timing a command alone, or two at once on a core each, so that both meet the same machine."""

import contextlib
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from memwatch.agent.process_tree import kill_family
from memwatch.probes.process import family, read_each

# A profiler can take many times the memory of the job, and two commands run at once.
MOST_BYTES = psutil.virtual_memory().total // 4


class TooMuchMemoryError(Exception):
    pass


class Done(NamedTuple):
    seconds: float
    output: str


def too_large(pid):
    sizes = read_each(family(pid), lambda process: process.memory_info().rss)
    return any(size > MOST_BYTES for size in sizes)


def output_of(running):
    while not too_large(running.pid):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return running.communicate(timeout=2)
    kill_family(running.pid)
    raise TooMuchMemoryError(f"stopped at {MOST_BYTES / 2**30:.1f} GiB")


def alone(command):
    words = list(map(str, command))
    with tempfile.TemporaryDirectory() as scratch:
        started = time.monotonic()
        with subprocess.Popen(
            words, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as running:
            output, errors = output_of(running)
        if running.returncode:
            raise subprocess.CalledProcessError(running.returncode, words, output, errors)
        return Done(time.monotonic() - started, output + errors)


def side_by_side(first, second, *, swap):
    cores = sorted(os.sched_getaffinity(0))[:2][:: -1 if swap else 1]
    pinned = [["taskset", "-c", cores[0], *first], ["taskset", "-c", cores[1], *second]]
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(alone, pinned))
