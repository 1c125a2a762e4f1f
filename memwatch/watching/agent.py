"""The part of memwatch that runs in the job: it samples at each beat that is due."""

import contextlib
import math
import os
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from memwatch.adapter.checkpoint import save_checkpoint
from memwatch.explain.user_code import UserCode
from memwatch.model import Environment, Result, Sample
from memwatch.model.events import Capped, Event, Found, Left, Noted, Sampled, Versions
from memwatch.monitor.environment import describe_environment
from memwatch.monitor.subject import take_sample
from memwatch.probes.limits import available_cores, available_memory
from memwatch.probes.room import LimitGuard, find_limit, room_left
from memwatch.probes.sampler import Sampler
from memwatch.timeline.spans import span
from memwatch.units import format_size
from memwatch.watching.clock import Clock
from memwatch.watching.exiting import exit_job
from memwatch.watching.request import Order, Request, Send
from memwatch.watching.residue import Residue
from memwatch.watching.window import Window

if TYPE_CHECKING:
    from memwatch.timeline.recorder import Recorder

_ROOM_TO_EXPLAIN = 256 << 20
_LEAST_PATIENCE, _PATIENT_ITERATIONS = 10.0, 20
_BEATS_OF_A_LOOP = 5
_RECENT_SECONDS = 0.01


class Agent:
    """A fault in here ends the watching, and never the job."""

    # Tracing is global to the process, and would disturb any other agent's samples.
    _window: ClassVar[Window | None] = None
    _residue: ClassVar[Residue] = Residue()

    def __init__(self, send: Send, request: Request, code: UserCode, home: object = None) -> None:
        self._deliver, self._request, self._code, self._home = send, request, code, home
        self._pid, self._started = os.getpid(), time.monotonic()
        self._limit = find_limit(request.limit)
        self._guard = LimitGuard(self._limit, self._pid) if request.stops else None
        self._sampling = threading.Lock()
        self._clocks = 0
        self._latest: Sample | None = None
        self._latest_at = 0.0
        self._environment: Environment | None = None
        self._explaining: tuple[Clock, Result, Sample] | None = None
        self.sampler = Sampler(whole_job=True)
        # A default thread pool starts up to this many threads, one by one, as it needs them.
        self._instrument = replace(
            self.sampler.instrument, count_resolution=min(32, available_cores() + 4) + 2
        )
        self.recorder: Recorder | None = None
        self.is_active = True
        self.has_stopped = False
        self.last_beat = -math.inf
        self._stand_in: Clock | None = None
        self._beats_beside_it = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def clock(self, unit: str, description: str) -> Clock:
        self._clocks += 1
        return Clock(self._clocks, unit, description)

    def restart(self, clock: Clock, planned: int | None, *, warming: bool = False) -> None:
        self._end_window(clock)
        clock.restart(planned, self.seconds, warming=warming)

    @property
    def is_explaining(self) -> bool:
        return Agent._window is not None and not Agent._window.is_over

    def recent_sample(self) -> Sample | None:
        """For a log of its own. None while tracing inflates the heap."""
        if not self.is_active or self.is_explaining:
            return None
        if self._latest and self.seconds - self._latest_at < _RECENT_SECONDS:
            return self._latest
        return Agent._residue.removed_from(take_sample(self.sampler, 0, 0))

    def beat(self, clock: Clock, done: int = 1, *, sample: bool = True) -> None:
        """`done` more iterations are behind the loop. With none, this may be in mid-iteration."""
        clock.count += done
        if not self.is_active:
            return
        now = self.seconds
        window = Agent._window
        try:
            if clock.unit != "second":
                self.last_beat = now
                if self._stand_in:
                    self._displace(self._stand_in)
            if window and not window.is_over:
                if done and window.clock is clock and window.is_due():
                    self._alone(self._paused, window.hold)
            elif sample and clock.is_due(now):
                self._alone(self._sample, clock)
            must_stop = self._guard and os.getpid() == self._pid and self._guard.is_near()
        except Exception as error:
            self.give_up(error)
            return
        if must_stop:
            self._stop(clock)

    def stand_in(self, clock: Clock) -> None:
        """Start a clock that counts only until a real loop begins."""
        self.restart(clock, None)
        self._stand_in, self._beats_beside_it = clock, 0

    @property
    def has_stand_in(self) -> bool:
        return self._stand_in is not None

    def _displace(self, stand_in: Clock) -> None:
        self._beats_beside_it += 1
        if Agent._window and Agent._window.clock is stand_in:
            Agent._window.end(wait=False)
        if self._beats_beside_it >= _BEATS_OF_A_LOOP:  # so all that was start-up, or a pause
            self._stand_in, stand_in.is_known = None, False
            self.send(Left(stand_in.number, forget=True))

    def leave(self, clock: Clock, *, finished: bool = True, forget: bool = False) -> None:
        """A loop that was broken off keeps its planned length, for the tolerance and forecast."""
        self._end_window(clock)
        if clock.is_known and finished:
            clock.is_known = False
            self.send(Left(clock.number, forget))

    def close(self) -> None:
        if self._explaining:
            self._end_window(self._explaining[0])
        self.is_active = False

    def send(self, event: Event) -> Order | None:
        try:
            if self.is_active and os.getpid() == self._pid:
                return self._deliver(event)
        except Exception as error:
            self.give_up(error)
        return None

    def _alone(self, action: Callable[..., None], argument: object) -> None:
        """Other threads go on with the job, and a forked child is not watched from inside."""
        self.is_active = self.is_active and os.getpid() == self._pid
        if self.is_active and self._sampling.acquire(blocking=False):
            try:
                action(argument)
            finally:
                self._sampling.release()

    def _sample(self, clock: Clock) -> None:
        started, residue = time.monotonic(), Agent._residue
        if (environment := describe_environment(self._instrument)) != self._environment:
            self._environment = environment
            self.send(Versions(environment))
        if not clock.is_known:
            loop = (clock.number, clock.unit, clock.description)
            self.send(Found(*loop, self._instrument, clock.planned, clock.first))
        if clock.cap:
            self.send(Capped(clock.number, clock.count, [clock.cap()]))
        seconds = round(self.seconds - residue.seconds, 4)
        sample = residue.removed_from(take_sample(self.sampler, clock.count, seconds))
        if self._explaining and self._explaining[0] is clock:
            (_, leak, before), self._explaining = self._explaining, None
            sample = residue.learn(leak, before, sample) if clock.is_known else sample
        if self.recorder:
            self.recorder.mark()
        room = room_left(self._limit, self._pid)
        order = self.send(Sampled(clock.number, sample, room, clock.steps, clock.warming))
        self._latest, self._latest_at = sample, self.seconds
        clock.sampled(self.seconds, time.monotonic() - started)
        if order and not self.is_explaining:
            self._explain(clock, order, sample)

    def _explain(self, clock: Clock, order: Order, latest: Sample) -> None:
        if available_memory() < _ROOM_TO_EXPLAIN:
            self.send(Noted("too little memory was left to trace the growth safely"))
            return
        from memwatch.watching.inquiry import Inquiry

        window = Window(clock, max(_LEAST_PATIENCE, _PATIENT_ITERATIONS * order.result.pace))
        inquiry = Inquiry(window, order, self.sampler, self.send, self._home)
        Agent._window, self._explaining = window, (clock, order.result, latest)
        self._paused(lambda: window.open(inquiry.run))

    def _paused(self, wait: Callable[[], None]) -> None:
        with span("memwatch looks at the heap"):
            wait()

    def _end_window(self, clock: Clock) -> None:
        window = Agent._window
        if window and window.clock is clock and not window.is_over and os.getpid() == self._pid:
            window.end()

    def _stop(self, clock: Clock) -> None:
        self._guard, self.has_stopped = None, True
        if self._explaining:
            self._end_window(self._explaining[0])
        note = (
            f"stopped at {clock.unit} {clock.count:,}, "
            f"short of the {format_size(self._limit.bytes)} limit"
        )
        if path := self._request.checkpoint:
            try:
                save_checkpoint(Path(path), clock.model())
                note += f"; the model is saved in {path}"
            except Exception as error:
                note += f"; no checkpoint could be saved: {error}"
        self.send(Noted(note, urgent=True))
        (clock.stop or exit_job)()

    def give_up(self, error: Exception) -> None:
        frames = traceback.walk_tb(error.__traceback__)
        if any(self._code.owns(frame.f_code.co_filename) for frame, _ in frames):
            raise error  # from the job's own signal handler
        if not self.is_active:
            return
        self.is_active = False
        with contextlib.suppress(Exception):
            cause = f"{type(error).__name__}: {error}"
            self._deliver(
                Noted(f"watching ended early, and the job went on ({cause})", urgent=True)
            )
