"""`--on-alert`: a command that is run for each alert, and that nothing waits for."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping

from memwatch.errors import MemwatchError
from memwatch.reports.text import one_line
from memwatch.session.alerts import say

_LONGEST_SECONDS = 60.0
_ORDER_SECONDS = 1.0
"""A command waits this long for the one before it, so that quick ones run in order."""
_CLOSING_SECONDS = 5.0
"""When the job has ended, a command has until this long after its alert."""
_POLL_SECONDS = 0.05
_MOST_AT_ONCE = 16
_LAST_BYTES = 300


class AlertCommand:
    """It keeps real time whatever `clock` says, because it waits for real processes."""

    def __init__(self, command: str) -> None:
        try:
            self._words = shlex.split(command, posix=sys.platform != "win32")
        except ValueError as error:
            raise MemwatchError(f"--on-alert: {error} in {command!r}; close the quote") from None
        if not self._words or not shutil.which(self._words[0]):
            raise MemwatchError(
                f"--on-alert: there is no program {' '.join(self._words[:1])!r} that can be run; "
                "give its path and make it executable, or write `sh -c '...'` for a shell"
            )
        self._threads: list[threading.Thread] = []
        self._seconds_allowed = _LONGEST_SECONDS

    def send(self, alert: Mapping[str, object]) -> None:
        """Returns at once."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= _MOST_AT_ONCE:
            say(
                f"--on-alert was left out for one alert: {_MOST_AT_ONCE} commands are still running"
            )
            return
        arguments = json.dumps(alert), time.monotonic(), self._threads[-1:]
        thread = threading.Thread(target=self._run, args=arguments, name="alert", daemon=True)
        with contextlib.suppress(RuntimeError):  # near the memory limit, there may be no thread
            thread.start()
            self._threads.append(thread)

    def close(self) -> None:
        self._seconds_allowed = _CLOSING_SECONDS
        for thread in self._threads:
            thread.join()

    def _run(self, alert: str, sent_at: float, earlier: list[threading.Thread]) -> None:
        while earlier:
            earlier.pop().join(_ORDER_SECONDS)
        try:
            problem = self._problem_with(alert, sent_at)
        except OSError as error:
            problem = f"could not start: {error.strerror}"
        if problem:
            say(one_line(f"the command of --on-alert {problem}"))

    def _problem_with(self, alert: str, sent_at: float) -> str | None:
        # These are files, because a pipe blocks when it is full, or while a grandchild has it open.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said:
            given.write(f"{alert}\n".encode())
            given.seek(0)
            process = subprocess.Popen(
                self._words, stdin=given, stdout=said, stderr=said, start_new_session=True
            )
            while process.poll() is None:
                if (seconds := time.monotonic() - sent_at) > self._seconds_allowed:
                    _kill(process)
                    return f"was ended after {seconds:.0f} s"
                time.sleep(_POLL_SECONDS)
            said.seek(max(0, said.seek(0, os.SEEK_END) - _LAST_BYTES))
            last_line = said.read().decode(errors="replace").strip().rpartition("\n")[2]
        return (
            f"exited with {process.returncode}: {last_line}".rstrip(": ")
            if process.returncode
            else None
        )


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """With all that it has started."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(_ORDER_SECONDS)
