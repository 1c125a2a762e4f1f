"""The result for one of a job's processes."""

from typing import Literal

from msgspec import Struct

from memwatch.model.diagnosis import Diagnosis
from memwatch.model.measurement import SignalName, Verdict

MAIN, WORKER = "main", "worker"
"""The role of the first process, and of one that was forked or that `multiprocessing` started."""

Ending = Literal["exited", "recycled", "failed", "killed"]


class ProcessResult(Struct, frozen=True, kw_only=True):
    pid: int
    role: str
    """`main`, `worker`, or the name of its script or program."""
    verdict: Verdict
    summary: str
    signal: SignalName
    bytes_per_iteration: float
    unit: str
    iterations: int
    watched_from: Literal["inside", "outside"]
    too_short: bool = False
    """Whether it is inconclusive because it had no loop that was long enough to judge."""
    diagnosis: Diagnosis | None = None
    route: str | None = None
    copied_bytes: int | None = None
    """How much of the memory that it shared with its parent has been copied since the fork."""
    ending: Ending | None = None
    """None if it was still running when the job ended."""
    exit_code: int | None = None
    """Where its parent saw it fail. It is negative for a signal."""
