"""A finished job's timeline, written out and added to its result."""

from pathlib import Path

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.result import Run
from memwatch.timeline.trace_file import Timeline
from memwatch.watching.request import Request


def with_timeline(run: Run, spool: Path, request: Request, pid: int) -> Run:
    (result,) = run.results
    try:
        timeline = Timeline(spool, result.name, pid)
        result = replace(result, calls=timeline.calls())
        if request.trace:
            timeline.write(Path(request.trace))
    except (MemwatchError, OSError) as error:
        result = replace(result, notes=[*result.notes, f"no trace was written: {error}"])
    return replace(run, results=[result])
