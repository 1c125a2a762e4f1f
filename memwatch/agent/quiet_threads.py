"""Threads that take none of the job's signals, and cause no warning when the job forks.

A new interpreter runs this file as it starts, so it imports only what Python has compiled in.
"""

import _signal  # type: ignore[import-not-found]
import _warnings
import os
import sys
from _thread import _count, get_native_id, start_new_thread  # gevent replaces some of these

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FORK_FUNCTIONS = ("fork", "forkpty") if sys.version_info >= (3, 12) and os.name == "posix" else ()
"""Those that warn if the process has several threads."""

_NEVER_BLOCKED = ("SIGKILL", "SIGSTOP", "SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")
"""A crash on our thread must still reach the job's faulthandler."""
_BLOCKED = _signal.valid_signals() - {getattr(_signal, name, 0) for name in _NEVER_BLOCKED}
_OUR_MASK = b"SigBlk:\t%016x" % sum(1 << (number - 1) for number in _BLOCKED)


def start_thread(function: "Callable[..., object]", *arguments: object) -> None:
    """A thread inherits the mask of the one that starts it, so no signal can come in between."""
    if sys.platform == "win32":
        start_new_thread(function, arguments)
        return
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, _BLOCKED)
        start_new_thread(function, arguments)
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def quiet_fork(fork: "Callable[[], Any]", count_ours: "Callable[[], int]") -> "Callable[[], Any]":
    """Python's warning is silenced, and issued again if the job has threads of its own."""

    def fork_as_unwatched() -> "Any":
        parent, is_threaded = os.getpid(), _job_has_threads(count_ours())
        # `catch_warnings` would reset the record of the warnings that were shown already.
        ignored = ("ignore", None, DeprecationWarning, __name__, 0)
        filters: Any = sys.modules.get("warnings", _warnings).filters
        filters.insert(0, ignored)
        try:
            result = fork()
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            if ignored in filters:
                filters.remove(ignored)
        if is_threaded and os.getpid() == parent:
            _warn(fork.__name__)
        return result

    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(fork_as_unwatched, name, getattr(fork, name))
    vars(fork_as_unwatched)["__wrapped__"] = fork
    return fork_as_unwatched


def _job_has_threads(ours: int) -> bool:
    """memray's threads are known by their mask. A thread that is just starting has none yet."""
    try:
        others = set(os.listdir("/proc/self/task")) - {str(get_native_id())}
    except OSError:
        return _count() > ours
    return len(others) > ours and any(map(_is_the_jobs, others))


def _is_the_jobs(thread: str) -> bool:
    try:
        with open(f"/proc/self/task/{thread}/status", "rb", buffering=0) as status:
            return _OUR_MASK not in status.read()
    except OSError:
        return False


def _warn(name: str) -> None:
    text = f"This process (pid={os.getpid()}) is multi-threaded, use of {name}() may lead to "
    try:
        _warnings.warn(f"{text}deadlocks in the child.", DeprecationWarning, stacklevel=3)
    except DeprecationWarning:
        return  # Python's own is never raised as an error, because the fork has happened by then
