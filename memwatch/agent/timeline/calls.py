"""A span for each call of the user's own functions, with no edit to them."""

import inspect
import os
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType

from memwatch.agent.timeline import spans
from memwatch.hook_registry import Hooks

# These return and resume many times in one call, so they would not nest.
_RESUMED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def trace_calls(owns: Callable[[str], bool], hooks: Hooks) -> None:
    """Traces this thread, and every thread that starts later."""

    def on_event(frame: FrameType, event: str, argument: object) -> None:
        if (event != "call" and event != "return") or not owns(frame.f_code.co_filename):
            return
        if spans.recorder is None:  # a forked child, or a full disk
            sys.setprofile(None)
        elif name := _name(frame.f_code):
            if event == "call":
                spans.recorder.begin(name, "call")
            else:
                spans.recorder.end(name)

    threading.setprofile(on_event)
    hooks.add("threading._profile_hook", lambda: threading.setprofile(None))
    sys.setprofile(on_event)
    hooks.add("sys.setprofile", lambda: sys.setprofile(None))


def _name(code: CodeType) -> str | None:
    is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_name.startswith("<")
    if not is_function or code.co_flags & _RESUMED:
        return None
    name = code.co_qualname.replace("<locals>.", "")
    return f"{name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"
