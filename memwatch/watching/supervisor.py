"""Starting a job, hearing from it while it lives, and saying how it ended."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.model import Failure, Run
from memwatch.model.events import Ended, Event, Noted, encode_line
from memwatch.probes.limits import out_of_memory_kills
from memwatch.probes.room import find_limit
from memwatch.processes.failures import failure_from_exit
from memwatch.watching.job_main import BOOTSTRAP, Brief
from memwatch.watching.relay import Relay
from memwatch.watching.request import Request
from memwatch.watching.script import Script
from memwatch.watching.tracing import spool_file, with_timeline

if TYPE_CHECKING:
    from memwatch.watching.analyst import Analyst

_POLL_SECONDS = 0.2

Job = subprocess.Popen[bytes]


def watch_script(script: Script, request: Request) -> Run:
    ours, theirs = socket.socketpair()
    with ours, theirs, spool_file() if request.traces else contextlib.nullcontext() as spool:
        theirs.set_inheritable(True)
        brief = Brief(script, request, theirs.fileno(), str(spool) if spool else None)
        command = [sys.executable, "-c", BOOTSTRAP, encode_line(brief).decode().strip()]
        pids = []

        def listen(job: Job, analyst: "Analyst") -> None:
            pids.append(job.pid)
            theirs.close()
            with ours:
                _serve(ours, job, analyst)

        run = _supervise(script.name, command, request, listen)
        return with_timeline(run, spool, request, pids[0]) if request.traces else run


def watch_command(command: Sequence[str], request: Request) -> Run:
    def observe(job: Job, analyst: "Analyst") -> None:
        from memwatch.watching.outside import Outside

        def wait(seconds: float) -> bool:
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(seconds)
            return job.returncode is None

        Outside(job.pid, analyst, request).follow(wait)

    return _supervise(" ".join(command), command, request, observe, inside=False)


def _supervise(
    name: str,
    command: Sequence[str],
    request: Request,
    follow: Callable[[Job, "Analyst"], None],
    *,
    inside: bool = True,
) -> Run:
    is_kept = request.record is not None
    request = replace(request, record=request.record or _default_recording())
    started, kills, relay = time.monotonic(), out_of_memory_kills(), Relay()
    with relay.relaying():
        try:
            job = subprocess.Popen(command, close_fds=False)
        except OSError as error:
            raise MemwatchError(f"cannot run {command[0]}: {error.strerror}; check it") from None
        relay.adopt(job)
        try:
            # Imported only now: SciPy loads here while the job loads TensorFlow.
            from memwatch.watching.analyst import Analyst, say

            analyst = Analyst(name, request, find_limit(request.limit), inside=inside)
            try:
                follow(job, analyst)
            except Exception as error:
                note = (
                    f"watching ended early, and the job went on ({type(error).__name__}: {error})"
                )
                analyst.journal.add(Noted(note))
                say(note)
        finally:
            code = job.wait()
        raised = analyst.journal.ended.failure if analyst.journal.ended else None
        failure = _failure(code, raised, out_of_memory_kills() > kills)
        is_kept = is_kept or code == -signal.SIGKILL
        if is_kept and code < 0:
            analyst.handle(Noted(f"the recording is in {request.record}"))
        analyst.handle(Ended(time.monotonic() - started, 128 - code if code < 0 else code, failure))
        run = analyst.conclusion()
    if not is_kept:
        analyst.recording.discard()
    return run


def _serve(channel: socket.socket, job: Job, analyst: "Analyst") -> None:
    pending = b""
    with contextlib.suppress(ConnectionError):
        while True:
            if not select.select([channel], [], [], _POLL_SECONDS)[0]:
                if job.poll() is not None:  # and a child of its own has the other end
                    return
                continue
            if not (received := channel.recv(1 << 20)):
                return
            *lines, pending = (pending + received).split(b"\n")
            for line in lines:
                event: Event = msgspec.convert(json.loads(line), Event)
                channel.sendall(encode_line(analyst.handle(event)))


def _failure(code: int, raised: Failure | None, kernel_killed: bool) -> Failure | None:
    if code == -signal.SIGKILL and kernel_killed:
        return Failure("memory", "the kernel killed it, because memory had run out")
    if code > 0 and raised:
        return raised
    return failure_from_exit(code, "") if code else None


def _default_recording() -> str:
    folder = os.getcwd() if os.access(".", os.W_OK) else tempfile.gettempdir()
    return os.path.join(folder, f"memwatch-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.jsonl")
