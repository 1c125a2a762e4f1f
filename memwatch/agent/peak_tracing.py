"""The measured process's side of `--peak`: memray streams its allocations to memwatch.

Nothing is kept in this process or on disk, so the capture survives a kill and never grows.
"""

import _thread
import contextlib
import os
import socket
import sysconfig
import threading
from collections.abc import Callable, Iterator
from typing import Any

from memwatch.agent.quiet_threads import start_thread
from memwatch.model.events import Event, Noted, PeakOffered

_ADDRESS = "127.0.0.1"


class _PeakTracer:
    """memray allows one tracker in a process, so there is one of these."""

    def __init__(self) -> None:
        self._send: Callable[[Event], None] | None = None
        self._tracker: Any = None
        self._home = ""
        self._lock = threading.RLock()

    @property
    def is_on(self) -> bool:
        return self._tracker is not None

    def start(self, send: Callable[[Event], None], home: str = "") -> None:
        """`send` must raise if memwatch is gone, because memray waits until it has connected.

        `home` is a module that is the user's code even if it is installed.
        """
        self._send, self._home = send, home
        # On the thread that starts it, memray leaves out as many outer frames as there are now.
        started = _thread.allocate_lock()
        started.acquire()
        start_thread(self._start_tracker, send, started)
        started.acquire()

    def _start_tracker(self, send: Callable[[Event], None], started: _thread.LockType) -> None:
        try:
            import memray

            with socket.create_server((_ADDRESS, 0)) as spare:
                port = spare.getsockname()[1]
            send(PeakOffered(port, os.getpid(), sysconfig.get_path("stdlib"), self._home))
            destination = memray.SocketDestination(server_port=port, address=_ADDRESS)
            self._tracker = memray.Tracker(destination=destination).__enter__()
        except (ImportError, OSError, RuntimeError) as error:
            with contextlib.suppress(OSError):
                send(Noted(f"--peak could not trace allocations: {error}", urgent=True))
        finally:
            started.release()

    def stop(self) -> None:
        with self._lock:
            self._send = None
            self._end_tracker()

    def forget(self) -> None:
        """For a forked child, in which memray has already switched itself off."""
        self._send = None
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """An explanation needs this, because it uses memray itself and copies the process."""
        with self._lock:
            was_on = self.is_on and self._send is not None
            if was_on:
                self._end_tracker()
        try:
            yield
        finally:
            with self._lock:
                if was_on and self._send:
                    self.start(self._send, self._home)

    def _end_tracker(self) -> None:
        tracker, self._tracker = self._tracker, None
        if tracker:
            with contextlib.suppress(OSError, RuntimeError):
                tracker.__exit__(None, None, None)


peak_tracer = _PeakTracer()
