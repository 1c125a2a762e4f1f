"""Native allocations, from memray."""

import contextlib
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from memwatch.explain import native_reading
from memwatch.explain.allocations import Allocation, most_iterations
from memwatch.explain.native_reading import Totals
from memwatch.explain.scene import Scene
from memwatch.probes.python_heap import settle

_FEWEST_ITERATIONS = 8
_ROUND_SECONDS = 0.4


class NativeTracingUnavailable(Exception):
    """The message says why."""


def native_growth(scene: Scene, rate: float, *, with_frames: bool) -> list[Allocation]:
    """What a round of 2n iterations leaves behind, beyond what a round of n does.

    Caches, buffers and the last iteration's temporaries are the same in both, and cancel.
    Naming the C++ frames takes several seconds, so it is optional.
    """
    try:
        import memray
    except ImportError:
        raise NativeTracingUnavailable("memray is not installed") from None
    with contextlib.ExitStack() as cleanup:
        # Not a TemporaryDirectory, which an exiting job would remove from under the tracer.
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
                raise NativeTracingUnavailable(f"memray could not start: {error}") from None
            try:
                done = run()
                settle()
            finally:
                tracker.__exit__(None, None, None)
            return done

        # Under a profile hook, Python builds a line table for each function that runs.
        capture(unused, lambda: scene.advance(1 if scene.stride else 2, _ROUND_SECONDS))
        most = most_iterations(3 * rate)
        n = capture(short, lambda: scene.round(most, _ROUND_SECONDS, min(most, _FEWEST_ITERATIONS)))
        capture(long, lambda: scene.advance(2 * n, float("inf")))

        with scene.meanwhile():
            before, after = (
                native_reading.left_behind(f, with_frames=False) for f in (short, long)
            )
            found = _difference(before, after, n, rate)
            if with_frames and sum(entry.bytes_per_iteration for entry in found) > rate / 10:
                before, after = _named([short, long])
                found = _difference(before, after, n, rate)
    return found


def _difference(short: Totals, long: Totals, n: int, rate: float) -> list[Allocation]:
    (sizes, blocks), (more_sizes, more_blocks) = short, long
    repeated: list[Allocation] = []
    resized: list[Allocation] = []
    for key, size in more_sizes.items():
        if size > sizes[key]:
            rate_here = min(size - sizes[key], size / 2) / n
            added = more_blocks[key] - blocks[key]
            # Without C++ frames, memray merges records and loses their counts, but not their sizes.
            keeps_coming = added >= 2 if key[2] else sizes[key] >= size / 3
            allocation = Allocation(rate_here, max(0, added) / n, *key)
            (repeated if keeps_coming else resized).append(allocation)
    # One block that happened to be resized is noise, unless nothing else explains the growth.
    explained = sum(entry.bytes_per_iteration for entry in repeated) > rate / 4
    return repeated if explained else repeated + resized


def _named(files: list[Path]) -> list[Totals]:
    """In a process of its own: TensorFlow's symbols take hundreds of megabytes, for good."""
    command = [sys.executable, "-P", "-m", native_reading.__name__, *map(str, files)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise NativeTracingUnavailable(f"naming the C++ frames ended with {done.returncode}")
    return list(pickle.loads(done.stdout))
