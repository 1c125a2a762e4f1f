"""Who each of a job's processes is, from its command, its environment and its agent."""

import contextlib
import socket
from collections.abc import Callable, Mapping, Sequence

import psutil
from msgspec.structs import replace

from memwatch.agent.job.roles import role_of
from memwatch.engines import registry as engines
from memwatch.engines.ranks import read_rank
from memwatch.model.events import Identified, ProcessStarted
from memwatch.model.processes import Identity

Lookup = Callable[[int], ProcessStarted | None]
"""Gives the watched process with this pid, on this host."""


def identity_from(environment: Mapping[str, str]) -> Identity:
    return Identity(host=socket.gethostname()).updated(read_rank(environment) or Identity())


def first_look(started: ProcessStarted, command: Sequence[str], lookup: Lookup) -> ProcessStarted:
    """`command` stands in for the process's own, unless it is empty."""
    started = replace(started, identity=Identity(host=socket.gethostname()))
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(started.pid)
        started = as_daemon(started, command or process.cmdline())
        if rank := read_rank(process.environ()):
            return with_news(started, Identified(rank), None, lookup)
    return started


def as_daemon(started: ProcessStarted, command: Sequence[str]) -> ProcessStarted:
    daemon = engines.daemon(role_of(command), command)
    return replace(started, identity=started.identity.updated(daemon)) if daemon else started


def with_news(
    started: ProcessStarted, event: Identified, limit: float | None, lookup: Lookup
) -> ProcessStarted:
    """`limit` is the job's. A higher limit of the process's own would never be reached."""
    old, news = started.identity, event.identity
    if news.limit and news.limit > (old.limit or limit or news.limit):
        news = replace(news, limit=None, limit_source="", limit_share=1.0)
    if news.ranks:
        if old.is_daemon:  # a launcher's variables are about its node
            return started
        name = f"rank {news.rank}"
        if _has_inherited(started.pid, news, lookup):
            name, news = f"{started.role} of {name}", replace(news, ranks=None)
        news = replace(news, name=None if old.engine else name)
    return replace(started, role=event.role or started.role, identity=old.updated(news))


def _has_inherited(pid: int, rank: Identity, lookup: Lookup) -> bool:
    """A shell that only starts the rank's script does not count as the rank."""
    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process(pid).parents() if lookup is not no_lookup else ():
            above = lookup(parent.pid)
            if above and above.has_agent and above.identity.ranks:
                return (above.identity.rank, above.identity.ranks) == (rank.rank, rank.ranks)
    return False


def no_lookup(pid: int) -> None:
    """For a process on another host."""
