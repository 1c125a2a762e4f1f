"""Ending a job so that its `finally` blocks and exit handlers run."""

import os
import signal
import threading

from memwatch.hook_registry import Hooks

_EXIT_CODE = 1


def allow_exit_from_any_thread(hooks: Hooks) -> None:
    """Uses a signal that is otherwise ignored, because only that wakes a sleeping main thread."""
    hooks.on_signal(signal.SIGURG, exit_job)


def exit_job(*_: object) -> None:
    main = threading.main_thread().ident or 0
    if threading.get_ident() == main:
        raise SystemExit(_EXIT_CODE)
    has_own_way = callable(signal.getsignal(signal.SIGTERM))
    if not has_own_way and signal.getsignal(signal.SIGURG) is exit_job:
        signal.pthread_kill(main, signal.SIGURG)
    else:
        os.kill(os.getpid(), signal.SIGTERM)
