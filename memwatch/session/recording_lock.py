"""The lock on a recording. It keeps a second watcher out, and shows that the first is alive."""

import contextlib
import os
import sys
import time
from pathlib import Path

from memwatch.errors import MemwatchError
from memwatch.files import is_stream

if sys.platform != "win32":
    import fcntl

_SECONDS_FOR_A_LOOK = 0.1
"""`is_locked` holds the lock for a moment, which must not keep a job from starting."""


def is_locked(path: Path) -> bool | None:
    """Whether a watcher has the file. None where the system or the file system has no locks."""
    if sys.platform == "win32" or is_stream(path):
        return None
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError) or None
        # A watcher lets go of the file that it has just replaced with a shorter one.
        return not os.path.samestat(os.fstat(file.fileno()), path.stat())


class RecordingLock:
    """A lock on the file itself, which the system releases if the watcher is killed.

    Where the system or the file system has no such locks, it does nothing.
    """

    def __init__(self, path: Path | None) -> None:
        self._held: list[tuple[int, os.stat_result]] = []
        if path is None or is_stream(path):
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._lock(path)
            except BlockingIOError:
                time.sleep(_SECONDS_FOR_A_LOOK)
                self._lock(path)
            # The other watcher may have replaced the file between our opening and locking it.
            is_taken = any(not os.path.samestat(file, path.stat()) for _, file in self._held)
        except OSError as error:
            is_taken = isinstance(error, BlockingIOError)
        if is_taken:
            self.release()
            raise MemwatchError(
                f"another watcher is recording to {path}; give this one its own file"
            )

    def extend_to(self, draft: Path) -> None:
        """Also locks the file that is about to replace the recording."""
        with contextlib.suppress(OSError):
            self._lock(draft)

    def release(self, *, keeps_newest: bool = False) -> None:
        while len(self._held) > keeps_newest:
            descriptor, file = self._held.pop(0)
            with contextlib.suppress(OSError):
                # A job may have closed the descriptor, and its number may be another file's now.
                if os.path.samestat(file, os.fstat(descriptor)):
                    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may still have it open
                    os.close(descriptor)

    def _lock(self, path: Path) -> None:
        if sys.platform == "win32":
            return
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        self._held.append((descriptor, os.fstat(descriptor)))
