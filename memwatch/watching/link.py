"""The job's end of the socket to `memwatch watch`: one line out, one line back."""

import json
import os
import socket
import threading

import msgspec

from memwatch.model.events import Event, encode_line
from memwatch.watching.request import Order

_LONGEST_WAIT = 30.0
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # a job may have put SIGPIPE back to fatal


class Link:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.settimeout(_LONGEST_WAIT)
        self._inode = os.fstat(descriptor).st_ino
        self._lock = threading.RLock()
        self._received = b""
        self._unanswered = 0

    def send(self, event: Event) -> Order | None:
        with self._lock:
            self._check()
            self._socket.sendall(encode_line(event), _NO_SIGPIPE)
            self._unanswered += 1  # more than one after a KeyboardInterrupt
            while self._received.count(b"\n") < self._unanswered:
                if not (more := self._socket.recv(1 << 20)):
                    raise ConnectionError("memwatch has gone")
                self._received += more
            answer = self._received.splitlines()[-1]
            self._received, self._unanswered = b"", 0
        order: Order | None = msgspec.convert(json.loads(answer), Order | None)
        return order

    def close(self) -> None:
        try:
            self._check()
        except OSError:
            return
        self._socket.close()

    def _check(self) -> None:
        """A daemon closes every descriptor, and the number may be one of its own files by now."""
        try:
            is_ours = os.fstat(self._socket.fileno()).st_ino == self._inode
        except OSError:
            is_ours = False
        if not is_ours:
            self._socket.detach()
            raise ConnectionError("the job closed memwatch's descriptor")
