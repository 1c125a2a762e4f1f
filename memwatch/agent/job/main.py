"""The watched process. It starts the agent, and then runs the script."""

import sys
from pathlib import Path
from types import TracebackType

from memwatch.agent.failures import job_failure
from memwatch.agent.job.agent import Agent
from memwatch.agent.job.command import JobSetup
from memwatch.agent.job.exiting import allow_exit_from_any_thread
from memwatch.agent.job.imports import ImportHook, import_tracers
from memwatch.agent.job.link import ChannelLink
from memwatch.agent.job.restart import follow_exec
from memwatch.agent.job.roles import role_of
from memwatch.agent.job.script import unshadow
from memwatch.agent.job.watched_process import WatchedProcess, home_of
from memwatch.agent.peak_tracing import peak_tracer
from memwatch.agent.timeline.calls import trace_calls
from memwatch.agent.timeline.recorder import Recorder
from memwatch.channel import decode_line
from memwatch.explain.user_code import is_ours
from memwatch.hook_registry import Hooks
from memwatch.model.events import Ended
from memwatch.model.processes import WORKER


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


def start_late(
    setup_line: str,
    born: float,
    is_forked: bool,
    folders: list[str],
    modules_before: set[str],
) -> ImportHook:
    """In a process that is already running its script, which has added `folders` to its path.

    `born` is by `time.monotonic`.
    """
    setup: JobSetup = decode_line(setup_line, JobSetup)
    if setup.options.explain is not False:
        import_tracers()
    for folder in folders:
        unshadow(folder, modules_before)
    role = WORKER if is_forked else role_of(["python", *sys.orig_argv[1:]])
    process = WatchedProcess(setup, ChannelLink(setup.address))
    process.become_child(role, born - setup.started, is_forked=is_forked)
    process.agent.join()
    process.start()
    return process.imports


def _start_agent(setup: JobSetup, own_path: list[str]) -> Agent:
    link, options = ChannelLink(setup.address), setup.options
    process = WatchedProcess(setup, link)
    agent = process.agent
    agent.observe()
    process.start()
    follow_exec(setup, own_path, process.hooks, process.before_exec)
    if options.stops_before_limit:
        allow_exit_from_any_thread(process.hooks)
    if setup.spool:
        agent.recorder = Recorder(Path(setup.spool), agent.sampler.rough_live_bytes)
    if options.trace_calls:
        trace_calls(agent.code.owns, process.hooks)
    if options.peak:
        peak_tracer.start(link.send, setup.script.target if home_of(setup) else "")
    return agent


def _leave_us_out_of_the_traceback() -> None:
    print_error, hooks = sys.excepthook, Hooks()

    def print_without_us(
        kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        hooks.remove()
        frames = frames and frames.tb_next  # the bootstrap line
        while frames and is_ours(frames.tb_frame.f_code.co_filename):
            frames = frames.tb_next
        print_error(kind, error.with_traceback(frames), frames)

    hooks.patch(sys, "excepthook", print_without_us)
