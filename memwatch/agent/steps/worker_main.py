"""The worker process. It holds one `WorkerSession`, and calls functions on it as it is asked."""

import atexit
import contextlib
import faulthandler
import functools
import gc
import io
import os
import pkgutil
import signal
import sys
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from msgspec import Struct

from memwatch.agent.failures import failure_from
from memwatch.agent.steps.worker_session import WorkerSession
from memwatch.channel import Channel
from memwatch.model import Failure

OUTPUT_FILE = "output.log"
STACKS_FILE = "stacks.log"


class Call(Struct):
    """Asks for a method of the session, or for a function that takes the session first."""

    function: str
    arguments: dict[str, Any]


class Returned(Struct, tag_field="event", tag="returned"):
    value: Any = None
    failure: Failure | None = None


type_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def serve(folder: str, address: str) -> NoReturn:
    _prepare(Path(folder))
    own_pid = os.getpid()
    with contextlib.suppress(ConnectionError):
        channel = Channel.connect(address)
        session = WorkerSession(channel.send)
        while call := channel.receive(Call | None):
            reply = _answer(call, session)
            if os.getpid() != own_pid:  # the user's code forked, and its child came back here
                os._exit(0)
            channel.send(reply)
            del call, reply  # or they would count as live at the next sample
    atexit._run_exitfuncs()  # this removes temporary folders, without a framework's slow shutdown
    os._exit(0)


def _answer(call: Call, session: WorkerSession) -> Returned:
    try:
        function = _resolve(call.function)
        kinds = type_hints(function)
        arguments = {name: msgspec.convert(v, kinds[name]) for name, v in call.arguments.items()}
        return Returned(function(session, **arguments))
    except BaseException as error:
        return Returned(failure=failure_from(error))


_resolve: Callable[[str], Any] = functools.cache(pkgutil.resolve_name)


def _prepare(folder: Path) -> None:
    output = os.open(folder / OUTPUT_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
        os.dup2(output, descriptor)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)  # so that a crash loses no output
    os.close(output)
    stacks = os.open(folder / STACKS_FILE, os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stacks)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1, stacks)
    with contextlib.suppress(OSError):
        # If the machine does run out of memory, the kernel should choose this process.
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    gc.freeze()  # memwatch's own objects need not be scanned before each sample
    serve(sys.argv[1], sys.argv[2])
