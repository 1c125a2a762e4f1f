"""What a memray capture left behind, by call stack."""

import itertools
import os
import re
import sys
from collections import Counter
from pathlib import Path

from memwatch.channel import encode_line
from memwatch.explain.allocations import with_overhead
from memwatch.explain.rust_names import demangled
from memwatch.explain.user_code import Line

_EXPLAINER = os.path.dirname(__file__) + os.sep
_INTERPRETER = re.compile(r"_?Py[A-Z_]|(cfunction|method|slot|type)_\w*call")
_NOT_WORTH_NAMING = re.compile(
    r"std::|core::|alloc::|__rust|__rdl_|__gnu_cxx::|absl::|operator new|pybind11::|<|$"
    r"|TFE_|tsl::port::|tensorflow::(CustomDeviceOp|Eager\w*(::\w*)?Execute|DoEager|ExecuteNode)"
)

Key = tuple[tuple[Line, ...], tuple[str, ...], tuple[str, ...]]
Totals = tuple[Counter[Key], Counter[Key]]
"""The bytes and the blocks at each call stack."""
Rows = list[tuple[Key, int, int]]
"""The same, as it is sent from the process that names the C++ frames."""


def left_behind(file: Path, *, with_frames: bool) -> Totals:
    import memray

    sizes: Counter[Key] = Counter()
    blocks: Counter[Key] = Counter()
    with memray.FileReader(file) as reader:
        for record in reader.get_leaked_allocation_records(merge_threads=True):
            # pymalloc's arenas would be blamed on whoever happened to open one.
            if record.allocator == memray.AllocatorType.MMAP or not record.n_allocations:
                continue
            # Each round is started from another line of ours, and their stacks have to match.
            frames = list(itertools.takewhile(_is_below_us, record.stack_trace()))
            key = (
                tuple((path, line) for _, path, line in frames),
                tuple(function for function, _, _ in frames),
                _native_names(record.native_stack_trace()) if with_frames else (),
            )
            count = record.n_allocations
            sizes[key] += count * with_overhead(record.size / count)
            blocks[key] += count
    return sizes, blocks


def _is_below_us(frame: tuple[str, str, int]) -> bool:
    return not frame[1].startswith(_EXPLAINER)


def _native_names(frames: list[tuple[str, str, int]]) -> tuple[str, ...]:
    names = (_bare(demangled(function)) for function, _, _ in frames)
    below_python = itertools.takewhile(lambda name: not _INTERPRETER.match(name), names)
    worth_naming = (name for name in below_python if not _NOT_WORTH_NAMING.match(name))
    return tuple(name for name, _ in itertools.groupby(worth_naming))


def _bare(signature: str) -> str:
    """A C++ function's name, without its return type, template arguments or parameters."""
    name = signature.replace("(anonymous namespace)::", "").replace("operator()", "call")
    name = re.split(r"[(<]", name, maxsplit=1)[0]
    return name if name.startswith("operator") else name.rpartition(" ")[2]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        sizes, blocks = left_behind(Path(name), with_frames=True)
        sys.stdout.buffer.write(encode_line([(key, sizes[key], blocks[key]) for key in sizes]))
