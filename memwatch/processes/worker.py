"""memwatch's handle on one worker, which enforces its limits."""

import contextlib
import inspect
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

import msgspec
from msgspec.structs import replace

from memwatch.agent.process_tree import kill_family
from memwatch.agent.steps.worker_main import OUTPUT_FILE, STACKS_FILE, Call, Returned, type_hints
from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.channel import Channel
from memwatch.model import Failure
from memwatch.model.events import Event
from memwatch.probes.process import KnownFamily, family_memory
from memwatch.processes.exits import failure_from_exit, traceback_from_dump
from memwatch.processes.launcher import Launcher, Stopped
from memwatch.processes.listener import Listener
from memwatch.units import format_number, format_size

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")

SILENCE_SECONDS = 300
"""Without a timeout, one set-up or one iteration that takes this long counts as a hang."""
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 2.0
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


class Worker:
    """With `spawn_with`, it is a new interpreter with those variables added, and not a fork."""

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
        self._listener = Listener(self._folder)
        self._channel: Channel | None = None
        self.on_event: Callable[[Event], object] = lambda event: None
        """Takes the events that the worker sends during a call."""
        self._output_read = 0
        self._output_tail = ""
        self._busy = False
        self.pid, self.forked = launcher.request(
            "start", str(self._folder), self._listener.address, spawn_with
        )
        self._family = KnownFamily(self.pid)
        self._started = self._checked = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._channel and not self._busy:
                with contextlib.suppress(OSError):
                    self._channel.send(None)
                    self._channel.has_message(_EXIT_SECONDS)  # until its exit handlers have run
            self._launcher.request("end", self.pid)
            self._read_output()
        except Exception:
            kill_family(self.pid)  # the launcher is gone, and may not have done it
        finally:
            self._listener.close()
            if self._channel:
                self._channel.close()

    def call(
        self,
        function: Callable[Concatenate[WorkerSession, Arguments], Value],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Value:
        """Calls a function in the worker, with the worker's session as its first argument."""
        _, *arguments = inspect.signature(function).bind(None, *args, **kwargs).arguments.items()
        reply = self._exchange(
            Call(f"{function.__module__}:{function.__qualname__}", dict(arguments))
        )
        if reply.failure:
            raise self._failed(reply.failure)
        value: Value = msgspec.convert(reply.value, type_hints(function)["return"])
        return value

    def _exchange(self, call: Call) -> Returned:
        asked = time.monotonic()
        while self._channel is None:
            self._channel = self._listener.accept(_POLL_SECONDS)
            self._check(asked)
        self._busy = True
        try:
            self._channel.send(call)
            while True:
                self._check(asked)
                if self._channel.has_message(self._limits.poll_seconds):
                    message = self._channel.receive(Returned | Event)
                    if isinstance(message, Returned):
                        self._busy = False
                        return message
                    self.on_event(message)
        except OSError:
            deadline = time.monotonic() + _EXIT_SECONDS
            while time.monotonic() < deadline:  # if it is exiting, its exit code says more
                time.sleep(_POLL_SECONDS)
                self._check(asked)
            raise self._failed(Failure("exit", "it closed memwatch's connection to it")) from None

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
            raise self._failed(Failure("exit", "it was ended, because another worker had failed"))
        memory, seconds = self._limits.memory, self._limits.seconds
        if family_memory(self._family.members(), memory) > memory:
            cause = f"it passed its memory cap of {format_size(memory)}; see --max-memory"
            raise self._failed(Failure("memory", cause, self._last_stack()))
        if seconds is not None and now - self._started > seconds:
            cause = f"it was still running after {format_number(seconds)} s; see --timeout"
            raise self._failed(Failure("timeout", cause, self._last_stack()))
        if seconds is None and now - asked > SILENCE_SECONDS:
            cause = f"one call took over {SILENCE_SECONDS} s; if that is normal, give a --timeout"
            raise self._failed(Failure("timeout", cause, self._last_stack()))

    def _last_stack(self) -> str:
        """Asks where the worker is, and then ends it at once, because it may be growing fast."""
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
