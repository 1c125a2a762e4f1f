"""Running Python source in a process that memwatch did not start, by way of gdb."""

import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from memwatch.errors import MemwatchError
from memwatch.processes.running import FROM_OUTSIDE, NO_PERMISSION
from memwatch.processes.thread_code import FUNCTIONS, thread_image

_SCRIPT = Path(__file__).with_name("gdb_script.py")
_GDB_SECONDS = 120
_REFUSALS = {
    "permission": NO_PERMISSION,
    "version": "process {pid} does not run CPython 3.11 or newer; " + FROM_OUTSIDE,
    "moment": "process {pid} was inside the C library at every try, where it is not safe to load "
    "the agent; try again",
    "thread": "process {pid} could not start a thread for the agent; " + FROM_OUTSIDE,
    "registers": "this gdb cannot restore this processor's registers; install gdb 14 or newer",
}


def find_gdb() -> str | None:
    """The code of the new thread is for one kind of processor."""
    return shutil.which("gdb") if platform.machine() == "x86_64" else None


def no_gdb() -> MemwatchError:
    if platform.machine() != "x86_64":
        return MemwatchError(f"on this processor, --attach needs Python 3.14; {FROM_OUTSIDE}")
    return MemwatchError("--attach needs gdb; install it, for example with `apt-get install gdb`")


def run_in_process(gdb: str, pid: int, source: str) -> None:
    """Returns once a new thread of that process has been given the source to run."""
    image = thread_image(source)
    request = image._asdict() | {"content": image.content.hex(), "functions": FUNCTIONS, "pid": pid}
    # gdb has a Python of its own, which must not be pointed at another's files.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    environment |= {"MEMWATCH_REQUEST": json.dumps(request), "DEBUGINFOD_URLS": "", "LC_ALL": "C"}
    command = [gdb, "-batch", "-nx", "-readnever", "-iex", "set auto-load off", "-x", str(_SCRIPT)]
    # If gdb were ended halfway through a call, the job would crash. So it is never ended, gets no
    # Ctrl-C from our terminal, and writes to a file, which outlasts memwatch as a pipe would not.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            debugger = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
            debugger.wait(_GDB_SECONDS)
        except OSError as error:
            raise MemwatchError(f"cannot run {gdb}: {error.strerror}; reinstall gdb") from None
        except subprocess.TimeoutExpired:
            raise MemwatchError(
                f"gdb (process {debugger.pid}) has not finished after {_GDB_SECONDS} s; "
                f"let it go on, because ending it could crash process {pid}"
            ) from None
        output.seek(0)
        _check_answer(output.read(), pid)


def _check_answer(output: str, pid: int) -> None:
    answer = re.search(r"^memwatch-answer:(\w+)", output, re.MULTILINE)
    if answer is None:
        cause = (output.strip().splitlines() or ["it printed nothing"])[-1][:200]
        raise MemwatchError(f"gdb failed ({cause}); check that it is a full gdb, with Python")
    if answer[1] in _REFUSALS:
        raise MemwatchError(_REFUSALS[answer[1]].format(pid=pid))
