"""Using tracemalloc without disturbing a program that uses it too.

There is only one tracer per process. While memwatch has it, a job must see it as stopped. When
the job starts it, memwatch hands it over and never stops it.
"""

import _tracemalloc
import contextlib
import ctypes
import functools
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

from memwatch.explain.allocations import RoundsEnded
from memwatch.explain.user_code import Line, is_ours
from memwatch.hook_registry import Hooks, lasting

# The user's line is often 50 frames above the allocation. Unused depth costs nothing.
_DEPTH = 256
_RAW_DOMAIN = 0
_ANSWERS_WHILE_STOPPED = {
    "is_tracing": False,
    "get_traced_memory": (0, 0),
    "get_object_traceback": None,
    "stop": None,
    "clear_traces": None,
    "reset_peak": None,
}
_native: Any = _tracemalloc

_is_ours = False


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    global _is_ours
    if _native.is_tracing():
        yield  # the user's own tracing, at the depth that they chose
        return
    raw_allocator = (ctypes.c_void_p * 5)()  # PyMemAllocatorEx
    ctypes.pythonapi.PyMem_GetAllocator(_RAW_DOMAIN, raw_allocator)
    _is_ours = True
    _native.start(_DEPTH)
    # Threads enter that hook without the GIL, and crash if tracing stops while they wait for it.
    ctypes.pythonapi.PyMem_SetAllocator(_RAW_DOMAIN, raw_allocator)
    try:
        yield
    finally:
        _stop_ours()


def raw_traces() -> list[Any]:
    """The raw tuples. Wrapping each in a Trace object, while tracing, takes ten times as long."""
    if not _native.is_tracing():
        raise RoundsEnded("the program stopped tracemalloc")
    return list(_native._get_traces())


def raw_traceback(value: object) -> tuple[Line, ...] | None:
    """The stack that allocated an object, innermost frame first."""
    stack: tuple[Line, ...] | None = _native._get_object_traceback(value)
    return stack


def hide_from_job(hooks: Hooks) -> None:
    for name in (*_ANSWERS_WHILE_STOPPED, "start"):
        hooks.wrap(tracemalloc, name, functools.partial(_as_if_unwatched, name))
    hooks.wrap(tracemalloc, "_get_traces", _traces_of_the_job)  # `take_snapshot` calls it


def _as_if_unwatched(name: str, original: Callable[..., object], *args: object) -> object:
    if name == "start":
        _stop_ours()
    return _ANSWERS_WHILE_STOPPED[name] if _is_ours else original(*args)


def _traces_of_the_job(original: Callable[[], list[Any]]) -> list[Any]:
    """Each trace has a domain, a size and a stack, whose innermost frame is first."""
    traces = original()
    ours = {file for file in {trace[2][0][0] for trace in traces} if is_ours(file)}
    return [trace for trace in traces if trace[2][0][0] not in ours]


def _stop_ours() -> None:
    global _is_ours
    if _is_ours:
        _is_ours = False
        _native.stop()


lasting.in_forked_child(_stop_ours)  # or a job's new workers would be traced for ever
