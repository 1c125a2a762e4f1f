"""Python's allocations, NumPy's included, from tracemalloc."""

import contextlib
import ctypes
import gc
import itertools
import sys
import types
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from memwatch.explain import tracemalloc_sharing
from memwatch.explain.allocations import Allocation, with_overhead
from memwatch.explain.containers import is_a
from memwatch.explain.user_code import Line, is_ours

_LARGEST_SMALL_OBJECT = 512
_SAMPLED_OBJECTS, _SAMPLED_ENDS = 600, 20
_OLD_LEVELS = 3  # a queue, its attributes, its deque
_MANAGED_DICT = 1 << 4  # Py_TPFLAGS_MANAGED_DICT
_INSTANCE_HEADER = 4 * ctypes.sizeof(ctypes.c_void_p)  # two for the collector, two for its dict

_Key = tuple[tuple[Line, ...], bool]


class Snapshot(NamedTuple):
    iteration: int
    sizes: Counter[_Key]
    blocks: Counter[_Key]


@contextlib.contextmanager
def building_line_tables() -> Iterator[None]:
    """Makes tracing the code that runs within this several times cheaper.

    For each frame of each allocation, Python 3.11 searches the function for its line number,
    unless that function has run under a trace hook and so has a table of them.
    """
    if sys.version_info[:2] != (3, 11) or sys.gettrace():
        yield
        return
    sys.settrace(lambda *event: None)
    try:
        yield
    finally:
        sys.settrace(None)


def snapshot(iteration: int) -> Snapshot:
    traces = tracemalloc_sharing.raw_traces()
    stacks = {id(trace[2]): trace[2] for trace in traces}
    taken = Snapshot(iteration, Counter(), Counter())
    for (domain, size, stack_id), count in Counter((t[0], t[1], id(t[2])) for t in traces).items():
        stack = stacks[stack_id]
        if stack and not is_ours(stack[0][0]):
            small = domain == 0 and size <= _LARGEST_SMALL_OBJECT
            taken.sizes[stack, small] += count * (
                -(-size // 16) * 16 if small else with_overhead(size)
            )
            taken.blocks[stack, small] += count
    return taken


def everything_left() -> list[Allocation]:
    """What was made since tracing began and is still there, as if one iteration had made it."""
    return [Allocation(size, 0, stack) for (stack, _), size in snapshot(1).sizes.items()]


def steady_growth(snapshots: list[Snapshot]) -> list[Allocation]:
    """The stacks that grew over the snapshots and never shrank, so that buffers drop out."""
    first, last = snapshots[0], snapshots[-1]
    iterations = last.iteration - first.iteration
    found = []
    for key, size in last.sizes.items():
        gain = size - first.sizes[key]
        if gain <= 0:
            continue
        steps = [b.sizes[key] - a.sizes[key] for a, b in itertools.pairwise(snapshots)]
        stack, small = key
        blocks = last.blocks[key] - first.blocks[key]
        # A large block grows by being resized now and then; small objects have to keep coming.
        if min(steps) >= 0 and sum(step > 0 for step in steps) >= (
            len(steps) if small else min(2, len(steps))
        ):
            found.append(
                Allocation(gain / iterations, blocks / iterations, stack, small_object=small)
            )
    return found


def origins_below(holder: object) -> Iterator[tuple[object, tuple[Line, ...]]]:
    """Some of the objects in or under a holder that were made while tracing, with their stacks."""
    pending = deque([(holder, 0)])
    seen = {id(holder)}
    for _ in range(_SAMPLED_OBJECTS):
        if not pending:
            return
        value, old_levels = pending.popleft()
        if stack := _origin(value):
            yield value, stack
        elif (old_levels := old_levels + 1) > _OLD_LEVELS:
            continue
        # The newest items of a container are at one end or the other.
        children = gc.get_referents(value)
        for child in (*children[:_SAMPLED_ENDS], *children[-_SAMPLED_ENDS:]):
            is_new_function = type(child) is types.FunctionType and _origin(child)  # as a hook is
            if id(child) not in seen and (is_new_function or not _is_shared(child)):
                seen.add(id(child))
                pending.append((child, _OLD_LEVELS if stack else old_levels))


def _is_shared(value: object) -> bool:
    """Classes, modules and their names lead to everything else."""
    if type(value) is dict:
        return "__builtins__" in value
    return any(is_a(value, kind) for kind in (type, types.ModuleType, types.FunctionType))


def _origin(value: object) -> tuple[Line, ...]:
    """The stack that allocated an object, innermost first; empty if it predates tracing."""
    if stack := tracemalloc_sharing.raw_traceback(value):
        return stack
    # Python 3.11 looks at the wrong address for instances of classes, tensors among them.
    look_up = getattr(ctypes.pythonapi, "_PyTraceMalloc_GetTraceback", None)
    if sys.version_info[:2] != (3, 11) or look_up is None or not _has_managed_dict(value):
        return ()
    look_up.restype, look_up.argtypes = ctypes.py_object, [ctypes.c_uint, ctypes.c_size_t]
    return look_up(0, id(value) - _INSTANCE_HEADER) or ()


def _has_managed_dict(value: object) -> bool:
    return bool(vars(type)["__flags__"].__get__(type(value)) & _MANAGED_DICT)
