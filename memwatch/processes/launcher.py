"""The parent's handle on the launcher process."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from memwatch.adapter.runtime import WORKER_ENVIRONMENT
from memwatch.errors import MemwatchError

_LONGEST_SCRATCH_PARENT = 60  # a Unix socket's whole path must fit in about 100 bytes


class Launcher:
    """Starts importing at once, in the background. Safe to use from several threads."""

    def __init__(self, preload: Sequence[str], *, fork: bool) -> None:
        too_long = len(tempfile.gettempdir()) > _LONGEST_SCRATCH_PARENT and os.name == "posix"
        self.scratch = Path(tempfile.mkdtemp(prefix="memwatch-", dir="/tmp" if too_long else None))
        self.log = self.scratch / "launcher.log"
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._ready = False
        # Elsewhere, system libraries that TensorFlow loads do not survive a fork.
        modules = preload if fork and sys.platform == "linux" else ()
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                # -P: a keras.py in the current folder must not be what gets imported.
                [sys.executable, "-P", "-m", f"{__name__}_main", str(self.scratch), *modules],
                bufsize=0,  # a signal handler closes its input, and a buffer would not allow that
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=WORKER_ENVIRONMENT | os.environ,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._process.wait()
        assert self._process.stdout
        self._process.stdout.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def stop(self) -> None:
        """End every worker. Calls into them raise `Stopped`."""
        self.stopping.set()
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def wait_until_ready(self) -> None:
        with self._lock:
            if not self._ready:
                self._receive()
                self._send("ready")
                self._ready = True

    def request(self, action: str, *arguments: object) -> Any:
        self.wait_until_ready()
        with self._lock:
            self._send([action, arguments])
            return self._receive()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
        except (OSError, ValueError):
            raise self._gone() from None

    def _receive(self) -> Any:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return json.loads(line)
        raise self._gone()

    def _gone(self) -> Exception:
        if self.stopping.is_set():
            return Stopped()
        code = self._process.wait()
        if self._ready:
            return MemwatchError(f"the process that starts workers ended with {code}; run again")
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        return MemwatchError(
            f"TensorFlow could not be imported ({lines[-1] if lines else f'exit {code}'}); "
            "check `python -c 'import tensorflow, keras'`"
        )


class Stopped(Exception):
    """The run is being ended, so the worker is gone."""
