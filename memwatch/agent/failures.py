"""An exception as a `Failure`, with the user's frames and none of memwatch's."""

import traceback

from memwatch.errors import MemwatchError
from memwatch.explain.user_code import is_ours
from memwatch.model import Failure


def failure_from(error: BaseException) -> Failure:
    if isinstance(error, MemwatchError):
        return Failure("target", str(error))
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = users_frames(report.stack)
    text = "".join(report.format())
    if isinstance(error, SystemExit):
        return Failure("exit", f"it called exit({error.code!r})", text)
    message = str(report).strip().partition("\n")[0][:300]
    return Failure("exception", f"{type(error).__name__}: {message}".removesuffix(": "), text)


def job_failure(error: BaseException) -> Failure:
    """For an exception that ends a job, whose traceback Python prints itself."""
    return Failure(
        "memory" if isinstance(error, MemoryError) else "exception", failure_from(error).cause
    )


def users_frames(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    ours = [index for index, frame in enumerate(frames) if is_ours(frame.filename)]
    return frames[ours[-1] + 1 :] if ours else list(frames)
