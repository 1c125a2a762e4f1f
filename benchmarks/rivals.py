"""Runs another tool on corpus programs, and writes NAME.json for each into the current folder.

usage: rivals.py TOOL SECONDS FILE...

Like memwatch, it imports TensorFlow once and forks for each program, two at a time, so that the
times compare. A tool that has not answered after SECONDS is stopped.
"""

import contextlib
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import keras  # noqa: F401
import psutil
import tensorflow  # noqa: F401

MOST_MEMORY = 8 << 30


def calls_in(step, seconds, most):
    """Warm up, and return how many calls fit in that time."""
    step()
    deadline, count = time.monotonic() + seconds, 0
    while count < most and time.monotonic() < deadline:
        step()
        count += 1
    return count


def repeat(step, count):
    for _ in range(count):
        step()


def rss_delta(step):
    """RSS up by 1 MB over ten epochs, after a warm-up epoch."""
    count = calls_in(step, 0.25, 1000)
    gc.collect()
    before = psutil.Process().memory_info().rss
    repeat(step, 10 * count)
    gc.collect()
    return {"leaks": psutil.Process().memory_info().rss - before > 1_000_000}


def psleak(step):
    """Its memory and resource checks at their defaults, under PYTHONMALLOC=malloc."""
    import psleak

    class Case(psleak.MemoryLeakTestCase):
        # Garbage cycles and reference counts are not growth, so they are not held against it.
        checkers = psleak.Checkers.exclude("gcgarbage", "refcounts")

    Case.setUpClass()
    try:
        Case().execute(step)
    except psleak.Error:
        return {"leaks": True}
    return {"leaks": False}


def limit_leaks(step):
    """pytest-memray's marker at 100 KB, on a test that repeats the step after a warm-up."""
    import pytest

    count = 4 * calls_in(step, 0.25, 250)
    sys.modules["rivals_step"] = lambda: repeat(step, count)
    test = Path(f"test_{os.getpid()}.py")
    test.write_text(
        "import sys, pytest\n"
        "@pytest.mark.limit_leaks('100 KB')\n"
        "def test_step():\n"
        "    sys.modules['rivals_step']()\n"
    )
    code = pytest.main([str(test), "--memray", "--hide-memray-summary", "-p", "no:memwatch"])
    return {"leaks": code == 1} if code in (0, 1) else {}


def tracemalloc_diff(step):
    """The first line of a plain snapshot comparison, as in the tracemalloc docs."""
    count = 4 * calls_in(step, 0.25, 1000)
    tracemalloc.start()
    before = tracemalloc.take_snapshot()
    repeat(step, count)
    gc.collect()
    top = tracemalloc.take_snapshot().compare_to(before, "lineno")[0].traceback[0]
    return {"file": top.filename, "line": top.lineno}


def memray_flamegraph(step):
    """The program's own line under the widest part of `memray flamegraph --leaks`."""
    import memray

    count = 4 * calls_in(step, 0.25, 1000)
    capture = f"{os.getpid()}.bin"
    aggregated = memray.FileFormat.AGGREGATED_ALLOCATIONS
    with memray.Tracker(capture, trace_python_allocators=True, file_format=aggregated):
        repeat(step, count)
        gc.collect()
    subprocess.run([sys.executable, "-m", "memray", "flamegraph", "--leaks", capture], check=True)
    file, widths = step.__code__.co_filename, Counter()
    for record in memray.FileReader(capture).get_leaked_allocation_records():
        if lines := [line for _, path, line in record.stack_trace() if path == file]:
            widths[lines[0]] += record.size
    return {"file": file, "line": max(widths, key=widths.get, default=None)}


def answer(tool, file):
    os.setsid()
    try:
        started = time.monotonic()
        found = tool(runpy.run_path(file)["step"]) | {"seconds": time.monotonic() - started}
        Path(f"{Path(file).stem}.json").write_text(json.dumps(found))
    finally:
        os._exit(0)


def main(tool, seconds, *files):
    tools = (rss_delta, psleak, limit_leaks, tracemalloc_diff, memray_flamegraph)
    chosen = next(function for function in tools if function.__name__ == tool)
    gc.freeze()
    pending, deadlines = list(files), {}
    while pending or deadlines:
        if pending and len(deadlines) < 2:
            file = pending.pop(0)
            pid = os.fork() or answer(chosen, file)
            deadlines[pid] = time.monotonic() + float(seconds)
        time.sleep(0.05)
        for pid, deadline in list(deadlines.items()):
            process = psutil.Process(pid)
            done = process.status() == psutil.STATUS_ZOMBIE
            if done or time.monotonic() > deadline or process.memory_info().rss > MOST_MEMORY:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                del deadlines[pid]


if __name__ == "__main__":
    main(*sys.argv[1:])
