"""Lending the explainer's line tracer to a thread of the job, for one round."""

import sys
from types import FrameType
from typing import Any

tracer: Any = None
"""The explainer's trace function. Clearing it ends the round's tracing, from any thread."""


def lend() -> None:
    """It never replaces a debugger's trace function."""
    if (lent := tracer) and sys.gettrace() in (None, _trace):
        frame: FrameType | None = sys._getframe()
        while frame:
            if lent(frame, "call", None):  # a library's frame may carry a `LibraryCall`
                frame.f_trace = _trace
            frame = frame.f_back
        sys.settrace(_trace)


# This function must never be freed, as a bound method would be when it is taken off the thread.
# Python 3.11 can run a finalizer just before it calls the trace function, and still calls that
# function if the finalizer's own events have taken it off.
def _trace(frame: FrameType, event: str, argument: object) -> Any:
    if (lent := tracer) is None:
        if sys.gettrace() is _trace:
            sys.settrace(None)
        return None
    for_lines = lent(frame, "call", None)
    if for_lines and event != "call":
        for_lines(frame, event, argument)
    return _trace if for_lines else None
