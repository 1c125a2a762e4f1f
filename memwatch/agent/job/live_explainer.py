"""The explainer in a running job: on a thread of its own, with the heap read in a copy."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec.structs import replace

from memwatch.agent.job import main_thread, profile_hook
from memwatch.agent.job.budget import TracingBudget
from memwatch.agent.job.garbage_check import (
    MOST_OF_THE_GROWTH,
    comes_down,
    growing_garbage,
    piled_up_garbage,
)
from memwatch.agent.job.loop import JobLoop
from memwatch.agent.job.process_copy import ProcessCopy, why_no_copy
from memwatch.agent.job.rounds import Rounds
from memwatch.agent.job.threads import AgentThread
from memwatch.agent.job.tracing_periods import periods
from memwatch.agent.peak_tracing import peak_tracer
from memwatch.explain.allocations import ExplanationAbandoned, RoundsEnded, TracerUnavailable
from memwatch.explain.driver import explain
from memwatch.explain.explainer import Counters
from memwatch.explain.heap_search import search_own_objects
from memwatch.explain.loop import ExplainedLoop, Host, Reading
from memwatch.explain.native_tracing import NATIVE
from memwatch.explain.user_code import UserCode
from memwatch.model import HEAP_SIGNALS, Cap, Diagnosis
from memwatch.model.events import Announced, Capped, Event, Explained, ExplainRequest
from memwatch.probes.allocators import return_freed_memory
from memwatch.probes.heap_gaps import count_gaps, fill_gaps
from memwatch.probes.limits import available_memory, memory_limit
from memwatch.probes.python_heap import clear_type_cache, collects_garbage

Value = TypeVar("Value")

_POLL_SECONDS, _ROOM_CHECK_SECONDS = 0.05, 0.2
_LEAST_ROOM, _ROOM_SHARE = 256 << 20, 0.02
"""Tracing and copies end when less memory than either of these is left."""
_WALK_SECONDS, _PAUSED_WALK_SECONDS = 120.0, 0.1
_SOON_SECONDS, _SOON_SHARE = 3.0, 0.1
"""How long tracing waits for the holder search, which may show that it is not needed."""
_AMPLE_STRIDES = 15
"""With fewer strides left in the loop, tracing starts without waiting."""


class LiveExplainer(Host):
    is_job = True

    def __init__(
        self,
        loop: JobLoop,
        request: ExplainRequest,
        send: Callable[[Event], None],
        budget: TracingBudget,
        *,
        collects: bool,
    ) -> None:
        """Make it on the thread that runs the loop.

        With `collects`, the job collects its garbage after each traced round.
        """
        self.request, self.send, self._budget, self._collects = request, send, budget, collects
        self._thread, self.library_line = AgentThread(), loop.library_line
        self.rounds = Rounds(loop, request.result.pace, self._sleep, self._thread.wake)
        self.finished = threading.Event()
        self._is_profiled = not peak_tracer.is_on and bool(
            sys.getprofile() or threading.getprofile()
        )
        self._is_tracing = self.has_traced = self._is_cancelled = self._has_checked_caps = False
        self._copies: list[ProcessCopy] = []
        self._least_room = max(_LEAST_ROOM, _ROOM_SHARE * memory_limit())
        self._room_checked = 0.0

    def start(self, home: object, counters: Counters) -> None:
        periods.set_running(True)  # the search for a holder allocates too
        self._thread.start(functools.partial(peak_tracer.paused()(self._run), home, counters))

    def cancel(self) -> None:
        """Ends it without waiting for a walk of the heap."""
        self._is_cancelled = True
        self.rounds.end()

    # The methods of a Host.

    def read(self, reader: Callable[[], Value], kind: Any) -> Reading[Value]:
        if not self._is_tracing:
            self.rounds.wait_for_pause()
        if self._no_copy:
            return Reading(reader())
        copy = ProcessCopy(reader, kind, keeps_tracing=self._is_tracing)
        if copy.may_be_stuck:
            copy.close()
            copy = ProcessCopy(reader, kind, keeps_tracing=self._is_tracing)
        self._copies.append(copy)
        return _CopyReading(copy, self)

    def settle(self) -> None:
        clear_type_cache()

    def begin_round(self) -> None:
        self.rounds.begin()

    @contextlib.contextmanager
    def tracing(self, what: str) -> Iterator[None]:
        if what == NATIVE and self._has_a_profiler():
            raise TracerUnavailable("a profiler or --trace-calls has the hook that memray needs")
        if what == NATIVE and "gevent.monkey" in sys.modules:
            raise TracerUnavailable("memray's support for gevent is experimental")
        self._check_limits(is_tracing=True)
        self.rounds.wait_for_pause()
        self.send(Announced(f"memory is growing; tracing {what}, which slows the job for a moment"))
        started = time.monotonic()
        self._is_tracing = self.has_traced = True
        self.rounds.collects = self._collects
        self._budget.start(self.rounds.loop, self.request.result.pace)
        try:
            yield
        finally:
            self._is_tracing = self.rounds.collects = False
            self._budget.stop()
            self.rounds.resume()
            self.send(Announced(f"tracing ended after {time.monotonic() - started:.1f} s"))

    def after_search(self, caps: list[Cap], held_rate: float) -> None:
        leak = self.request.result
        if self._has_checked_caps:
            return
        self._has_checked_caps = True
        rate = next(growth.per_iteration for growth in leak.growth if growth.signal == leak.signal)
        is_on_heap = leak.signal in HEAP_SIGNALS
        # A job's samples include its garbage, so growth that nothing holds may be just that.
        may_be_garbage = not is_on_heap or held_rate < MOST_OF_THE_GROWTH * rate
        if may_be_garbage and collects_garbage() and not self._no_copy:
            caps = [*caps, *growing_garbage(self._loop, self.rounds, leak, self._counters)]
        if caps or not self.request.traces:
            self.send(Capped(self.rounds.loop.number, self.rounds.loop.count, caps))
        filling = sum(cap.bytes_per_iteration for cap in caps)
        is_capped = filling >= MOST_OF_THE_GROWTH * rate and is_on_heap
        # If the judge has seen such caps and still asks, what is left is a leak.
        if (is_capped or any(leak.signal in cap.also_holds for cap in caps)) and not leak.caps:
            raise ExplanationAbandoned

    # The explainer's thread.

    def wait_for(self, copy: ProcessCopy, *, briefly: bool) -> bool:
        """Lets the job run, and be sampled, until the copy has answered."""
        started = time.monotonic()
        longest = self._seconds_to_spare() if briefly else _WALK_SECONDS * 3
        try:
            while not copy.is_done and (waited := time.monotonic() - started) < longest:
                self.rounds.resume()
                # Nothing is allocated here meanwhile, so the samples of a long wait can be judged.
                periods.set_running(self._is_tracing or waited < _SOON_SECONDS)
                self._sleep()
        finally:
            periods.set_running(True)
        return copy.is_done

    def _run(self, home: object, counters: Counters) -> None:
        leak, stride, gaps = self.request.result, self.request.stride, None
        try:
            gaps = count_gaps()
            self._choose_how_to_walk()
            self._counters = counters
            self._loop = ExplainedLoop(home, self.rounds.advance, UserCode(home), self, stride)
            with contextlib.suppress(RoundsEnded, TracerUnavailable):
                if leak.signal not in HEAP_SIGNALS:
                    self.after_search([], 0)
                elif caps := self._piled_up_garbage():
                    self.send(Capped(self.rounds.loop.number, self.rounds.loop.count, caps))
                    return
                elif not self.request.traces:
                    search, _ = search_own_objects(self._loop, leak.bytes_per_iteration, stride)
                    self.after_search(search.result().caps, search.result().held_rate)
            if self.request.traces:
                explain(self._loop, leak, counters, self._report)
        except ExplanationAbandoned:
            pass
        finally:
            self.rounds.resume()
            for copy in self._copies:
                copy.close()
            if self.has_traced:
                self._tidy_the_heap(gaps)
            periods.set_running(False)
            self.finished.set()

    def _tidy_the_heap(self, gaps_before: int | None) -> None:
        return_freed_memory()
        if gaps_before is not None:  # only a thread that uses an arena can fill its gaps
            sleep = functools.partial(self._thread.sleep, _POLL_SECONDS)
            main_thread.call(functools.partial(fill_gaps, gaps_before), sleep)

    def _piled_up_garbage(self) -> list[Cap]:
        """It is weighed first where the rounds of a search would be long."""
        leak = self.request.result
        can_weigh = collects_garbage() and not self._no_copy and "heap" in self._counters
        if not (can_weigh and leak.signal == "heap" and comes_down(leak)):
            return []
        return piled_up_garbage(self._loop, leak, self._counters)

    def _choose_how_to_walk(self) -> None:
        self._no_copy = why_no_copy(2 * self._least_room)
        self.walk_seconds = self.library_walk_seconds = _WALK_SECONDS
        if self._no_copy:
            # Here a walk pauses the job. It also holds the job's objects, so it is safe only while
            # nothing can drop them. Reading a frame's locals would keep them alive.
            is_still = self.rounds.can_pause and threading.active_count() == 1
            self.walk_seconds = _PAUSED_WALK_SECONDS if is_still else 0
            self.library_walk_seconds = 0
            self.reads_frames = self.can_start_processes = False

    def _has_a_profiler(self) -> bool:
        """The hook of a thread that runs the loop was read when this explainer was made."""
        if self._is_profiled or self.rounds.can_pause:
            return self._is_profiled
        if self._no_copy:
            return "cProfile" in sys.modules  # this is the only sign that is safe to read
        return self.read(profile_hook.is_set_on_another_thread, bool).result()

    def _report(self, diagnosis: Diagnosis, final: bool) -> None:
        if self._no_copy:
            limited = f"the search for a holder was cut short, because {self._no_copy}"
            diagnosis = replace(diagnosis, missing=[*diagnosis.missing, limited], complete=False)
        self.send(Explained(self.rounds.loop.number, diagnosis, final, self.rounds.loop.count))

    def _seconds_to_spare(self) -> float:
        loop, leak = self.rounds.loop, self.request.result
        if loop.planned and loop.planned - loop.count < _AMPLE_STRIDES * self.request.stride:
            return 0.0
        return min(_SOON_SECONDS, _SOON_SHARE * (leak.linear_over or 0) * leak.pace + _POLL_SECONDS)

    def _sleep(self) -> None:
        self._thread.sleep(_POLL_SECONDS)
        if self._is_cancelled:
            raise RoundsEnded("the job ended before the search for a holder did")
        if time.monotonic() - self._room_checked > _ROOM_CHECK_SECONDS:
            self._room_checked = time.monotonic()
            for copy in self._copies:
                copy.check()
            self._check_limits(is_tracing=self._is_tracing)

    def _check_limits(self, *, is_tracing: bool) -> None:
        if available_memory() < self._least_room:
            raise RoundsEnded("too little memory was left to look for the cause safely")
        if is_tracing and self._budget.is_spent:
            budget = f"{self._budget.seconds:.0f} s"
            raise RoundsEnded(f"tracing stopped, because it had used its budget of {budget}")


class _CopyReading(Reading[Any]):
    def __init__(self, copy: ProcessCopy, explainer: LiveExplainer) -> None:
        self._copy, self._explainer = copy, explainer

    def arrives_soon(self) -> bool:
        return self._explainer.wait_for(self._copy, briefly=True)

    def result(self) -> Any:
        if self._copy.is_in_the_job and not self._explainer.wait_for(self._copy, briefly=False):
            raise TracerUnavailable("the copy of the process took too long")
        return self._copy.value()
