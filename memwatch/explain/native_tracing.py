"""Native allocations, from memray."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from memwatch.channel import decode_line
from memwatch.explain import native_reading
from memwatch.explain.allocations import Allocation, TracerUnavailable, most_iterations
from memwatch.explain.loop import ExplainedLoop
from memwatch.explain.native_reading import Rows, Totals
from memwatch.module_command import module_command

NATIVE = "native allocations"
NAMING_SECONDS = 90.0

_FEWEST_ITERATIONS = 8
_ROUND_SECONDS = 0.4
_WORTH_NAMING = 0.1
"""The share of the growth that memray must have seen before the C++ frames are named."""


def native_growth(loop: ExplainedLoop, rate: float, *, with_frames: bool) -> list[Allocation]:
    """What a round of 2n iterations leaves behind, beyond what a round of n does.

    Caches, buffers and the last iteration's temporaries are the same in both, and cancel.
    Naming the C++ frames takes several seconds, so it is optional.
    """
    try:
        import memray
    except ImportError:
        raise TracerUnavailable("memray is not installed") from None
    with_frames = with_frames and loop.host.can_start_processes
    with contextlib.ExitStack() as cleanup:
        # Not a TemporaryDirectory, which an exiting job would remove while the tracer writes.
        folder = tempfile.mkdtemp(prefix="memwatch-")
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        short, long, unused = (Path(folder, name) for name in ("short", "long", "unused"))

        def capture(file: Path, run: Callable[[], int]) -> int:
            try:
                tracker = memray.Tracker(
                    file,
                    native_traces=with_frames,
                    file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS,
                ).__enter__()
            except (RuntimeError, OSError) as error:
                raise TracerUnavailable(f"memray could not start: {error}") from None
            try:
                done = run()
                loop.host.settle()
            finally:
                tracker.__exit__(None, None, None)
            return done

        most = most_iterations(3 * rate)
        fewest = min(most, _FEWEST_ITERATIONS)
        with loop.host.tracing(NATIVE):
            # Under a profile hook, Python builds a line table for each function that runs.
            capture(unused, lambda: loop.advance(1 if loop.stride else 2, _ROUND_SECONDS))
            n = capture(short, lambda: loop.round(most, _ROUND_SECONDS, fewest))
            capture(long, lambda: loop.advance(2 * n, float("inf")))

        def compare() -> list[Allocation]:
            before, after = (
                native_reading.left_behind(f, with_frames=False) for f in (short, long)
            )
            found = _difference(before, after, n, rate)
            if with_frames and sum(a.bytes_per_iteration for a in found) > _WORTH_NAMING * rate:
                before, after = _with_frame_names([short, long])
                found = _difference(before, after, n, rate)
            return found

        return loop.host.read(compare, list[Allocation]).result()


def _difference(short: Totals, long: Totals, n: int, rate: float) -> list[Allocation]:
    (sizes, blocks), (more_sizes, more_blocks) = short, long
    repeated: list[Allocation] = []
    resized: list[Allocation] = []
    for key, size in more_sizes.items():
        if size > sizes[key]:
            rate_here = min(size - sizes[key], size / 2) / n
            added = more_blocks[key] - blocks[key]
            # Without C++ frames, memray merges records and loses their counts, but not their sizes.
            keeps_coming = added >= min(2, n) if key[2] else sizes[key] >= size / 3
            allocation = Allocation(rate_here, max(0, added) / n, *key)
            (repeated if keeps_coming else resized).append(allocation)
    # One block that happened to be resized is noise, unless it explains most of the growth.
    sure, unsure = (sum(a.bytes_per_iteration for a in found) for found in (repeated, resized))
    is_needed = sure <= rate / 4 or (sure < rate * 2 / 3 and sure + unsure < 1.25 * rate)
    return repeated + resized if is_needed else repeated


def _path_of_the_agent() -> str:
    """In an attached process, the agent may come from folders that its Python does not search."""
    loaded = filter(None, map(sys.modules.get, ("memwatch", "memray", "msgspec", "psutil")))
    folders = [os.path.dirname(package.__path__[0]) for package in loaded]
    return os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))


def _with_frame_names(files: list[Path]) -> list[Totals]:
    """In a process of its own, because TensorFlow's symbols take hundreds of megabytes for good."""
    command = [*module_command(native_reading.__name__), *map(str, files)]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=NAMING_SECONDS,
            env=os.environ | {"PYTHONPATH": _path_of_the_agent()},
        )
    except subprocess.TimeoutExpired:
        raise TracerUnavailable(f"naming the C++ frames took over {NAMING_SECONDS:g} s") from None
    if done.returncode:
        raise TracerUnavailable(f"naming the C++ frames ended with {done.returncode}")
    captures: list[Rows] = [decode_line(line, Rows) for line in done.stdout.splitlines()]
    return [
        (Counter({key: size for key, size, _ in rows}), Counter({key: n for key, _, n in rows}))
        for rows in captures
    ]
