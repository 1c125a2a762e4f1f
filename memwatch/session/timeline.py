"""A finished job's timeline, written out and added to its result."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from memwatch.errors import MemwatchError
from memwatch.model import Run
from memwatch.model.options import Options
from memwatch.reports.trace_file import Timeline


@contextlib.contextmanager
def spool_file() -> Iterator[Path | None]:
    """Gives None if the file cannot be created. The job still runs then."""
    with contextlib.ExitStack() as stack:
        spool = None
        with contextlib.suppress(OSError):
            spool = Path(stack.enter_context(tempfile.NamedTemporaryFile(prefix="memwatch-")).name)
        yield spool


def with_timeline(run: Run, spool: Path | None, options: Options, pid: int) -> Run:
    (result,) = run.results
    try:
        if spool is None:
            raise MemwatchError("no temporary file could be made; see TMPDIR")
        timeline = Timeline(spool, result.name, pid)
        result = replace(result, calls=timeline.calls())
        if options.trace:
            timeline.write(Path(options.trace))
    except (MemwatchError, OSError) as error:
        result = replace(result, notes=[*result.notes, f"no trace was written: {error}"])
    return replace(run, results=[result])
