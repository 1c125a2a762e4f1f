"""Python 3.12 warns of a fork in a process with several threads. Ours must not cause that."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import psutil

from memwatch.agent.job.threads import running_threads
from memwatch.frameworks.hooks import hide_our_frame


def keep_fork_warning_as_unwatched() -> None:
    if sys.version_info >= (3, 12):
        vars(os).update(fork=_wrapped(os.fork), forkpty=_wrapped(os.forkpty))


def _wrapped(fork: Callable[[], Any]) -> Callable[[], Any]:
    """Python's warning is silenced, and issued again if the job has threads of its own."""

    @functools.wraps(fork)
    def fork_as_unwatched() -> Any:
        parent, threads = os.getpid(), psutil.Process().num_threads() - running_threads()
        # `catch_warnings` would reset the record of the warnings that were shown already.
        ignored: Any = ("ignore", None, DeprecationWarning, __name__, 0)
        filters: Any = warnings.filters
        filters.insert(0, ignored)
        try:
            result = fork()
        except BaseException as error:
            hide_our_frame(error)
            raise
        finally:
            if ignored in filters:
                filters.remove(ignored)
        if threads > 1 and os.getpid() == parent:
            _warn(fork.__name__)
        return result

    return fork_as_unwatched


def _warn(name: str) -> None:
    text = f"This process (pid={os.getpid()}) is multi-threaded, use of {name}() may lead to "
    # Python's own warning is never raised as an error, because the fork has happened by then.
    with contextlib.suppress(DeprecationWarning):
        warnings.warn(f"{text}deadlocks in the child.", DeprecationWarning, stacklevel=3)
