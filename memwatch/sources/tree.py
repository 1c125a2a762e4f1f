"""A job's processes: which there are, how each is watched, and how each has ended."""

import contextlib
import itertools
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import psutil
from msgspec.structs import replace

from memwatch.agent.job.late_start import is_helper
from memwatch.agent.job.roles import role_of
from memwatch.engines import registry as engines
from memwatch.model.events import (
    Copied,
    Event,
    Identified,
    Limit,
    Noted,
    ProcessEnded,
    ProcessStarted,
    Reaped,
    Sampled,
)
from memwatch.model.processes import MAIN
from memwatch.probes.process import family, read_each
from memwatch.probes.room import room_left
from memwatch.probes.sharing import anonymous_resident_bytes, copied_bytes
from memwatch.probes.status import exit_code_of_zombie, is_silent_clone
from memwatch.sources import identities
from memwatch.sources.outside import OutsideSource
from memwatch.sources.stopping import JobStopper

if sys.platform != "win32":
    import resource

_SECONDS_FOR_AN_AGENT = 3.0
"""A process that has had no agent for this long is watched from outside."""
_MOST_PROCESSES, _SPARE_DESCRIPTORS = 512, 64
_LEAST_SCAN_SECONDS, _SCAN_SHARE = 1.0, 0.01
"""The processes are looked at this often, unless that would take more than this share of a core."""
_SECONDS_FOR_A_TITLE = 60.0
"""A daemon may show what it is only once it has started, and has changed its command line."""
_COPIED_STEP = 1 << 20
_KEPT_SHARE = 0.9
"""Pages also stop being shared when the parent frees them, so it must still have this share."""

_AGENT_GONE = (
    "the job replaced itself with another program, or closed memwatch's descriptor; "
    "it was watched from outside after that"
)
_NO_AGENT = (
    "no process loaded the agent, so the command was watched from outside; "
    "that takes Python 3.11 or newer, without -I, -E or -S, and running for over a second"
)
_TOO_MANY = "more than {} processes ran at once; the rest were not watched"


@dataclass
class _Program:
    started: ProcessStarted
    outside: OutsideSource | None = None
    exit_code: int | None = None
    copied: int = 0
    is_remote: bool = False
    """Whether it is a worker of a running cluster, whose pid means nothing on this host."""


class ProcessTree:
    def __init__(
        self,
        pid: int,
        emit: Callable[[Event], object],
        limit: Limit,
        began: float,
        *,
        script: Sequence[str],
        stops: bool,
    ) -> None:
        """`began` is by `time.monotonic`.

        `script` is the command that would run a script unwatched. It has an agent from the start.
        """
        self._pid, self._emit, self._limit, self._began = pid, emit, limit, began
        self._script, self._is_script = script, bool(script)
        self._shut_down: set[int] = set()
        """The pids of the processes that their engine is ending."""
        self._orderly_codes: dict[int, tuple[int, ...]] = {}
        self._stopper = JobStopper(pid, limit, emit, has_agent=bool(script)) if stops else None
        self._programs: dict[int, _Program] = {}
        # An event that names no process has the number 0, so a child must never get that one.
        self._numbers = itertools.count(1)
        self._first_numbers = itertools.chain([0], self._numbers)
        self._without_agent: dict[psutil.Process, float] = {}
        self._children: Counter[int] = Counter()
        self._next_scan = 0.0
        self._has_had_an_agent = False
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = min(_MOST_PROCESSES, max(1, descriptors - _SPARE_DESCRIPTORS))
        self.room: float | None = None
        """The bytes that were left under the limit at the last look."""

    def agent_joined(self, started: ProcessStarted | None) -> int | None:
        """Returns the number for its events, or None if it is not to be watched.

        The agent that a script starts with does not introduce itself.
        """
        pid, self._has_had_an_agent = started.pid if started else self._pid, True
        for number, program in list(self._programs.items()):
            if program.started.pid == pid and program.outside:
                program.outside.forget()
                self._end(number, forget=True)
        if started is None or pid == self._pid:
            started = ProcessStarted(pid, MAIN)
        joined = self._start(started)
        return joined.started.process if joined else None

    def worker_joined(self, started: ProcessStarted) -> int | None:
        """The same for a worker of a running cluster."""
        joined = self._start(started, is_remote=True)
        return joined.started.process if joined else None

    def identify(self, number: int, event: Identified) -> None:
        program = self._programs[number]
        lookup = identities.no_lookup if program.is_remote else self._local
        self._update(
            program, identities.with_news(program.started, event, self._limit.bytes, lookup)
        )

    def shut_down(self, engine: str) -> None:
        self._shut_down |= {
            program.started.pid
            for program in self._on_this_host()
            if program.started.identity.engine == engine
        }

    def room_of(self, number: int, event: Sampled) -> float | None:
        room, own = event.room, self._programs[number].started.identity
        room = self.room if room is None else room
        if not own.limit:
            return room
        left = max(0.0, own.limit_share * own.limit - event.sample.rss)
        return left if room is None else min(room, left)

    def agent_left(self, number: int) -> None:
        program = self._programs[number]
        if not program.is_remote:
            pid = program.started.pid
            program.exit_code = program.exit_code or self._failure(pid, exit_code_of_zombie(pid))
        self._end(number)

    def reaped(self, event: Reaped) -> None:
        if not self._failure(event.pid, event.exit_code):
            return
        running = [each for each in self._on_this_host() if each.started.pid == event.pid]
        for program in running:
            program.exit_code = event.exit_code
        if not running:
            self._emit(event)

    def tick(self) -> None:
        now = time.monotonic()
        if self._stopper:
            self._stopper.tick()
        if now >= self._next_scan:
            cost = time.thread_time()
            self._scan(now)
            cost = time.thread_time() - cost
            self._next_scan = now + max(_LEAST_SCAN_SECONDS, cost / _SCAN_SHARE)
        for number, program in list(self._programs.items()):
            pid = program.started.pid
            if program.outside and not program.outside.tick_alone(self._children[pid], self.room):
                self.agent_left(number)

    def seconds_to_rest(self) -> float:
        """Until the next `tick` is needed. The channel of a job's only process shows its end."""
        pids = [(each.started.pid, each.outside) for each in self._programs.values()]
        is_alone = pids == [(self._pid, None)] and not self._stopper
        return self._next_scan - time.monotonic() if is_alone else 0.0

    def finish(self) -> None:
        """The first process has ended."""
        if self._stopper:
            self._stopper.finish()
        if not (self._is_script or self._has_had_an_agent):
            self._emit(Noted(_NO_AGENT))

    def _on_this_host(self) -> list[_Program]:
        return [program for program in self._programs.values() if not program.is_remote]

    def _local(self, pid: int) -> ProcessStarted | None:
        return next((p.started for p in self._on_this_host() if p.started.pid == pid), None)

    def _failure(self, pid: int, code: int | None) -> int | None:
        """The exit code, unless it is only the way in which an engine ends its processes."""
        is_shutdown = pid in self._shut_down and code == -signal.SIGKILL
        return None if is_shutdown or code in self._orderly_codes.get(pid, ()) else code

    def _update(self, program: _Program, started: ProcessStarted) -> None:
        engine = engines.BY_NAME.get(started.identity.engine or "")
        if engine and not (program.is_remote or started.identity.is_daemon):
            self._orderly_codes[started.pid] = engine.orderly_exit_codes
        if started != program.started:
            program.started = started
            self._emit(started)

    def _start(self, started: ProcessStarted, *, is_remote: bool = False) -> _Program | None:
        is_first = started.pid == self._pid and not is_remote
        if len(self._programs) >= self._most and not is_first:
            self._emit(Noted(_TOO_MANY.format(self._most), is_unseen_work=is_remote))
            return None
        if not is_remote:
            self._shut_down.discard(started.pid)
            self._orderly_codes.pop(started.pid, None)
            started = identities.first_look(started, self._script if is_first else (), self._local)
        started = replace(started, process=next(self._first_numbers if is_first else self._numbers))
        self._programs[started.process] = _Program(started, is_remote=is_remote)
        self._emit(started)
        return self._programs[started.process]

    def _end(self, number: int, *, forget: bool = False) -> None:
        program = self._programs.pop(number)
        if program.started.parent is not None:
            seconds = round(time.monotonic() - self._began, 3)
            self._emit(ProcessEnded(seconds, program.exit_code, forget, process=number))

    def _scan(self, now: float) -> None:
        members = family(self._pid)
        self._children = Counter(read_each(members, psutil.Process.ppid))
        self.room = room_left(self._limit, self._pid)
        watched = {program.started.pid for program in self._on_this_host()}
        self._without_agent = {
            member: self._without_agent.get(member, now)
            for member in members
            if member.pid not in watched
        }
        for member, since in self._without_agent.items():
            is_a_command = member.pid == self._pid and not self._is_script
            if is_a_command or now - since >= _SECONDS_FOR_AN_AGENT:
                with contextlib.suppress(psutil.Error):
                    self._watch_from_outside(member)
        for program in self._on_this_host():
            self._read_copied_memory(program)
            started = program.started
            is_young = now - self._began - started.seconds < _SECONDS_FOR_A_TITLE
            if is_young and started.parent and not started.identity.name:
                with contextlib.suppress(psutil.Error):
                    command = psutil.Process(started.pid).cmdline()
                    self._update(program, identities.as_daemon(started, command))

    def _watch_from_outside(self, member: psutil.Process) -> None:
        command, pid = member.cmdline(), member.pid
        if not command or is_silent_clone(pid):  # a zombie, or the explainer's copy of a process
            return
        if pid == self._pid:
            started = ProcessStarted(pid, MAIN, has_agent=False)
            if self._is_script:
                if not self._has_had_an_agent:  # it is still starting
                    return
                self._emit(Noted(_AGENT_GONE, urgent=True))
                if self._stopper:
                    self._stopper.has_agent = False
        elif is_helper(command, engines.HELPERS):
            return
        else:
            seconds = round(time.monotonic() - self._began, 3)
            started = ProcessStarted(pid, role_of(command), seconds, member.ppid(), has_agent=False)
        if program := self._start(started):
            number = program.started.process
            program.outside = OutsideSource(
                pid, self._emit, self._limit, self._began, stops=False, process=number
            )
            program.outside.leaves_out_shared_pages = program.started.identity.is_daemon

    def _read_copied_memory(self, program: _Program) -> None:
        started = program.started
        if started.parent is None or started.inherited - program.copied < _COPIED_STEP:
            return
        copied = copied_bytes(started.pid, started.inherited)
        is_kept = anonymous_resident_bytes(started.parent) >= _KEPT_SHARE * started.inherited
        if is_kept and copied - program.copied >= _COPIED_STEP:
            program.copied = copied
            self._emit(Copied(copied, process=started.process))
