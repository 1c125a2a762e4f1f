"""How a job's children ended. Only their parent is told, when it waits for them."""

import functools
import os
from collections.abc import Callable
from typing import Any

from memwatch.frameworks.hooks import hide_our_frame


def report_failed_children(report: Callable[[int, int], None]) -> None:
    """`report` takes a pid and its exit code, which is negative for a signal."""
    original = os.waitpid

    @functools.wraps(original)
    def waitpid(*args: Any) -> tuple[int, int]:
        try:
            pid, status = original(*args)
        except BaseException as error:
            hide_our_frame(error)
            raise
        if pid and status and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            report(pid, os.waitstatus_to_exitcode(status))
        return pid, status

    vars(os).update(waitpid=waitpid)
