"""The watched process: it sets the agent up, then becomes the script."""

import atexit
import gc
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace, TracebackType

import msgspec
from msgspec import Struct

from memwatch.adapter.objects import TensorFlowObjects
from memwatch.explain.user_code import UserCode, is_ours
from memwatch.model.events import Ended
from memwatch.processes.failures import failure_from
from memwatch.timeline.calls import trace_calls
from memwatch.timeline.recorder import Recorder
from memwatch.watching.agent import Agent
from memwatch.watching.exiting import allow_exit_from_any_thread
from memwatch.watching.finder import LoopFinder
from memwatch.watching.imports import ImportWatch
from memwatch.watching.link import Link
from memwatch.watching.request import Request
from memwatch.watching.script import Script
from memwatch.watching.timer import Timer

BOOTSTRAP = (
    "import sys; sys.flags.safe_path or sys.path.pop(0); before = set(sys.modules); "
    f"from {__name__} import main; main(before)"
)
"""For `python -c`. Not `-P`, which multiprocessing would pass on to the job's workers."""


class Brief(Struct, frozen=True):
    script: Script
    request: Request
    descriptor: int
    spool: str | None


def main(modules_before: set[str]) -> None:
    brief = msgspec.convert(json.loads(sys.argv[1]), Brief)
    agent = None
    try:
        agent = _start_agent(brief)
    except Exception as error:
        print(f"memwatch: the job runs unwatched: {type(error).__name__}: {error}", file=sys.stderr)
    try:
        brief.script.run(modules_before)
    except SystemExit:
        raise
    except BaseException as error:
        _leave_us_out_of_the_traceback()
        if agent and not isinstance(error, KeyboardInterrupt):
            failure = failure_from(error)
            # Python prints the traceback itself.
            agent.send(Ended(agent.seconds, None, type(failure)("exception", failure.cause)))
        raise


def _start_agent(brief: Brief) -> Agent:
    link = Link(brief.descriptor)
    # A module that is run with -m is the user's code, even where it is installed.
    home = SimpleNamespace(__module__=brief.script.target) if brief.script.is_module else None
    code = UserCode(home, TensorFlowObjects())
    agent = Agent(link.send, brief.request, code, home)
    imports = ImportWatch(LoopFinder(agent, code))
    imports.install()
    Timer(agent, imports.is_importing).start()

    def detach() -> None:
        agent.is_active = False
        link.close()

    os.register_at_fork(after_in_child=detach)
    atexit.register(gc.unfreeze)
    atexit.register(detach)
    atexit.register(agent.close)
    if brief.request.stops:
        allow_exit_from_any_thread()
    if brief.spool:
        agent.recorder = Recorder(Path(brief.spool), agent.sampler.rough_live_bytes)
    if brief.request.trace_calls:
        trace_calls(code.owns)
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
