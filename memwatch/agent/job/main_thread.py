"""Having the job's main thread run a collection, when no loop of the job calls into memwatch."""

import ctypes
import gc
import time
from collections.abc import Callable

_WAIT_SECONDS = 2.0


class _PendingCollection:
    """Python calls `PyObject_IsTrue` on this, on the main thread, between two bytecodes.

    A ctypes callback would swallow a KeyboardInterrupt that came meanwhile, and this does not.
    """

    is_wanted = False

    def __bool__(self) -> bool:
        if self.is_wanted:
            gc.collect()
            self.is_wanted = False
        return False  # a pending call reports success with 0


_pending = _PendingCollection()


def collect(sleep: Callable[[], None]) -> bool:
    """Returns whether it ran. It does not while the main thread waits, as in `Thread.join`."""
    _pending.is_wanted, deadline = True, time.monotonic() + _WAIT_SECONDS
    try:
        api = ctypes.pythonapi
        api["Py_AddPendingCall"](api["PyObject_IsTrue"], ctypes.c_void_p(id(_pending)))
        while _pending.is_wanted and time.monotonic() < deadline:
            sleep()
        return not _pending.is_wanted
    finally:
        _pending.is_wanted = False
