"""The one way in which memwatch's processes talk to each other: lines of JSON on a socket."""

import contextlib
import json
import os
import socket
import time
from socket import socket as _Socket  # gevent replaces the name in its module
from typing import Any

import msgspec

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # a job may have made SIGPIPE fatal again
_CONNECT_SECONDS = 1.0
_READ_BYTES = 1 << 16
_MOST_UNSENT_BYTES = 8 << 20


def encode_line(value: object) -> bytes:
    # This is the standard library's encoder, because file names can hold lone surrogates.
    return f"{json.dumps(msgspec.to_builtins(value), separators=(',', ':'))}\n".encode()


def decode_line(line: bytes | str, kind: Any) -> Any:
    return msgspec.convert(json.loads(line), kind)


class Channel:
    """Raises ConnectionError once the other side has gone. Use it from one thread at a time."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._received = bytearray()
        self._unsent = bytearray()

    @classmethod
    def connect(cls, address: str) -> "Channel":
        """`address` is the path of a Unix socket, or "PORT:SECRET" on a system without them."""
        if os.path.isabs(address):
            with contextlib.ExitStack() as on_failure:
                connection = on_failure.enter_context(_Socket(socket.AF_UNIX))
                connection.settimeout(_CONNECT_SECONDS)
                connection.connect(address)
                on_failure.pop_all()
            return cls(connection)
        port, _, secret = address.partition(":")
        channel = cls(socket.create_connection(("127.0.0.1", int(port))))
        channel.send(secret)
        return channel

    def send(self, message: object, timeout: float | None = None) -> None:
        """What the other side has not taken by the timeout goes out with the next message."""
        self._unsent += encode_line(message)
        self.flush(timeout)

    def flush(self, timeout: float | None = None) -> None:
        self.socket.settimeout(timeout)
        with contextlib.suppress(TimeoutError, BlockingIOError):
            while self._unsent:
                del self._unsent[: self.socket.send(self._unsent, _NO_SIGPIPE)]
        if len(self._unsent) > _MOST_UNSENT_BYTES:
            raise ConnectionError("the other side has stopped reading")

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def has_message(self, timeout: float | None) -> bool:
        """Waits for a whole message, but for no longer than the timeout."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while b"\n" not in self._received:
            self.socket.settimeout(deadline and max(0.0, deadline - time.monotonic()))
            try:
                more = self.socket.recv(_READ_BYTES)
            except (TimeoutError, BlockingIOError):
                return False
            if not more:
                raise ConnectionError("the other side has gone")
            self._received += more
        return True

    def receive(self, kind: Any = Any) -> Any:
        """Waits for the next message, and converts it to that type."""
        self.has_message(None)
        line, _, self._received = self._received.partition(b"\n")
        return decode_line(bytes(line), kind)

    def close(self) -> None:
        self.socket.close()
