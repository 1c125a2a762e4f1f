"""Whether the job uses the profile hook, which memray would take and never give back."""

import ctypes
import sys

_SEARCHED_WORDS = 32
"""The hook is near the start of a thread's state, in every release of Python."""


def is_set_on_another_thread() -> bool:
    """Call it only in a copy of the process, where no thread can end while its state is read.

    Python has no function for this. So this thread gets a hook, which shows where to look.
    """
    api = ctypes.PyDLL(None)
    for name in ("PyThreadState_Get", "PyInterpreterState_Get"):
        getattr(api, name).restype = ctypes.c_void_p
    for function in (api.PyInterpreterState_ThreadHead, api.PyThreadState_Next):
        function.restype, function.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    words = (ctypes.c_size_t * _SEARCHED_WORDS).from_address
    sys.setprofile(_marker)
    position = list(words(api.PyThreadState_Get())).index(id(_marker))
    sys.setprofile(None)
    thread = api.PyInterpreterState_ThreadHead(api.PyInterpreterState_Get())
    while thread and not words(thread)[position]:
        thread = api.PyThreadState_Next(thread)
    return bool(thread)


def _marker(*event: object) -> None:
    """Only its address matters."""
