"""The agent in a job. It samples the job's loops, and starts an explanation when it is asked."""

import collections
import contextlib
import gc
import math
import os
import traceback
from _thread import allocate_lock
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Protocol

from msgspec.structs import replace

from memwatch import clock
from memwatch.agent.environment import describe_environment
from memwatch.agent.job import line_tracing
from memwatch.agent.job.budget import TracingBudget
from memwatch.agent.job.checkpoints import save_checkpoint
from memwatch.agent.job.exiting import exit_job
from memwatch.agent.job.live_explainer import LiveExplainer
from memwatch.agent.job.loop import JobLoop
from memwatch.agent.job.tracing_periods import periods
from memwatch.agent.sampling import quick_counters, take_sample, wait_for_results
from memwatch.agent.timeline.recorder import Recorder
from memwatch.agent.timeline.spans import span
from memwatch.explain import paths
from memwatch.explain.user_code import UserCode
from memwatch.model import Environment, Sample
from memwatch.model.events import (
    Capped,
    Event,
    ExplainRequest,
    LoopEnded,
    LoopStarted,
    Noted,
    Observed,
    Sampled,
    Versions,
)
from memwatch.model.options import Options
from memwatch.probes.limits import available_cores
from memwatch.probes.process import own_processes
from memwatch.probes.python_heap import collects_garbage
from memwatch.probes.room import LimitGuard, find_limit, room_left
from memwatch.probes.sampler import Sampler, unread_note
from memwatch.units import format_size

SECONDS_FOR_A_LAST_WALK = 30.0
_SECONDS_TO_CANCEL, _POLL_SECONDS = 2.0, 0.02
_RECENT_SECONDS = 0.01
_CHILDHOOD_SECONDS = 0.5
"""A child is not sampled sooner, so that a short-lived one costs almost nothing."""
_SERVING_SECONDS = 1.0
"""For this long after a request began, calls of a model are taken to be a part of it."""
_LEAST_WAIT_FOR_A_STEP = 1.0
_MOST_POSTPONED = 256
_ITERATIONS_PER_COLLECTION = 10
"""A job that runs full collections this often loses little if tracing adds a few."""


class Link(Protocol):
    """The agent's connection to the session. Neither method ever waits."""

    def send(self, event: Event) -> None: ...

    def requests(self) -> list[ExplainRequest]: ...


class Agent:
    """An error in here ends the watching, and never the job."""

    # Tracing is global to the process, so its agents take turns.
    _explainer: ClassVar[LiveExplainer | None] = None

    def __init__(
        self, link: Link, options: Options, home: object = None, started: float | None = None
    ) -> None:
        """`home` is an object from the user's package, if that may be installed."""
        self._options, self._home = options, home
        self.code = UserCode(home)
        self._started = started or clock.now()
        self._begin_in_this_process(link)
        self.limit = find_limit(options.limit)
        self._guard = LimitGuard(self.limit, self._pid) if options.stops_before_limit else None
        self._loops = 0
        self._reads_room, self._first_sample_at = True, 0.0
        self.sampler = Sampler(whole_job=True, on_failure=self._lose_signal)
        self._lost: set[str] = set()
        paths.show_keys(options.keys)
        # A default thread pool starts up to this many threads, one by one, as it needs them.
        self._instrument = replace(
            self.sampler.instrument, count_resolution=min(32, available_cores() + 4) + 2
        )

    def _begin_in_this_process(self, link: Link) -> None:
        self._link, self._pid = link, os.getpid()
        self._budget = TracingBudget(self._started)
        self.first_epoch_left: Callable[[], float | None] = lambda: None
        """Gives the share of a first epoch that is still to come, while one is under way."""
        self.trainer: tuple[JobLoop, Callable[[Path], None]] | None = None
        """The steps of the trainer that is running, and its way to save a checkpoint."""
        self.in_library_calls: set[JobLoop] = set()
        self._awaits_a_step_until = self._stepped_at = 0.0
        self._requests: dict[int, ExplainRequest] = {}
        self._postponed = collections.deque[Event](maxlen=_MOST_POSTPONED)
        self._one_thread = allocate_lock()
        self._latest_at = 0.0
        self._environment: Environment | None = None
        self.last_request_at = -math.inf
        self.latest: Sample | None = None
        self.latest_loop: JobLoop | None = None
        self.recorder: Recorder | None = None
        self.is_active = True
        self.is_suspected = False
        """Whether memwatch has asked for the cause of growth in any of the process's loops."""
        self.has_stopped = self.is_closing = False
        self.iterations = 0
        self.last_iteration_at = -math.inf
        """These two are for all loops together, except the one that counts seconds."""

    @property
    def seconds(self) -> float:
        return clock.now() - self._started

    @property
    def is_serving(self) -> bool:
        return self.seconds - self.last_request_at < _SERVING_SECONDS

    @property
    def has_size_tolerance(self) -> bool:
        return self._options.tolerance.share is None

    @property
    def is_undisturbed(self) -> bool:
        """Whether all that is allocated now is the job's own."""
        return not periods.is_running

    def leave_the_rest_to_the_tree(self) -> None:
        """memwatch's own process then reads the room that is left, and judges each child alone."""
        self._reads_room = False
        signals = tuple(signal for signal in self._instrument.signals if signal != "child_memory")
        self._instrument = replace(self._instrument, signals=signals)

    def become_child(self, link: Link, born: float) -> None:
        """Starts again in a child, which leaves the memory limit to the first process."""
        Agent._explainer = self._guard = line_tracing.tracer = None
        own_processes.clear()
        periods.changes = 0
        self._begin_in_this_process(link)
        self._first_sample_at = born + _CHILDHOOD_SECONDS
        self.sampler.weighs_children = False

    def join(self) -> None:
        """Makes sure that memwatch has heard of this process."""
        try:
            if self.is_active and os.getpid() == self._pid:
                self.take_requests()
        except Exception as error:
            self.give_up(error)

    def postpone(self, event: Event) -> None:
        """Unlike `send`, this is safe in a signal handler and in a finalizer."""
        self._postponed.append(event)

    def send_postponed(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self.send(self._postponed.popleft())

    def new_loop(self, unit: str, description: str) -> JobLoop:
        self._loops += 1
        return JobLoop(self._loops, unit, description)

    def restart(self, loop: JobLoop, planned: int | None, *, warming: bool = False) -> None:
        self._end_rounds(loop)
        loop.restart(planned, self.seconds, warming=warming)

    def count(self, loop: JobLoop, done: int = 1, *, sample: bool = True) -> None:
        """The loop has done that many more iterations. With 0, it may be within one."""
        loop.count += done
        if not self.is_active:
            return
        now = self.seconds
        sample = sample and now >= self._first_sample_at
        if done:
            loop.longest_gap, loop.counted_at = max(loop.longest_gap, now - loop.counted_at), now
        if loop.replaces_seconds:
            self.iterations += 1
            self.last_iteration_at = now
        try:
            explainer = self._running_explainer()
            if sample and loop.is_due(now):
                self._on_one_thread(self._sample, loop)
            if done and not explainer and loop.number in self._requests:
                self._on_one_thread(self._start_explainer, loop)
                explainer = self._running_explainer()
            if done and explainer and explainer.rounds.is_pause_due(loop):
                self._on_one_thread(self._pause, explainer)
            must_stop = self._guard and self._can_stop(loop, now) and self._guard.is_near()
        except Exception as error:
            self.give_up(error)
            return
        if must_stop:
            self._stop(loop)

    def end_loop(self, loop: JobLoop, *, finished: bool = True, forget: bool = False) -> None:
        """A loop that did not finish keeps its planned length, for the tolerance and forecast."""
        self._end_rounds(loop)
        if forget:
            self._requests.pop(loop.number, None)
        if loop.is_reported and finished:
            loop.is_reported = False
            self.send(LoopEnded(loop.number, forget))

    def report_returns(self) -> None:
        """Ends the loops whose library call has returned, with a sample of what that has left."""
        for loop in list(self.in_library_calls):
            if loop.library_call and loop.library_call():
                continue
            self.in_library_calls.discard(loop)
            self._end_rounds(loop)
            if loop.is_reported and self.is_active:
                loop.is_reported = False
                self.send(LoopEnded(loop.number, returned=self._take_sample(0)))

    def observe(self) -> None:
        """Reports a sample that belongs to no loop."""
        try:
            if self.is_active and self.seconds >= self._first_sample_at:
                self.report_returns()
                self.send(Observed(self._take_sample(0)))
        except Exception as error:
            self.give_up(error)

    def recent_sample(self) -> Sample | None:
        """For a log of the job's own. There is none while tracing adds to the heap."""
        sample = self.latest
        if not (sample and self.seconds - self._latest_at < _RECENT_SECONDS):
            sample = self._take_sample(0) if self.is_active else None
        has_traced = Agent._explainer and Agent._explainer.has_traced
        return None if sample and sample.is_traced and has_traced else sample

    def take_requests(self) -> None:
        self._requests.update({request.loop: request for request in self._link.requests()})

    def close(
        self, waits: Callable[[], bool] = lambda: True, sleep: Callable[[float], None] | None = None
    ) -> None:
        """A walk of the heap that is under way gets some time to finish, for as long as `waits`.

        A thread of ours must give its own way to sleep.
        """

        def wait_while(condition: Callable[[], object], seconds: float) -> None:
            deadline = clock.now() + seconds
            while condition() and clock.now() < deadline:
                (sleep or clock.sleep)(_POLL_SECONDS)

        self.is_closing = True
        wait_while(self._one_thread.locked, _SECONDS_TO_CANCEL)  # it may be starting an explainer
        self.observe()
        self.send_postponed()
        explainer = self._running_explainer()
        if explainer and explainer.send == self.send and os.getpid() == self._pid:
            explainer.rounds.end()
            try:
                wait_while(lambda: self._running_explainer() and waits(), SECONDS_FOR_A_LAST_WALK)
            finally:
                explainer.cancel()
                wait_while(self._running_explainer, _SECONDS_TO_CANCEL)
        self.is_active = False
        if Agent._explainer and Agent._explainer.finished.is_set():
            Agent._explainer = None

    def send(self, event: Event) -> None:
        try:
            if self.is_active and os.getpid() == self._pid:
                self._link.send(event)
        except Exception as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        self._raise_if_the_jobs(error)
        if not self.is_active:
            return
        self.is_active = False
        if explainer := self._running_explainer():
            explainer.cancel()
        with contextlib.suppress(Exception):
            cause = f"{type(error).__name__}: {error}"
            note = f"watching ended early, and the job went on ({cause})"
            self._link.send(Noted(note, urgent=True, ends_watch=True))

    def _lose_signal(self, label: str, error: Exception) -> None:
        self._raise_if_the_jobs(error)
        if label not in self._lost:
            self._lost.add(label)
            self.send(Noted(unread_note(label, error), urgent=True))

    def _raise_if_the_jobs(self, error: Exception) -> None:
        """The job's signal handlers can run, and raise, in the middle of our code."""
        frames = traceback.walk_tb(error.__traceback__)
        if any(self.code.owns(frame.f_code.co_filename) for frame, _ in frames):
            raise error

    @staticmethod
    def _running_explainer() -> LiveExplainer | None:
        explainer = Agent._explainer
        return None if explainer is None or explainer.finished.is_set() else explainer

    def _on_one_thread(self, action: Callable[..., None], argument: object) -> None:
        """Other threads go on with the job. A forked child is not watched from inside."""
        self.is_active = self.is_active and os.getpid() == self._pid
        if self.is_active and self._one_thread.acquire(blocking=False):
            try:
                action(argument)
            finally:
                self._one_thread.release()

    def _sample(self, loop: JobLoop) -> None:
        started = clock.thread_seconds()  # a wait for the GIL or for a core costs the job nothing
        if loop.unit != "second":
            wait_for_results()
        sample = self._take_sample(loop.count)
        if (environment := describe_environment(self._instrument)) != self._environment:
            self._environment = environment
            self.send(Versions(environment))
        if not loop.is_reported:
            loop.collections_at_start = _full_collections()
            found = LoopStarted(
                loop.number,
                loop.unit,
                loop.description,
                self._instrument,
                loop.planned,
                loop.first,
                loop.trains,
                loop.within,
            )
            self.send(found)
        if loop.cap:
            self.send(Capped(loop.number, loop.count, [loop.cap()]))
        if self.recorder:
            self.recorder.mark()
        room = room_left(self.limit, self._pid) if self._reads_room else None
        left = self.first_epoch_left()
        self.send(Sampled(loop.number, sample, room, loop.steps, loop.warming, left))
        self.latest_loop = loop
        loop.sampled(sample, self.seconds, clock.thread_seconds() - started)
        self.take_requests()

    def _take_sample(self, iteration: int) -> Sample:
        changes = periods.changes
        sample = take_sample(self.sampler, iteration, round(self.seconds, 4))
        self.latest = replace(sample, tracing=periods.mark_since(changes))
        self._latest_at = self.seconds
        return self.latest

    def _start_explainer(self, loop: JobLoop) -> None:
        if self.is_closing:
            return
        if Agent._explainer:
            self._sample(loop)  # this shows what the last explanation left behind
        collections = _full_collections() - loop.collections_at_start
        collects = collects_garbage() and _ITERATIONS_PER_COLLECTION * collections >= loop.count
        request, self.is_suspected = self._requests.pop(loop.number), True
        explainer = LiveExplainer(loop, request, self.send, self._budget, collects=collects)
        explainer.start(self._home, quick_counters(self.sampler))
        Agent._explainer = explainer

    def _pause(self, explainer: LiveExplainer) -> None:
        with span("memwatch looks at the heap"):
            explainer.rounds.pause()

    def _end_rounds(self, loop: JobLoop) -> None:
        if (explainer := self._running_explainer()) and explainer.rounds.loop is loop:
            explainer.rounds.end()

    def _can_stop(self, loop: JobLoop, now: float) -> bool:
        """A trainer is stopped between two steps, unless the next is overdue, as in evaluation."""
        if self.trainer and loop is self.trainer[0]:
            self._awaits_a_step_until = now + max(
                _LEAST_WAIT_FOR_A_STEP, 2 * (now - self._stepped_at)
            )
            self._stepped_at = now
        elif self.trainer and now < self._awaits_a_step_until:
            return False
        return os.getpid() == self._pid

    def _stop(self, loop: JobLoop) -> None:
        self._guard, self.has_stopped = None, True
        if explainer := self._running_explainer():
            explainer.rounds.end()
        limit = format_size(self.limit.bytes)
        shown = self.trainer[0] if self.trainer else loop
        place = f"{shown.unit} {shown.first + shown.count:,}"
        note = f"stopped at {place}, before it reached the {limit} limit"
        if path := self._options.checkpoint:
            save = self.trainer[1] if self.trainer else None
            note += f"; {save_checkpoint(Path(path), loop.model(), save)}"
        self.send(Noted(note, urgent=True))
        (loop.stop or exit_job)()


def _full_collections() -> int:
    return int(gc.get_stats()[-1]["collections"])
