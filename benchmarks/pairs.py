"""Timing a command alone, or two at once, so that both meet the same machine."""

import os
import subprocess
import tempfile
import threading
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
    processor_seconds: float
    """Of the command, and of every process that it has waited for."""


def too_large(pid):
    sizes = read_each(family(pid), lambda process: process.memory_info().rss)
    return any(size > MOST_BYTES for size in sizes)


def kill_if_too_large(pid, ended):
    while not ended.wait(2):
        if too_large(pid):
            kill_family(pid)
            raise TooMuchMemoryError(f"stopped at {MOST_BYTES / 2**30:.1f} GiB")


def alone(command):
    words, ended = list(map(str, command)), threading.Event()
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as errors,
        ThreadPoolExecutor(1) as pool,
    ):
        started = time.monotonic()
        running = subprocess.Popen(words, cwd=scratch, stdout=output, stderr=errors)
        guard = pool.submit(kill_if_too_large, running.pid, ended)
        try:
            _, status, usage = os.wait4(running.pid, 0)
        finally:
            ended.set()
        seconds, running.returncode = time.monotonic() - started, os.waitstatus_to_exitcode(status)
        guard.result()
        output.seek(0)
        errors.seek(0)
        if running.returncode:
            raise subprocess.CalledProcessError(
                running.returncode, words, output.read(), errors.read()
            )
        return Done(seconds, output.read() + errors.read(), usage.ru_utime + usage.ru_stime)


def side_by_side(first, second, *, swap):
    cores = sorted(os.sched_getaffinity(0))[:2][:: -1 if swap else 1]
    pinned = [["taskset", "-c", cores[0], *first], ["taskset", "-c", cores[1], *second]]
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(alone, pinned))


def on_one_core(first, second, count):
    """That many pairs, two at a time. The two commands of a pair take turns on one core.

    A core's speed changes by a tenth from second to second, and differs from the next core's. Only
    commands that share one have processor times that can be compared to a hundredth.
    """

    def pair(core, turn):
        order = -1 if turn % 2 else 1
        pinned = [["taskset", "-c", core, *command] for command in (first, second)]
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(alone, pinned[::order]))[::order]

    cores = sorted(os.sched_getaffinity(0))[:2]

    def share(place):
        turns = range(len(range(place, count, len(cores))))
        return [pair(cores[place], place + turn) for turn in turns]

    with ThreadPoolExecutor(len(cores)) as pool:
        return [done for some in pool.map(share, range(len(cores))) for done in some]
