"""Why a worker failed, told in terms of the user's code and without our own frames."""

import re
import signal
import traceback
from pathlib import Path

from memwatch.errors import MemwatchError
from memwatch.model import Failure

_PACKAGE = Path(__file__).parent.parent
_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def failure_from(error: BaseException) -> Failure:
    if isinstance(error, MemwatchError):
        return Failure("target", str(error))
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = _from_first_foreign(report.stack)
    text = "".join(report.format())
    if isinstance(error, SystemExit):
        return Failure("exit", f"it called exit({error.code!r})", text)
    message = str(report).strip().partition("\n")[0][:300]
    return Failure("exception", f"{type(error).__name__}: {message}".removesuffix(": "), text)


def failure_from_exit(code: int, dump: str) -> Failure:
    if code >= 0:
        return Failure("exit", f"it exited with code {code}")
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    hint = ", as the kernel does when memory runs out" if name == "SIGKILL" else ""
    return Failure("crash", f"it was ended by {name}{hint}", traceback_from_dump(dump))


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
    lines = traceback.format_list(_from_first_foreign(frames))
    return "".join(["Stack (most recent call last):\n", *lines]) if lines else ""


def _from_first_foreign(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    ours = [index for index, frame in enumerate(frames) if _is_ours(Path(frame.filename))]
    return frames[ours[-1] + 1 :] if ours else list(frames)


def _is_ours(file: Path) -> bool:
    return file.is_relative_to(_PACKAGE) and not file.is_relative_to(_PACKAGE / "scenarios")
