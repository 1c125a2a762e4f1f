"""The address at which memwatch waits for a process that it has started."""

import contextlib
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from memwatch.channel import Channel

_LONGEST_FOLDER = 60  # the whole path of a Unix socket must fit in about 100 bytes
_SECRET_SECONDS = 2.0


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """A temporary folder that only this user can enter, with a path short enough for sockets."""
    too_long = len(tempfile.gettempdir()) > _LONGEST_FOLDER and os.name == "posix"
    folder = tempfile.mkdtemp(prefix="memwatch-", dir="/tmp" if too_long else None)
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Listener:
    def __init__(self, folder: Path) -> None:
        self._secret: str | None = None
        if hasattr(socket, "AF_UNIX"):
            self.address = str(folder / "channel")
            self._socket = socket.create_server(
                self.address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN
            )
        else:  # any local user can reach a port, so a caller has to know the secret
            self._socket = socket.create_server(("127.0.0.1", 0))
            self._secret = os.urandom(32).hex()
            self.address = f"{self._socket.getsockname()[1]}:{self._secret}"

    def accept(self, timeout: float) -> Channel | None:
        self._socket.settimeout(timeout)
        try:
            channel = Channel(self._socket.accept()[0])
        except (TimeoutError, BlockingIOError):
            return None
        if self._secret is None:
            return channel
        with contextlib.suppress(OSError, ValueError):
            if channel.has_message(_SECRET_SECONDS) and channel.receive() == self._secret:
                return channel
        channel.close()
        return None

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()
