"""How far a job is from its memory limit."""

import time

import psutil

from memwatch.model.events import Limit
from memwatch.model.log_findings import GIVEN
from memwatch.probes.limits import available_memory, membership_of, memory_limit
from memwatch.probes.process import family, family_memory

_RESERVE = 0.05
_CHECK_SECONDS = 0.1


def find_limit(given: float | None, pid: int | None = None) -> Limit:
    if given is not None:
        return Limit(given)
    limit = memory_limit(membership=membership_of(pid))
    is_cgroups = limit < psutil.virtual_memory().total
    return Limit(limit, "the cgroup's" if is_cgroups else "this machine's memory")


def room_left(limit: Limit, pid: int) -> float:
    """Other processes share a cgroup's or a machine's memory; a given limit is the job's alone."""
    if limit.source == GIVEN:
        return max(0.0, limit.bytes - family_memory(family(pid), 0))
    return available_memory(membership=membership_of(pid))


class LimitGuard:
    """Cheap enough to ask on every iteration."""

    def __init__(self, limit: Limit, pid: int) -> None:
        self.limit, self._pid = limit, pid
        self._next_check = 0.0
        self._room: float | None = None
        self._rises = (0.0, 0.0)

    def is_near(self) -> bool:
        """Whether the job is within 5% of the limit, or two more such rises would pass it."""
        now = time.monotonic()
        if now < self._next_check:
            return False
        started = time.thread_time()  # on a busy machine, the wait for a core is far longer
        before, self._room = self._room, room_left(self.limit, self._pid)
        self._next_check = now + max(_CHECK_SECONDS, 100 * (time.thread_time() - started))
        if before is not None and before - self._room > self.limit.bytes / 1000:
            self._rises = (self._rises[1], before - self._room)
        return self._room < max(_RESERVE * self.limit.bytes, 2 * min(self._rises))
