"""Why a process ended, from its exit code and from the stacks that it dumped."""

import re
import signal
import traceback

from memwatch.agent.failures import users_frames
from memwatch.model import Failure

_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def failure_from_exit(code: int, dump: str) -> Failure:
    if code >= 0:
        return Failure("exit", f"it exited with code {code}")
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    hint = ", which the kernel sends when memory runs out" if name == "SIGKILL" else ""
    return Failure("crash", f"stopped by {name}{hint}", traceback_from_dump(dump))


def traceback_from_dump(dump: str) -> str:
    """The stack of the thread at fault, from what `faulthandler` wrote."""
    threads = [block for block in dump.split("\n\n") if _DUMPED_FRAME.search(block)]
    if not threads:
        return ""
    current = next((block for block in threads if "Current thread" in block), threads[-1])
    frames = [
        traceback.FrameSummary(file, int(line), function)
        for file, line, function in reversed(_DUMPED_FRAME.findall(current))
    ]
    lines = traceback.format_list(users_frames(frames))
    return "".join(["Stack (most recent call last):\n", *lines]) if lines else ""
