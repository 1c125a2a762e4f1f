"""Stopping a job with several processes before it reaches its memory limit."""

import time
from collections.abc import Callable

import psutil

from memwatch.model.events import Event, Limit, Noted
from memwatch.probes.process import family, read_each
from memwatch.probes.room import LimitGuard, room_left
from memwatch.units import format_size

_GRACE_SECONDS = 3.0
_SPENT_SHARE = 1 / 2
"""Children get SIGTERM after the grace, if they go on to use this share of the room that was left.

A shell does not pass a signal on, and an executor waits for all its tasks before it exits.
"""


class JobStopper:
    def __init__(
        self, pid: int, limit: Limit, emit: Callable[[Event], object], *, has_agent: bool
    ) -> None:
        self._pid, self._limit, self._emit = pid, limit, emit
        self.has_agent = has_agent
        """Whether the first process has an agent that stops it."""
        self._guard = LimitGuard(limit, pid)
        self._near: tuple[float, float] | None = None
        """When the limit came near, and the room that was left then."""
        self._children: list[psutil.Process] = []

    def tick(self) -> None:
        if self._near is None and self._guard.is_near():
            self._near = time.monotonic(), room_left(self._limit, self._pid)
            members = family(self._pid)
            self._children = members[1:]
            if not self.has_agent:
                note = f"sent it SIGTERM, short of the {format_size(self._limit.bytes)} limit"
                self._emit(Noted(note, urgent=True))
                read_each(members[:1], psutil.Process.terminate)
        elif self._near and self._children and time.monotonic() > self._near[0] + _GRACE_SECONDS:
            least = (1 - _SPENT_SHARE) * self._near[1]
            if room_left(self._limit, self._pid) <= least:
                self.finish()

    def finish(self) -> None:
        """Ends the children that the first process has not ended."""
        running = [child for child in self._children if child.is_running()]
        self._children = []
        if read_each(running, psutil.Process.terminate):
            limit = format_size(self._limit.bytes)
            note = f"sent SIGTERM to the job's children, short of the {limit} limit"
            self._emit(Noted(note, urgent=True))
