"""The watched process. It starts the agent, and then runs the script."""

import atexit
import contextlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace, TracebackType

from memwatch.agent.failures import job_failure
from memwatch.agent.job.agent import Agent
from memwatch.agent.job.command import JobSetup
from memwatch.agent.job.exiting import allow_exit_from_any_thread
from memwatch.agent.job.finder import LoopFinder
from memwatch.agent.job.imports import ImportHook, import_tracers
from memwatch.agent.job.link import ChannelLink
from memwatch.agent.job.restart import follow_exec
from memwatch.agent.job.timer import Timer
from memwatch.agent.peak_tracing import peak_tracer
from memwatch.agent.timeline.calls import trace_calls
from memwatch.agent.timeline.recorder import Recorder
from memwatch.channel import decode_line
from memwatch.explain import tracemalloc_sharing
from memwatch.explain.user_code import is_ours
from memwatch.model.events import Ended


def main(scripts_path: list[str], modules_before: set[str]) -> None:
    """The arguments are `sys.path` and the loaded modules, as they were before memwatch came."""
    setup: JobSetup = decode_line(sys.argv[1], JobSetup)
    own_path = list(sys.path)
    if setup.options.explain is not False or setup.options.peak:
        import_tracers()
    sys.path[:] = scripts_path
    agent = None
    try:
        agent = _start_agent(setup, own_path)
    except Exception as error:
        print(f"memwatch: the job runs unwatched: {type(error).__name__}: {error}", file=sys.stderr)
    try:
        setup.script.run(modules_before, setup.python_flags)
    except SystemExit:
        raise
    except BaseException as error:
        _leave_us_out_of_the_traceback()
        if agent and not isinstance(error, KeyboardInterrupt):
            # Python prints the traceback itself.
            agent.send(Ended(agent.seconds, None, job_failure(error)))
        raise


def _start_agent(setup: JobSetup, own_path: list[str]) -> Agent:
    link, options = ChannelLink(setup.address, setup.process), setup.options
    # A module that is run with -m is the user's code, even if it is installed.
    home = SimpleNamespace(__module__=setup.script.target) if setup.script.is_module else None
    agent = Agent(link, options, home, setup.started)
    agent.observe()
    pid = os.getpid()
    imports = ImportHook(LoopFinder(agent))
    imports.install()
    tracemalloc_sharing.hide_from_job()
    Timer(agent, imports.is_importing).start()

    def in_forked_child() -> None:
        agent.is_active = False
        peak_tracer.forget()
        link.close()

    def before_exec() -> None:
        peak_tracer.stop()
        agent.close(waits=False)
        link.flush()

    def at_exit() -> None:
        if options.peak and os.getpid() == pid:
            peak_tracer.stop()
        if agent.is_active:
            with contextlib.suppress(KeyboardInterrupt):  # it ends the wait for a walk
                agent.close()
            link.flush()
        link.leave_open()

    os.register_at_fork(after_in_child=in_forked_child)
    atexit.register(at_exit)
    follow_exec(setup, own_path, before_exec)
    if options.stops_before_limit:
        allow_exit_from_any_thread()
    if setup.spool:
        agent.recorder = Recorder(Path(setup.spool), agent.sampler.rough_live_bytes)
    if options.trace_calls:
        trace_calls(agent.code.owns)
    if options.peak:
        peak_tracer.start(link.send, setup.script.target if home else "")
    return agent


def _leave_us_out_of_the_traceback() -> None:
    print_error = sys.excepthook

    def print_without_us(
        kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        sys.excepthook = print_error
        frames = frames and frames.tb_next  # the bootstrap line
        while frames and is_ours(frames.tb_frame.f_code.co_filename):
            frames = frames.tb_next
        print_error(kind, error.with_traceback(frames), frames)

    sys.excepthook = print_without_us
