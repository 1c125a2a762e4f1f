"""The job's end of the channel to `memwatch watch`."""

import contextlib
import fcntl
import os
import socket
import threading

from msgspec.structs import replace

from memwatch.channel import Channel
from memwatch.model.events import Event, ExplainRequest

_HIGH_DESCRIPTOR = 255
"""The job's own files then get the same numbers as they do when it is not watched."""
_FLUSH_SECONDS = 2.0


class ChannelLink:
    def __init__(self, address: str, process: int = 0) -> None:
        self._channel, self._process = Channel.connect(address), process
        with contextlib.suppress(OSError), self._channel.socket.dup() as spare:
            high = fcntl.fcntl(spare, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
            self._channel.close()
            self._channel = Channel(socket.socket(fileno=high))
        self._inode = os.fstat(self._channel.socket.fileno()).st_ino
        self._lock = threading.RLock()

    def send(self, event: Event) -> None:
        with self._lock:
            self._check()
            self._channel.send(replace(event, process=self._process), timeout=0)

    def requests(self) -> list[ExplainRequest]:
        with self._lock:
            self._check()
            self._channel.flush(timeout=0)
            requests = []
            while self._channel.has_message(timeout=0):
                requests.append(self._channel.receive(ExplainRequest))
            return requests

    def flush(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._check()
            self._channel.flush(_FLUSH_SECONDS)

    def leave_open(self) -> None:
        """The channel then closes with the process, which tells an exit from an `os.exec`."""
        self._channel.socket.detach()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._check()
            self._channel.close()

    def _check(self) -> None:
        """A daemon closes every descriptor, and the number may be one of its own files by now."""
        try:
            is_ours = os.fstat(self._channel.socket.fileno()).st_ino == self._inode
        except OSError:
            is_ours = False
        if not is_ours:
            self._channel.socket.detach()
            raise ConnectionError("the job closed memwatch's descriptor")
