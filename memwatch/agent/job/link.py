"""The job's end of the channel to `memwatch watch`."""

import contextlib
import fcntl
import os
from _thread import RLock
from socket import socket  # gevent replaces the name in its module

from memwatch.channel import Channel
from memwatch.model.events import Event, ExplainRequest, ProcessStarted

_HIGH_DESCRIPTOR = 255
"""The job's own files then get the same numbers as they do when it is not watched."""
_FLUSH_SECONDS = 2.0


class ChannelLink:
    def __init__(self, address: str) -> None:
        self._channel = Channel.connect(address)
        with contextlib.suppress(OSError), self._channel.socket.dup() as spare:
            high = fcntl.fcntl(spare, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
            self._channel.close()
            self._channel = Channel(socket(fileno=high))
        self._inode = os.fstat(self._channel.socket.fileno()).st_ino
        self._lock = RLock()

    def send(self, event: Event) -> None:
        with self._lock:
            self._check()
            self._channel.send(event, timeout=0)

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


class ChildLink:
    """It connects when it is first used, so a child that ends before that costs nothing."""

    def __init__(self, address: str, started: ProcessStarted) -> None:
        self._address, self._started = address, started
        self._link: ChannelLink | None = None
        self._lock = RLock()

    def send(self, event: Event) -> None:
        self._connected().send(event)

    def requests(self) -> list[ExplainRequest]:
        return self._connected().requests()

    def flush(self) -> None:
        if self._link:
            self._link.flush()

    def leave_open(self) -> None:
        if self._link:
            self._link.leave_open()

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _connected(self) -> ChannelLink:
        with self._lock:
            if self._link is None:
                self._link = ChannelLink(self._address)
                self._link.send(self._started)
            return self._link
