"""The parent's handle on one worker, which enforces its limits."""

import contextlib
import os
import secrets
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

from msgspec.structs import replace

from memwatch.model import Failure
from memwatch.probes.process import family_memory
from memwatch.processes.failures import failure_from_exit, traceback_from_dump
from memwatch.processes.launcher import Launcher, Stopped
from memwatch.processes.processes import kill_family
from memwatch.processes.worker_main import OUTPUT_FILE, STACKS_FILE
from memwatch.units import format_number, format_size

Held = TypeVar("Held")
Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")

SILENCE_SECONDS = 300
"""Without a timeout, one set-up or one iteration that takes this long counts as a hang."""
_POLL_SECONDS = 0.05
_KEPT_OUTPUT = 4000
_LARGEST_OUTPUT_FILE = 8 << 20


class WorkerFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.cause)
        self.failure = failure


@dataclass(frozen=True)
class Limits:
    memory: float
    seconds: float | None = None
    poll_seconds: float = _POLL_SECONDS
    abandoned: threading.Event | None = None
    """Set when a worker that this one depends on has gone."""


class Worker(Generic[Held]):
    """A process that holds one object. `spawn_with` asks for no fork, and adds variables."""

    def __init__(
        self,
        launcher: Launcher,
        limits: Limits,
        *,
        spawn_with: dict[str, str] | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> None:
        self._launcher, self._limits, self._on_output = launcher, limits, on_output
        self._folder = Path(tempfile.mkdtemp(prefix="", dir=launcher.scratch))
        self._address = (
            rf"\\.\pipe\memwatch-{secrets.token_hex(8)}"
            if sys.platform == "win32"
            else str(self._folder / "channel")
        )
        self._channel: Any = None
        self._output_read = 0
        self._output_tail = ""
        self._busy = False
        self.pid, self.forked = launcher.request(
            "start", str(self._folder), self._address, spawn_with
        )
        self._started = self._checked = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._channel and not self._busy:
                with contextlib.suppress(OSError):
                    self._channel.send(None)
                    self._channel.poll(2)  # returns when its exit handlers have run
            self._launcher.request("end", self.pid)
            self._read_output()
        except Exception:
            kill_family(self.pid)  # the launcher is gone, and may not have done it
        finally:
            if self._channel:
                self._channel.close()

    def build(
        self, kind: Callable[Arguments, Held], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> None:
        """Make the object that the worker holds."""
        while self._channel is None:
            try:
                self._channel = Client(self._address)
            except OSError:
                self._check(self._started)
                time.sleep(0.005)
        self._exchange(kind, args)

    def call(
        self,
        method: Callable[Concatenate[Held, Arguments], Value],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Value:
        return cast(Value, self._exchange(method, args))

    def _exchange(self, function: object, arguments: tuple[object, ...]) -> object:
        asked = time.monotonic()
        self._busy = True
        try:
            self._channel.send((function, arguments))
            self._check(asked)
            while not self._channel.poll(self._limits.poll_seconds):
                self._check(asked)
            value = self._channel.recv()
        except (EOFError, OSError):
            for _ in range(40):
                time.sleep(_POLL_SECONDS)
                self._check(asked)
            raise self._failed(Failure("exit", "it closed memwatch's connection to it")) from None
        self._busy = False
        if isinstance(value, Failure):
            raise self._failed(value)
        return value

    def _check(self, asked: float) -> None:
        now = time.monotonic()
        if now - self._checked < _POLL_SECONDS:
            return
        self._checked = now
        if self._launcher.stopping.is_set():
            raise Stopped
        self._read_output()
        code = self._launcher.request("exit_code", self.pid)
        if code is not None:
            raise self._failed(failure_from_exit(code, self._read(STACKS_FILE)))
        if self._limits.abandoned and self._limits.abandoned.is_set():
            raise self._failed(Failure("exit", "it was ended, since another worker had failed"))
        memory, seconds = self._limits.memory, self._limits.seconds
        if family_memory(self.pid, memory) > memory:
            cause = f"it passed its memory cap of {format_size(memory)}; see --max-memory"
            raise self._failed(Failure("memory", cause, self._last_stack()))
        if seconds is not None and now - self._started > seconds:
            cause = f"it was still running after {format_number(seconds)} s; see --timeout"
            raise self._failed(Failure("timeout", cause, self._last_stack()))
        if seconds is None and now - asked > SILENCE_SECONDS:
            cause = f"one call took over {SILENCE_SECONDS} s; if that is normal, give a --timeout"
            raise self._failed(Failure("timeout", cause, self._last_stack()))

    def _last_stack(self) -> str:
        """Ask where the worker is, then end it at once: it may be growing fast."""
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGUSR1)
            for _ in range(50):
                time.sleep(0.01)
                if "worker_main.py" in self._read(STACKS_FILE):
                    break
        kill_family(self.pid)
        return traceback_from_dump(self._read(STACKS_FILE))

    def _failed(self, failure: Failure) -> WorkerFailed:
        if self._launcher.stopping.is_set():
            raise Stopped
        self._read_output()
        return WorkerFailed(replace(failure, output=self._output_tail))

    def _read_output(self) -> None:
        with contextlib.suppress(OSError), (self._folder / OUTPUT_FILE).open("r+b") as file:
            file.seek(self._output_read)
            text = file.read().decode(errors="replace")
            self._output_read = file.tell()
            if self._output_read > _LARGEST_OUTPUT_FILE:
                self._output_read = file.truncate(0)
            self._output_tail = (self._output_tail + text)[-_KEPT_OUTPUT:]
            if text and self._on_output:
                self._on_output(text)

    def _read(self, name: str) -> str:
        try:
            return (self._folder / name).read_text(errors="replace")
        except OSError:
            return ""
