"""Native allocations, from memray."""

import itertools
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from memwatch.explain.allocations import Advance, Allocation, most_iterations, with_overhead
from memwatch.explain.user_code import Line
from memwatch.probes.python_heap import settle

_FEWEST_ITERATIONS = 8
_ROUND_SECONDS = 0.4
_INTERPRETER = re.compile(r"_?Py[A-Z_]|(cfunction|method|slot|type)_\w*call")
_NOT_WORTH_NAMING = re.compile(
    r"std::|__gnu_cxx::|absl::|operator new|pybind11::|<|$"
    r"|TFE_|tsl::port::|tensorflow::(CustomDeviceOp|Eager\w*(::\w*)?Execute|DoEager|ExecuteNode)"
)

_Key = tuple[tuple[Line, ...], tuple[str, ...], tuple[str, ...]]
_Totals = tuple[Counter[_Key], Counter[_Key]]


class NativeTracingUnavailable(Exception):
    """The message says why."""


def native_growth(advance: Advance, rate: float, *, with_frames: bool) -> list[Allocation]:
    """What a round of 2n iterations leaves behind, beyond what a round of n does.

    Caches, buffers and the last iteration's temporaries are the same in both, and cancel.
    Naming the C++ frames takes several seconds, so it is optional.
    """
    try:
        import memray
    except ImportError:
        raise NativeTracingUnavailable("memray is not installed") from None
    with tempfile.TemporaryDirectory(prefix="memwatch-") as folder:
        short, long, unused = (Path(folder, name) for name in ("short", "long", "unused"))

        def capture(file: Path, iterations: int, seconds: float, fewest: int = 0) -> int:
            try:
                tracker = memray.Tracker(
                    file,
                    native_traces=with_frames,
                    file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS,
                ).__enter__()
            except (RuntimeError, OSError) as error:
                raise NativeTracingUnavailable(f"memray could not start: {error}") from None
            try:
                done = advance(iterations, seconds)
                done += advance(max(0, min(fewest, iterations) - done), 10 * seconds)
                settle()
            finally:
                tracker.__exit__(None, None, None)
            return done

        # Under a profile hook, Python builds a line table for each function that runs.
        capture(unused, 2, _ROUND_SECONDS)
        n = capture(short, most_iterations(3 * rate), _ROUND_SECONDS, _FEWEST_ITERATIONS)
        capture(long, 2 * n, float("inf"))

        def growth(named: bool) -> list[Allocation]:
            before, after = (_left_behind(memray, file, named) for file in (short, long))
            return _difference(before, after, n, rate)

        found = growth(False)
        if with_frames and sum(entry.bytes_per_iteration for entry in found) > rate / 10:
            return growth(True)
    return found


def _difference(short: _Totals, long: _Totals, n: int, rate: float) -> list[Allocation]:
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


def _left_behind(memray: Any, file: Path, with_frames: bool) -> _Totals:
    sizes: Counter[_Key] = Counter()
    blocks: Counter[_Key] = Counter()
    with memray.FileReader(file) as reader:
        for record in reader.get_leaked_allocation_records(merge_threads=True):
            # pymalloc's arenas would be blamed on whoever happened to open one.
            if record.allocator == memray.AllocatorType.MMAP or not record.n_allocations:
                continue
            frames = record.stack_trace()
            key = (
                tuple((path, line) for _, path, line in frames),
                tuple(function for function, _, _ in frames),
                _native_names(record.native_stack_trace()) if with_frames else (),
            )
            count = record.n_allocations
            sizes[key] += count * with_overhead(record.size / count)
            blocks[key] += count
    return sizes, blocks


def _native_names(frames: list[tuple[str, str, int]]) -> tuple[str, ...]:
    names = (_bare(function) for function, _, _ in frames)
    below_python = itertools.takewhile(lambda name: not _INTERPRETER.match(name), names)
    worth_naming = (name for name in below_python if not _NOT_WORTH_NAMING.match(name))
    return tuple(name for name, _ in itertools.groupby(worth_naming))


def _bare(signature: str) -> str:
    """A C++ function's name, without its return type, template arguments or parameters."""
    name = signature.replace("(anonymous namespace)::", "").replace("operator()", "call")
    name = re.split(r"[(<]", name, maxsplit=1)[0]
    return name if name.startswith("operator") else name.rpartition(" ")[2]
