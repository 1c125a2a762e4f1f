"""The job's end of the channel to `memwatch watch`."""

import contextlib
import fcntl
import os
from _thread import RLock
from socket import socket  # gevent replaces the name in its module
from typing import Any

from memwatch.channel import Channel
from memwatch.model.events import Event, ExplainRequest, ProcessStarted

_HIGH_DESCRIPTOR = 255
"""The job's own files then get the same numbers as they do when it is not watched."""
_FLUSH_SECONDS = 2.0


class ChannelLink:
    """It connects when it is first used, so a child that ends before that costs nothing."""

    def __init__(self, address: str, introduction: ProcessStarted | None = None) -> None:
        self._address, self._introduction = address, introduction
        self._channel: Channel | None = None
        self._lock = RLock()

    def send(self, event: Event) -> None:
        with self._lock:
            self._connected().send(event, timeout=0)

    def requests(self) -> list[ExplainRequest]:
        return self.received(ExplainRequest)

    def received(self, kind: Any) -> list[Any]:
        with self._lock:
            channel, messages = self._connected(), []
            channel.flush(timeout=0)
            while channel.has_message(timeout=0):
                messages.append(channel.receive(kind))
            return messages

    def flush(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._channel:
                self._connected().flush(_FLUSH_SECONDS)

    def leave_open(self) -> None:
        """The channel then closes with the process, which tells an exit from an `os.exec`."""
        if self._channel:
            self._channel.socket.detach()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._channel:
                self._connected().close()

    def _connected(self) -> Channel:
        if self._channel is None:
            channel = _on_a_high_descriptor(Channel.connect(self._address))
            self._inode, self._channel = os.fstat(channel.socket.fileno()).st_ino, channel
            if self._introduction:
                channel.send(self._introduction, timeout=0)
        # A daemon closes every descriptor, and the number may be one of its own files by now.
        with contextlib.suppress(OSError):
            if os.fstat(self._channel.socket.fileno()).st_ino == self._inode:
                return self._channel
        self._channel.socket.detach()
        raise ConnectionError("the job closed memwatch's descriptor")


def _on_a_high_descriptor(channel: Channel) -> Channel:
    try:
        high = fcntl.fcntl(channel.socket, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
    except OSError:  # the limit on descriptors is lower
        return channel
    channel.close()
    return Channel(socket(fileno=high))
