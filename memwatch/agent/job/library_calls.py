"""Noticing that a loop runs within one call of a library, and when that call has returned."""

import dis
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

from memwatch.agent.job.loop import JobLoop
from memwatch.explain.user_code import UserCode, is_ours

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
"""The user's own loop runs while such a frame lasts."""
_MOST_PLACES = 1024

_in_a_loop: dict[tuple[str, int, int], bool] = {}


class LibraryCall:
    """It is stored as its frame's trace function, and so lives exactly as long as that frame.

    A reference to the frame would keep its locals alive. Python calls this only while a tracer
    runs, and it does nothing then.
    """

    def __init__(self) -> None:
        self.counter: JobLoop | None = None
        """The loop that has counted this call."""

    def __call__(self, *event: object) -> None:
        return None


def running_call(caller: FrameType, code: UserCode) -> tuple[LibraryCall, FrameType] | None:
    """The innermost library call that has been seen before, and the user's frame that made it."""
    for library, user in _calls_of_libraries(caller, code):
        if isinstance(library.f_trace, LibraryCall):
            return library.f_trace, user
        if library.f_trace is None:  # or a debugger has it
            library.f_trace = LibraryCall()
    return None


def _calls_of_libraries(caller: FrameType, code: UserCode) -> Iterator[tuple[FrameType, FrameType]]:
    """Outwards, up to a loop of the user's own, or the start of a thread or a forked worker."""
    frame: FrameType | None = caller
    called = None
    while frame and frame.f_code.co_name != "_bootstrap":
        if code.owns(frame.f_code.co_filename):
            if called and _is_a_library_function(called):
                yield called, frame
            if _is_in_a_loop(frame.f_code, frame.f_lasti):
                return
            called = None
        elif not is_ours(frame.f_code.co_filename):
            called = frame
        frame = frame.f_back


def _is_a_library_function(frame: FrameType) -> bool:
    """The standard library only runs the user's own work, as `asyncio.run` does."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return not (frame.f_code.co_flags & _RESUMABLE or package in sys.stdlib_module_names)


def _is_in_a_loop(code: CodeType, offset: int) -> bool:
    place = code.co_filename, code.co_firstlineno, offset  # a code object is slow to hash
    if (found := _in_a_loop.get(place)) is None:
        if len(_in_a_loop) >= _MOST_PLACES:
            _in_a_loop.clear()
        found = _in_a_loop[place] = any(
            "JUMP_BACKWARD" in each.opname and each.argval <= offset <= each.offset
            for each in dis.get_instructions(code)
            if "NO_INTERRUPT" not in each.opname  # that one waits, or returns from a handler
        )
    return found
