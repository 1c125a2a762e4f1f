"""`memwatch watch`: a script, a command or a running process, from its start to its result."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Callable, Sequence

from memwatch.agent.job.command import JobSetup, agent_arguments
from memwatch.agent.job.script import Script
from memwatch.errors import MemwatchError
from memwatch.model import Environment, Run
from memwatch.model.events import Ended, Limit, Noted, Started
from memwatch.model.options import Options
from memwatch.probes.room import find_limit
from memwatch.processes.interpreter import find_interpreter
from memwatch.processes.job import JobProcess, running_job
from memwatch.processes.listener import Listener, private_folder
from memwatch.processes.running import RunningProcess
from memwatch.session.recording import Recording
from memwatch.session.timeline import spool_file, with_timeline
from memwatch.sources.job import Handle, follow_agents
from memwatch.sources.outside import OUTSIDE, OutsideSource

_UNKNOWN_VERSIONS = Environment(python="", allocator=OUTSIDE.allocator)
_USE_A_SCRIPT = "`memwatch watch SCRIPT` looks inside a Python job, and names the line"
_USE_ATTACH = "`--attach` looks inside a Python process, and names the line"
_AGENT_GONE = (
    "the job replaced itself with another program, or closed memwatch's descriptor; "
    "it was watched from outside after that"
)


def watch_script(script: Script, options: Options) -> Run:
    python = find_interpreter(options.python)
    began, limit = time.monotonic(), find_limit(options.limit)
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(private_folder())
            listener = stack.enter_context(contextlib.closing(Listener(folder)))
        except OSError as error:
            raise MemwatchError(f"cannot make a temporary socket: {error}; set TMPDIR") from None
        spool = stack.enter_context(spool_file()) if options.records_spans else None
        setup = JobSetup(script, options, listener.address, began, str(spool) if spool else None)
        pids = []

        def follow(job: JobProcess, handle: Handle) -> None:
            pids.append(job.process.pid)
            agents = follow_agents(listener, job, handle)
            if job.runs_after(0):
                handle(Noted(_AGENT_GONE, urgent=True))
                _outside(pids[0], handle, options, limit, began, agents).follow(job.runs_after)

        explains = options.explain is not False
        started = Started.of(
            "job", script.name, options, python.environment(), limit, explains=explains
        )
        command = [python.executable, *agent_arguments(setup, python.agent_path())]
        run = _supervise(command, started, options, follow)
        return with_timeline(run, spool, options, pids[0]) if options.records_spans else run


def watch_command(command: Sequence[str], options: Options) -> Run:
    began, limit = time.monotonic(), find_limit(options.limit)

    def follow(job: JobProcess, handle: Handle) -> None:
        handle(Noted(_USE_A_SCRIPT))
        _outside(job.process.pid, handle, options, limit, began).follow(job.runs_after)

    started = Started.of("job", " ".join(command), options, _UNKNOWN_VERSIONS, limit)
    return _supervise(command, started, options, follow)


def watch_process(pid: int, options: Options, duration: float | None) -> Run:
    """Watches until the process ends, the time is up, or memwatch is interrupted."""
    from memwatch.session.job import JobSession

    running = RunningProcess(pid)
    began, limit = time.monotonic(), find_limit(options.limit, pid)

    def wait(seconds: float) -> bool:
        time.sleep(seconds)
        return running.is_alive() and (duration is None or time.monotonic() - began < duration)

    started = Started.of("job", running.name, options, _UNKNOWN_VERSIONS, limit)
    with contextlib.closing(Recording(started, options.record)) as recording:
        session = JobSession(recording, options)
        session.handle(Noted(_USE_ATTACH))
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            _outside(pid, session.handle, options, limit, began).follow(wait)
        if not running.is_alive():
            session.handle(Noted("the process has ended; only its parent can see how"))
        session.handle(Ended(time.monotonic() - began))
        return session.run()


def _outside(
    pid: int, handle: Handle, options: Options, limit: Limit, began: float, process: int = 0
) -> OutsideSource:
    return OutsideSource(
        pid, handle, limit, began, stops=options.stops_before_limit, process=process
    )


def _supervise(
    command: Sequence[str],
    started: Started,
    options: Options,
    follow: Callable[[JobProcess, Handle], None],
) -> Run:
    began, is_kept = time.monotonic(), options.record is not None
    recording = Recording(started, options.record or _default_recording())
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: recording.close() if is_kept else recording.discard())
        job = stack.enter_context(running_job(command))
        # The judge is imported only now, so that the job does not wait for NumPy.
        from memwatch.session.job import JobSession

        session = JobSession(recording, options)
        try:
            follow(job, session.handle)
        except Exception as error:
            note = f"watching ended early, and the job went on ({type(error).__name__}: {error})"
            session.handle(Noted(note, urgent=True))
        reported = session.journal.ended
        code, failure = job.ending(reported.failure if reported else None)
        is_kept = is_kept or job.process.returncode == -signal.SIGKILL
        if is_kept and job.process.returncode < 0:
            session.handle(Noted(f"the recording is in {recording.path}"))
        session.handle(Ended(time.monotonic() - began, code, failure))
        return session.run()


def _default_recording() -> str:
    folder = os.getcwd() if os.access(".", os.W_OK) else tempfile.gettempdir()
    return os.path.join(folder, f"memwatch-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.jsonl")
