"""A process as a source of events, read through the operating system alone."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from msgspec.structs import replace

from memwatch.agent.job.loop import JobLoop
from memwatch.model import FEWEST_EPOCHS, Instrument, Sample
from memwatch.model.events import Event, Limit, LoopEnded, LoopStarted, Noted, Sampled
from memwatch.model.log_findings import GIVEN
from memwatch.probes.limits import membership_of, sees_cgroup
from memwatch.probes.process import family, open_descriptors, private_bytes, read_each, read_process
from memwatch.probes.room import LimitGuard, room_left
from memwatch.units import format_size

OUTSIDE = Instrument(
    "psutil",
    2 << 20,
    signals=("rss", "child_memory", "descriptors", "threads", "children"),
    count_resolution=8,
)
_ALONE = replace(OUTSIDE, signals=tuple(s for s in OUTSIDE.signals if s != "child_memory"))
_LIMITS = (
    "from outside, memwatch cannot tell live memory from fragmentation, and sees no GPU, line or "
    "holder; RSS may not rise until a leak has used up memory that was freed earlier"
)
_UNSEEN_CGROUP = (
    "the cgroup of that process cannot be seen from here, so this machine's memory is taken for "
    "its limit; give the real one with --limit"
)
_START_UP_SECONDS = 60
_TICK_SECONDS = 0.25


class OutsideSource:
    def __init__(
        self,
        pid: int,
        emit: Callable[[Event], object],
        limit: Limit,
        started: float,
        *,
        stops: bool,
        process: int = 0,
    ) -> None:
        """`started` is when the job started, by `time.monotonic`. `process` is for its events."""
        self._pid, self._limit, self._started = pid, limit, started
        self._handle, self._process = emit, process
        self._guard = LimitGuard(limit, pid) if stops else None
        self._loop = _new_loop(1)
        self._first_seen = self._began = time.monotonic()
        self._libraries = 0
        self._alone: psutil.Process | None = None
        self.leaves_out_shared_pages = False
        """For a daemon such as the raylet, which maps the objects that other processes own."""

    def follow(self, wait: Callable[[float], bool]) -> None:
        """`wait` lets that many seconds pass, and returns whether to go on."""
        self._emit(Noted(_LIMITS))
        self._libraries = _count_libraries(family(self._pid))
        with contextlib.suppress(psutil.NoSuchProcess):
            while wait(_TICK_SECONDS):
                self._tick()

    def tick_alone(self, children: int, room: float | None) -> bool:
        """For a process whose children are watched on their own. Returns whether it still runs."""
        now = time.monotonic()
        try:
            if self._alone is None:
                self._alone = psutil.Process(self._pid)
                self._libraries = _count_libraries([self._alone])
            process = self._alone
            if not self._is_due(now, lambda: [process]):
                return psutil.pid_exists(self._pid)
            rss, times = process.memory_info().rss, process.cpu_times()
            if self.leaves_out_shared_pages:
                rss = private_bytes(process)
            if not (rss and process.is_running()):
                return False
            sample = Sample(
                iteration=self._loop.count,
                seconds=round(now - self._started, 3),
                rss=rss,
                heap=0,
                descriptors=next(iter(read_each([process], open_descriptors)), None),
                threads=process.num_threads(),
                children=children,
                background_seconds=round(times.user + times.system, 2),
            )
        except psutil.Error:
            return False
        self._report(sample, _ALONE, room, now)
        return True

    def forget(self) -> None:
        """An agent has taken over, and RSS has risen by what it loaded."""
        self._emit(LoopEnded(self._loop.number, forget=True))

    def _emit(self, event: Event) -> None:
        self._handle(replace(event, process=self._process))

    def _tick(self) -> None:
        now = time.monotonic()
        if self._guard and self._guard.is_near():
            self._guard = None
            note = f"sent it SIGTERM before it reached the {format_size(self._limit.bytes)} limit"
            self._emit(Noted(note, urgent=True))
            psutil.Process(self._pid).terminate()
        if self._is_due(now, lambda: family(self._pid)):
            self._sample(now)

    def _is_due(self, now: float, members: Callable[[], list[psutil.Process]]) -> bool:
        loop = self._loop
        if int(now - self._began) <= loop.count:
            return False
        loop.count = int(now - self._began)
        if now - self._first_seen < _START_UP_SECONDS:
            before, self._libraries = self._libraries, _count_libraries(members())
            if self._libraries > before:  # loading libraries is not a leak, so a new count begins
                self._emit(LoopEnded(loop.number, forget=loop.count <= FEWEST_EPOCHS))
                self._loop, self._began = _new_loop(loop.number + 1), now
                return False
        return loop.is_due(now - self._started)

    def _sample(self, now: float) -> None:
        loop, reading = self._loop, read_process(self._pid, shared_once=True)
        if not reading.rss:
            return  # it has ended, and is waiting for its parent
        times = read_each(family(self._pid), psutil.Process.cpu_times)
        sample = Sample(
            iteration=loop.count,
            seconds=round(now - self._started, 3),
            rss=reading.rss,
            heap=0,
            child_memory=reading.child_memory,
            descriptors=reading.descriptors,
            threads=reading.threads,
            children=reading.children,
            background_seconds=round(sum(each.user + each.system for each in times), 2),
        )
        self._report(sample, OUTSIDE, room_left(self._limit, self._pid), now)

    def _report(
        self, sample: Sample, instrument: Instrument, room: float | None, now: float
    ) -> None:
        loop = self._loop
        if not loop.is_reported:
            self._emit(LoopStarted(loop.number, loop.unit, loop.description, instrument))
        loop.sampled(sample, now - self._started, time.monotonic() - now)
        self._emit(Sampled(loop.number, sample, room))


def cgroup_notes(pid: int, limit: Limit) -> list[Noted]:
    """A warning if the limit of a process that memwatch did not start is hidden from it."""
    is_known = limit.source == GIVEN or sees_cgroup(membership=membership_of(pid))
    return [] if is_known else [Noted(_UNSEEN_CGROUP, urgent=True)]


def _count_libraries(processes: list[psutil.Process]) -> int:
    paths: set[bytes] = set()
    for process in processes:
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{process.pid}/maps").read_bytes().splitlines()
            paths.update(line.split()[-1] for line in lines if b".so" in line)
    return len(paths)


def _new_loop(number: int) -> JobLoop:
    return JobLoop(number, "second", "seconds, seen from outside")
