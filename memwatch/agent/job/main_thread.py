"""Having the job's main thread call a function, when no loop of the job calls into memwatch."""

import ctypes
import time
from collections.abc import Callable

_WAIT_SECONDS = 2.0


class _PendingCall:
    """Python calls `PyObject_IsTrue` on this, on the main thread, between two bytecodes.

    A ctypes callback would swallow a KeyboardInterrupt that came meanwhile, and this does not.
    """

    wanted: Callable[[], object] | None = None

    def __bool__(self) -> bool:
        if action := self.wanted:
            action()
            self.wanted = None
        return False  # a pending call reports success with 0


_pending = _PendingCall()


def call(action: Callable[[], object], sleep: Callable[[], None]) -> bool:
    """Returns whether it ran. It does not while the main thread waits, as in `Thread.join`."""
    _pending.wanted, deadline = action, time.monotonic() + _WAIT_SECONDS
    try:
        api = ctypes.pythonapi
        api["Py_AddPendingCall"](api["PyObject_IsTrue"], ctypes.c_void_p(id(_pending)))
        while _pending.wanted is action and time.monotonic() < deadline:
            sleep()
        return _pending.wanted is None
    finally:
        _pending.wanted = None
