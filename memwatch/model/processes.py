"""Who one of a job's processes is, and its result."""

from typing import Literal, NamedTuple

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from memwatch.model.diagnosis import Diagnosis
from memwatch.model.measurement import SignalName, Verdict

MAIN, WORKER = "main", "worker"
"""The role of the first process, and of one that was forked or that `multiprocessing` started."""

Ending = Literal["exited", "recycled", "failed", "killed"]


ENGINE_TASKS = "tasks that the worker ran"
"""The loop of a Ray, Dask or Celery worker. Earlier releases counted seconds in its place."""


class Identity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a process's environment and its engine say about it."""

    name: str | None = None
    host: str | None = None
    rank: int | None = None
    ranks: int | None = None
    """How many ranks the job has. A rank's own children have its `rank`, and not this."""
    engine: str | None = None
    is_daemon: bool = False
    """Whether it runs the engine's own code, and not the job's."""
    start_up_bytes: int = 0
    """What a daemon is known to gain before it stops growing."""
    limit: float | None = None
    """A memory limit of its own, which `limit_source` names."""
    limit_source: str = ""
    limit_share: float = 1.0
    """The share of that limit at which it is ended."""
    is_shared: bool = False
    """Whether other jobs' tasks have run in it too."""

    def updated(self, news: "Identity") -> "Identity":
        return replace(self, **to_builtins(news))


def label_of(name: str | None, host: str | None, role: str, pid: int) -> str:
    """What to call a process in a sentence."""
    if not name:
        return f"{role} {pid}"
    return f"{name} on {host}" if host and not name.endswith(f"@{host}") else name


class Point(NamedTuple):
    """The main figures of a sample. A job can have thousands of processes."""

    seconds: float
    """Since the job started."""
    unit: str
    iteration: int
    rss: int
    live: int
    value: int | None
    """Of the signal that the process's verdict rests on."""


class ProcessResult(Struct, frozen=True, kw_only=True):
    pid: int
    role: str
    """`main`, `worker`, or the name of its script or program."""
    name: str | None = None
    """What its user calls it, such as `rank 1` or an actor's class."""
    host: str | None = None
    rank: int | None = None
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
    daemon: bool = False
    """Whether it is an engine's own. It decides the job's verdict only as a `leak`."""
    excluded: bool = False
    """Whether `--exclude` has left it out of the job's verdict."""
    engine_log_bytes: int | None = None
    """What its engine's capped logs hold. They are no part of its rate."""
    curve: list[Point] = []

    @property
    def label(self) -> str:
        return label_of(self.name, self.host, self.role, self.pid)
