"""memwatch's handle on its launcher processes."""

import contextlib
import os
import socket
import subprocess
import threading
from typing import Any, Self

from memwatch.agent.steps import launcher_main
from memwatch.channel import Channel
from memwatch.errors import MemwatchError
from memwatch.frameworks import registry
from memwatch.processes.interpreter import Interpreter
from memwatch.processes.listener import Listener, private_folder

_POLL_SECONDS = 0.05


class Stopped(Exception):
    """The run is being ended, so the worker is gone."""


class Launcher:
    """It starts to import at once, in the background. Several threads may use it."""

    def __init__(
        self, interpreter: Interpreter, preload: tuple[str, ...], stopping: threading.Event
    ) -> None:
        self.preload, self.stopping = preload, stopping
        self._python = interpreter.executable
        self.is_ready = False
        self._lock, self._cleanup = threading.Lock(), contextlib.ExitStack()
        self._channel: Channel | None = None
        self.scratch = self._cleanup.enter_context(private_folder())
        self._listener = self._cleanup.enter_context(contextlib.closing(Listener(self.scratch)))
        self._log = self.scratch / "launcher.log"
        defaults = {k: v for f in registry.SUPPORTED for k, v in f.worker_environment.items()}
        python = interpreter.command(launcher_main.__name__)
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [*python, str(self.scratch), self._listener.address, *preload],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=defaults | os.environ,
                start_new_session=True,  # memwatch handles Ctrl-C
            )

    @property
    def title(self) -> str:
        """The framework that it imports, for messages."""
        return registry.BY_MODULE[self.preload[0]].title if self.preload else "memwatch's launcher"

    def stop(self) -> None:
        """Ends every worker. This is safe in a signal handler."""
        if self._channel:
            with contextlib.suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.stop()
        self._listener.close()
        self._process.wait()
        self._cleanup.close()

    def wait_until_ready(self) -> str:
        """Returns what the import printed, to the first caller only."""
        with self._lock:
            if self.is_ready:
                return ""
            while not (self._channel or self.stopping.is_set() or self._process.poll() is not None):
                self._channel = self._listener.accept(_POLL_SECONDS)
                if self._channel:
                    self._cleanup.callback(self._channel.close)
            self._exchange(None)
            self.is_ready = True
            return self._log.read_text(errors="replace")

    def request(self, action: str, *arguments: object) -> Any:
        self.wait_until_ready()
        with self._lock:
            return self._exchange([action, arguments])

    def _exchange(self, message: object) -> Any:
        if self._channel and not self.stopping.is_set():
            with contextlib.suppress(OSError):
                if message:
                    self._channel.send(message)
                return self._channel.receive()
        if self.stopping.is_set():
            raise Stopped
        code = self._process.wait()
        if self.is_ready:
            raise MemwatchError(f"the process that starts workers ended with {code}; run again")
        lines = self._log.read_text(errors="replace").splitlines() if self._log.exists() else []
        raise MemwatchError(
            f"{self.title} could not be imported ({lines[-1] if lines else f'exit {code}'}); "
            f"check `{self._python} -c 'import {', '.join(self.preload) or 'msgspec, psutil'}'`"
        )


class Launchers:
    """One launcher for each set of modules to import, started when it is first needed."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._by_preload: dict[tuple[str, ...], Launcher] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        for launcher in self._by_preload.values():
            launcher.close()

    def get(self, preload: tuple[str, ...]) -> Launcher:
        with self._lock:
            if self._stopping.is_set():
                raise Stopped
            if preload not in self._by_preload:
                self._by_preload[preload] = Launcher(self.interpreter, preload, self._stopping)
            return self._by_preload[preload]

    def stop(self) -> None:
        """Ends every worker. Calls into them raise `Stopped`."""
        self._stopping.set()
        for launcher in list(self._by_preload.values()):
            launcher.stop()
