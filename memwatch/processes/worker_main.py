"""The worker process: builds one object, then calls its methods as the parent asks."""

import atexit
import contextlib
import faulthandler
import io
import os
import signal
import sys
from multiprocessing.connection import Listener
from pathlib import Path
from typing import NoReturn

from memwatch.processes.failures import failure_from

OUTPUT_FILE = "output.log"
STACKS_FILE = "stacks.log"


def serve(folder: str, address: str) -> NoReturn:
    _prepare(Path(folder))
    with Listener(address) as listener:
        channel = listener.accept()
    own_pid = os.getpid()
    held: list[object] = []
    with contextlib.suppress(EOFError, ConnectionError):
        while request := channel.recv():
            function, arguments = request
            try:
                value = function(*held, *arguments)
            except BaseException as error:
                value = failure_from(error)
                # Its frames, and what they hold, would count as live at the next sample.
                error.__traceback__ = None
            else:
                if not held:
                    held, value = [value], None
            if os.getpid() != own_pid:  # the user's code forked, and its child came back here
                os._exit(0)
            channel.send(value)
            del request, function, arguments, value
    atexit._run_exitfuncs()  # the user's temporary folders go, without TensorFlow's slow shutdown
    os._exit(0)


def _prepare(folder: Path) -> None:
    output = os.open(folder / OUTPUT_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
        os.dup2(output, descriptor)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)  # a crash must not swallow the last prints
    os.close(output)
    stacks = os.open(folder / STACKS_FILE, os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stacks)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1, stacks)
    with contextlib.suppress(OSError):
        # If the machine does run out of memory, the kernel should pick this process.
        Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2])
