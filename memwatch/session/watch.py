"""`memwatch watch`: a script, a command or a running process, from its start to its result."""

import contextlib
import importlib
import os
import signal
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from memwatch import clock
from memwatch.agent.job.command import JobSetup, agent_arguments
from memwatch.agent.job.inheritance import job_environment
from memwatch.agent.job.script import Script
from memwatch.errors import MemwatchError
from memwatch.model import FEWEST_EPOCHS, Environment, Run
from memwatch.model.events import Ended, Event, ExplainRequest, Limit, Noted, Sampled, Started
from memwatch.model.options import Options
from memwatch.probes.process import family, read_each, runs_python
from memwatch.probes.room import find_limit
from memwatch.processes.interpreter import find_interpreter
from memwatch.processes.job import JobProcess, running_job
from memwatch.processes.listener import Listener, private_folder
from memwatch.processes.running import RunningProcess
from memwatch.session.recording import Recording
from memwatch.session.subscription import Subscription, import_the_fit
from memwatch.session.timeline import spool_file, with_timeline
from memwatch.sources.identities import identity_from
from memwatch.sources.job import Handle, follow_agents
from memwatch.sources.outside import OUTSIDE, OutsideSource, cgroup_notes
from memwatch.sources.tree import ProcessTree

_UNKNOWN_VERSIONS = Environment(python="", allocator=OUTSIDE.allocator)
_USE_ATTACH = "`--attach` looks inside a Python process, and names the line"
_USE_INSIDE = "this is a Python job: add --inside before the -- to get the line and the holder"


def watch_script(script: Script, options: Options, subscription: Subscription) -> Run:
    with contextlib.ExitStack() as stack:
        spool = stack.enter_context(spool_file()) if options.records_spans else None
        run = _watch_inside(script, options, subscription, str(spool) if spool else None)
        processes = run.results[0].processes
        pid = processes[0].pid if processes else 0
        return with_timeline(run, spool, options, pid) if options.records_spans else run


def watch_command(
    command: Sequence[str], options: Options, subscription: Subscription, *, inside: bool = False
) -> Run:
    if inside:
        return _watch_inside(
            Script(command[0], list(command[1:])), options, subscription, command=command
        )
    began, limit = time.monotonic(), find_limit(options.limit)
    has_python = False

    def follow(job: JobProcess, handle: Handle) -> None:
        def handle_and_look(event: Event) -> None:
            nonlocal has_python
            has_python = has_python or any(read_each(family(job.process.pid), runs_python))
            handle(event)

        _outside(job.process.pid, handle_and_look, options, limit, began).follow(job.runs_after)

    name = subscription.name or " ".join(command)
    started = Started.of("job", name, options, _UNKNOWN_VERSIONS, limit)
    run = _supervise(command, started, options, subscription, follow)
    (result,) = run.results
    if has_python and result.verdict in ("leak", "inconclusive"):
        return replace(run, results=[replace(result, notes=[*result.notes, _USE_INSIDE])])
    return run


def _watch_inside(
    script: Script,
    options: Options,
    subscription: Subscription,
    spool: str | None = None,
    command: Sequence[str] = (),
) -> Run:
    """With an agent in each Python process. Without a command, the first one runs the script."""
    python = find_interpreter(options.python)
    began, limit = time.monotonic(), find_limit(options.limit)
    search_path = python.agent_path()
    # A command may run any interpreter, so its agents have to say which.
    environment = Environment(python="") if command else python.environment()
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(private_folder())
            listener = stack.enter_context(contextlib.closing(Listener(folder)))
            setup = JobSetup(script, options, listener.address, began, spool)
            variables = job_environment(setup, search_path, folder)
        except OSError as error:
            raise MemwatchError(f"cannot make a temporary socket: {error}; set TMPDIR") from None

        plain = [] if command else ["python", *["-m"] * script.is_module, script.target]
        plain += script.arguments if plain else []

        def follow(job: JobProcess, handle: Handle) -> None:
            pid, stops = job.process.pid, options.stops_before_limit
            tree = ProcessTree(pid, handle, limit, began, script=plain, stops=stops)
            follow_agents(listener, job, tree, handle)

        name = subscription.name or " ".join(command) or script.name
        explains = options.explain is not False
        started = Started.of("job", name, options, environment, limit, explains=explains)
        words = command or [python.executable, *agent_arguments(setup, search_path)]
        return _supervise(words, started, options, subscription, follow, variables)


def watch_process(
    pid: int, options: Options, subscription: Subscription, duration: float | None
) -> Run:
    """Watches until the process ends, the time is up, or memwatch is interrupted."""
    running = RunningProcess(pid)
    import_the_fit()
    began, limit = time.monotonic(), find_limit(options.limit, pid)

    def wait(seconds: float) -> bool:
        time.sleep(seconds)
        return running.is_alive() and (duration is None or time.monotonic() - began < duration)

    started = Started.of(
        "job", subscription.name or running.name, options, _UNKNOWN_VERSIONS, limit
    )
    with contextlib.closing(Recording(started, options.record)) as recording:
        session = subscription.start_session(recording, options)
        for note in (Noted(_USE_ATTACH), *cgroup_notes(pid, limit)):
            session.handle(note)
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            _outside(pid, session.handle, options, limit, began).follow(wait)
        if not running.is_alive():
            session.handle(Noted("the process has ended; only its parent can see how"))
        session.handle(Ended(time.monotonic() - began))
        return session.run()


def _outside(
    pid: int, handle: Handle, options: Options, limit: Limit, began: float
) -> OutsideSource:
    return OutsideSource(pid, handle, limit, began, stops=options.stops_before_limit)


def _supervise(
    command: Sequence[str],
    started: Started,
    options: Options,
    subscription: Subscription,
    follow: Callable[[JobProcess, Handle], None],
    variables: Mapping[str, str] | None = None,
) -> Run:
    began, is_kept = time.monotonic(), options.record is not None
    started = replace(started, identity=identity_from(os.environ), calendar=clock.calendar())
    recording = Recording(started, options.record or _default_recording())
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: recording.close() if is_kept else recording.discard())
        job = stack.enter_context(running_job(command, variables))
        # The judge's arrays are small, and threads of NumPy's would take the job's cores.
        os.putenv("OPENBLAS_NUM_THREADS", "1")
        importlib.import_module("memwatch.reports.terminal")  # or it would delay the result
        session = subscription.start_session(recording, options)

        def handle(event: Event) -> ExplainRequest | None:
            if isinstance(event, Sampled) and event.sample.iteration >= FEWEST_EPOCHS:
                import_the_fit()  # a level job would otherwise wait for it at its end
            return session.handle(event)

        try:
            follow(job, handle)
        except Exception as error:
            note = f"watching ended early, and the job went on ({type(error).__name__}: {error})"
            session.handle(Noted(note, urgent=True, ends_watch=True))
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
