"""Loading the agent into a running process, and waiting for it to call back."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from memwatch.agent.job import attached
from memwatch.agent.job.command import JobSetup
from memwatch.agent.job.script import Script
from memwatch.channel import Channel, encode_line
from memwatch.errors import MemwatchError
from memwatch.model.events import Event, Noted
from memwatch.model.options import Options
from memwatch.processes import remote_exec
from memwatch.processes.attach_checks import check_process, check_reachable, check_system
from memwatch.processes.attach_path import agent_path
from memwatch.processes.debugger import find_gdb, no_gdb, run_in_process
from memwatch.processes.listener import Listener, private_folder
from memwatch.processes.running import FROM_OUTSIDE, RunningProcess
from memwatch.version import __version__

_LOADER = Path(attached.__file__).with_name("attach_loader.py")
_ANSWER_SECONDS, _POLL_SECONDS = 120.0, 0.1
_SECONDS_BEFORE_GDB, _SECONDS_WITHOUT_GDB = 2.0, 30.0
"""How long to wait for a main thread that is not running Python code."""


@contextlib.contextmanager
def attached_agent(
    running: RunningProcess, options: Options, started: float
) -> Iterator[tuple[Channel, Event]]:
    """The agent's channel, and its first event. It removes itself once the channel is closed."""
    check_system()
    # The agent listens on nothing. It calls this socket, which is removed as soon as it has.
    with contextlib.ExitStack() as stack:
        try:
            has_remote_exec = check_process(running) >= remote_exec.OLDEST_PYTHON
            if not (has_remote_exec or find_gdb()):
                raise no_gdb()
            path = agent_path(running)
            folder = stack.enter_context(private_folder())
            listener = stack.enter_context(contextlib.closing(Listener(folder)))
            check_reachable(running, listener.address)
            _admit_owner(running, Path(listener.address))
        except psutil.Error:
            raise MemwatchError(f"{running.name} has ended; check the id with `ps`") from None
        except OSError as error:
            raise MemwatchError(f"cannot make a temporary socket: {error}; set TMPDIR") from None
        setup = encode_line(JobSetup(Script("", []), options, listener.address, started)).decode()
        _run_loader(running, (path, listener.address, setup, __version__), has_remote_exec)
        channel = _accept(listener, running)
    with contextlib.closing(channel):
        yield channel, _first_event(channel, running)


def _run_loader(
    running: RunningProcess, arguments: tuple[object, ...], has_remote_exec: bool
) -> None:
    loader, gdb = _LOADER.read_text(encoding="utf-8"), find_gdb()
    cause: str | None = None
    if has_remote_exec:
        source = f"{loader}load_on_a_new_thread{arguments!a}\n"
        seconds = _SECONDS_BEFORE_GDB if gdb else _SECONDS_WITHOUT_GDB
        try:
            cause = remote_exec.run_on_main_thread(running, source, seconds)
        except (OSError, psutil.Error, subprocess.SubprocessError) as error:
            cause = str(error)
        if cause is None:
            return
        if not running.is_alive():
            raise _no_answer(running)
    if gdb is None:
        raise MemwatchError(
            f"cannot attach to {running.name}: {cause}; install gdb, which has another way in"
        )
    run_in_process(gdb, running.pid, f"{loader}load{arguments!a}\nis_loading = False\n")


def _admit_owner(running: RunningProcess, socket: Path) -> None:
    """Under sudo, the owner of the process must reach the socket, and nobody else."""
    if (owner := running.process.uids().effective) != os.geteuid():
        socket.chmod(0o600)
        os.chown(socket, owner, -1)
        socket.parent.chmod(0o711)


def _accept(listener: Listener, running: RunningProcess) -> Channel:
    deadline = time.monotonic() + _ANSWER_SECONDS
    while running.is_alive() and time.monotonic() < deadline:
        if channel := listener.accept(_POLL_SECONDS):
            return channel
    raise _no_answer(running)


def _first_event(channel: Channel, running: RunningProcess) -> Event:
    with contextlib.suppress(ConnectionError):
        if channel.has_message(_ANSWER_SECONDS):
            event: Event = channel.receive(Event)
            if isinstance(event, Noted):
                cause = event.text.removeprefix("RuntimeError: ")
                raise MemwatchError(f"cannot attach to {running.name}: {cause}; {FROM_OUTSIDE}")
            return event
    raise _no_answer(running)


def _no_answer(running: RunningProcess) -> MemwatchError:
    if not running.is_alive():
        return MemwatchError(f"{running.name} has ended, before the agent could start in it")
    return MemwatchError(
        f"the agent in {running.name} did not answer, as when native code keeps the GIL; "
        + FROM_OUTSIDE
    )
