"""Watching a process by what the operating system says of it."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from memwatch.errors import MemwatchError
from memwatch.model import Environment, Instrument, Run, Sample
from memwatch.model.events import Ended, Found, Noted, Sampled, Versions
from memwatch.probes.process import family, read_process
from memwatch.probes.room import LimitGuard, find_limit, room_left
from memwatch.units import format_size
from memwatch.watching.analyst import Analyst
from memwatch.watching.clock import Clock
from memwatch.watching.request import Request

_INSTRUMENT = Instrument(
    "psutil", 2 << 20, signals=("rss", "child_memory", "descriptors", "threads", "children"),
    count_resolution=8,
)  # fmt: skip
_BLIND = (
    "from outside, live memory cannot be told from fragmentation, a young leak hides in freed "
    "memory, and neither a GPU nor a line or holder can be seen; `memwatch watch SCRIPT` sees them"
)
_START_UP_SECONDS = 60
_TICK_SECONDS = 0.25


class Outside:
    def __init__(self, pid: int, analyst: Analyst, request: Request) -> None:
        self._pid, self._analyst = pid, analyst
        self._limit = analyst.journal.began.limit
        self._guard = LimitGuard(self._limit, pid) if request.stops else None
        self._clock = Clock(1, "second", "seconds, seen from outside")
        self._started = self._began = time.monotonic()
        self._libraries = 0

    def follow(self, wait: Callable[[float], bool]) -> None:
        """`wait` lets that many seconds pass, and says whether to go on."""
        self._analyst.handle(Versions(Environment(python="", allocator=_INSTRUMENT.allocator)))
        self._analyst.handle(Noted(_BLIND))
        self._libraries = self._count_libraries()
        with contextlib.suppress(psutil.NoSuchProcess):
            while wait(_TICK_SECONDS):
                self._tick()

    def _tick(self) -> None:
        clock, now = self._clock, time.monotonic()
        if self._guard and self._guard.is_near():
            self._guard = None
            note = f"sent it SIGTERM, short of the {format_size(self._limit.bytes)} limit"
            self._analyst.handle(Noted(note, urgent=True))
            psutil.Process(self._pid).terminate()
        if int(now - self._began) <= clock.count:
            return
        clock.count = int(now - self._began)
        if now - self._started < _START_UP_SECONDS:
            before, self._libraries = self._libraries, self._count_libraries()
            if self._libraries > before:  # it is still starting up
                self._began = now
                clock.restart(None, now - self._started)
                return
        if clock.is_due(now - self._started):
            self._sample(now)

    def _sample(self, now: float) -> None:
        clock, reading = self._clock, read_process(self._pid, shared_once=True)
        if not reading.rss:
            return  # it has ended, and waits for its parent
        if not clock.is_known:
            self._analyst.handle(Found(clock.number, clock.unit, clock.description, _INSTRUMENT))
        sample = Sample(
            iteration=clock.count,
            seconds=round(now - self._started, 3),
            rss=reading.rss,
            heap=0,
            child_memory=reading.child_memory,
            descriptors=reading.descriptors,
            threads=reading.threads,
            children=reading.children,
        )
        clock.sampled(now - self._started, time.monotonic() - now)
        self._analyst.handle(Sampled(clock.number, sample, room_left(self._limit, self._pid)))

    def _count_libraries(self) -> int:
        paths: set[bytes] = set()
        for process in family(self._pid):
            with contextlib.suppress(OSError):
                lines = Path(f"/proc/{process.pid}/maps").read_bytes().splitlines()
                paths.update(line.split()[-1] for line in lines if b".so" in line)
        return len(paths)


def watch_process(pid: int, request: Request, duration: float | None) -> Run:
    """Until it ends, the time is up, or we are interrupted."""
    try:
        process = psutil.Process(pid)
        name = f"process {pid} ({process.name()})"
        read_process(pid)
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        raise MemwatchError(f"there is no process {pid}; check the id with `ps`") from None
    except psutil.AccessDenied:
        raise MemwatchError(f"process {pid} is another user's; run memwatch as that user") from None
    analyst = Analyst(name, request, find_limit(request.limit, pid), inside=False)
    started = time.monotonic()

    def is_alive() -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    def wait(seconds: float) -> bool:
        time.sleep(seconds)
        return is_alive() and (duration is None or time.monotonic() - started < duration)

    with contextlib.suppress(KeyboardInterrupt, SystemExit):
        Outside(pid, analyst, request).follow(wait)
    if not is_alive():
        analyst.handle(Noted("the process has ended; only its parent can see how"))
    analyst.handle(Ended(time.monotonic() - started))
    return analyst.conclusion()
