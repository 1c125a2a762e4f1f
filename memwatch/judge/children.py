"""What a child's verdict means for its job: how it ended, and what it copied from its parent."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from memwatch.judge import thresholds
from memwatch.model import Result
from memwatch.model.journal import ChildRecord
from memwatch.model.processes import WORKER, Ending
from memwatch.units import format_size

_SUCCESSOR_SLACK_SECONDS = 1.0
"""A worker's successor can start this long before memwatch sees that the worker has ended."""
_NEAR_THE_LIMIT = 0.8
_LEAST_COPIED_SHARE = 0.1
"""Every fork copies some of the interpreter's pages. More than this share of them is reported."""

# SIGHUP, SIGINT, SIGQUIT, SIGPIPE and SIGTERM, with which pools and servers end their workers.
_ORDERLY_EXIT_CODES = (None, 0, -1, -2, -3, -13, -15)
_COPY_ON_WRITE = (
    "a forked worker copies each page that it writes to, and Python writes to every object that "
    "it reads, to count references; data in a NumPy array or one bytes object stays shared"
)


class JudgedChild(NamedTuple):
    record: ChildRecord
    result: Result
    was_judged: bool
    """False if it had no loop that was long enough."""
    ending: Ending | None
    seconds: float


def ending_of(child: ChildRecord, children: Collection[ChildRecord]) -> Ending | None:
    """A worker was recycled if it exited by itself, and another like it then took its place."""
    if child.ended is None:
        return None
    if (code := child.ended.exit_code) not in _ORDERLY_EXIT_CODES:
        return "killed" if code and code < 0 else "failed"
    if _was_near_its_limit(child):
        return "killed"
    started, ended = child.started, child.ended.seconds
    earliest = max(ended - _SUCCESSOR_SLACK_SECONDS, (started.seconds + ended) / 2)
    has_successor = any(
        (other.started.role, other.started.parent) == (started.role, started.parent)
        and other.started.seconds > earliest
        for other in children
    )
    return "recycled" if has_successor and started.role == WORKER else "exited"


def _was_near_its_limit(child: ChildRecord) -> bool:
    """An engine ends such a worker with SIGTERM, as it ends any other."""
    own, loops = child.started.identity, child.journal.sampled_loops()
    last = max((loop.series.last for loop in loops), key=lambda s: s.seconds, default=None)
    is_replaced = child.started.role != WORKER and child.ended and child.ended.exit_code
    limit = own.limit_share * (own.limit or 0)
    return bool(is_replaced and last and limit and last.rss >= _NEAR_THE_LIMIT * limit)


def has_copied_much(child: ChildRecord) -> bool:
    least = max(thresholds.LARGE_GAIN, _LEAST_COPIED_SHARE * child.started.inherited)
    return child.copied is not None and child.copied.bytes >= least


def with_copied_memory(result: Result, child: ChildRecord) -> Result:
    """Copying stops at what the parent had, so it is never a leak."""
    if not (child.copied and has_copied_much(child)) or result.verdict == "leak":
        return result
    summary = (
        f"copy-on-write: it has copied {format_size(child.copied.bytes)} of the "
        f"{format_size(child.started.inherited)} that it shared with its parent"
    )
    if result.verdict in ("clean", "bounded"):
        size = child.started.inherited + (result.bounded_bytes or 0)
        notes = [*result.notes, f"its own allocations showed: {result.summary}"]
        result = replace(
            result, verdict="bounded", summary=summary, bounded_bytes=size, notes=notes
        )
    else:
        result = replace(result, notes=[*result.notes, summary])
    return result


def copy_on_write_notes(children: Collection[JudgedChild]) -> list[str]:
    sizes = [
        c.record.copied.bytes for c in children if c.record.copied and has_copied_much(c.record)
    ]
    if not sizes:
        return []
    return [f"copy-on-write took up to {format_size(max(sizes))} in each worker: {_COPY_ON_WRITE}"]
