"""Letting the explainer run a job's loop in rounds.

The explainer expects to call the step itself. In a job it has a thread of its own, and its
`advance` waits until the job has done some iterations. The job then pauses for a moment, so that
each round ends where an iteration does.
"""

import gc
import math
import sys
import threading
import time
from collections.abc import Callable

from memwatch.agent.job import line_tracing, main_thread
from memwatch.agent.job.loop import JobLoop
from memwatch.explain.allocations import RoundsEnded

_LEAST_PATIENCE, _PATIENT_ITERATIONS = 10.0, 20
"""A loop has ended if it rests for both of these, and for twice as long as it ever has."""
_LONGEST_PAUSE, _PAUSE_SHARE = 0.15, 0.5
"""The job goes on after this long, or after this share of a slow iteration."""
_FEWEST_FROM_WITHIN = 4
"""On a busy machine, the pause may be over before a round begins, and with it the line that leaks.

Such a round needs several iterations, so that the part which it missed counts for little.
"""


class Rounds:
    def __init__(
        self, loop: JobLoop, pace: float, sleep: Callable[[], None], wake: Callable[[], None]
    ) -> None:
        """`sleep` waits briefly on the explainer's thread, and `wake` ends that wait."""
        self.loop, self._sleep, self._wake = loop, sleep, wake
        self.collects = False
        """Whether the job collects its garbage, on its own thread, at the end of each round."""
        self._patience = max(_LEAST_PATIENCE, _PATIENT_ITERATIONS * pace, 2 * loop.longest_gap)
        self._longest_pause = max(_LONGEST_PAUSE, _PAUSE_SHARE * pace)
        self._pause_at, self._pause_by = float(loop.count), math.inf
        self._resumed: threading.Event | None = None
        self._pauses = 0
        self._began_at: int | None = None
        self._has_ended = False

    @property
    def can_pause(self) -> bool:
        """Seconds are counted on a thread of ours, so there is no thread of the job to pause."""
        return self.loop.unit != "second"

    @property
    def _is_paused(self) -> bool:
        return self._resumed is not None and not self._resumed.is_set()

    # These run on the job's threads.

    def is_pause_due(self, loop: JobLoop) -> bool:
        is_due = self.loop.count >= self._pause_at or time.monotonic() >= self._pause_by
        return is_due and loop is self.loop and self.can_pause

    def pause(self) -> None:
        self._pause_at = self._pause_by = math.inf
        line_tracing.tracer = None
        if self.collects:
            gc.collect()
        resumed = self._resumed = threading.Event()
        self._pauses += 1
        self._wake()
        resumed.wait(self._longest_pause)
        resumed.set()
        if not self.loop.is_shared:  # one thread's lines must not be blamed for another's
            line_tracing.lend()

    def end(self) -> None:
        self._has_ended = True
        self._wake()

    # These run on the explainer's thread.

    def wait_for_pause(self) -> None:
        """Returns when the job is between two iterations, or has left the loop."""
        if self.can_pause and not self._is_paused:
            self._run_until(min(self._pause_at, self.loop.count + 1), math.inf)

    def begin(self) -> None:
        """The next round begins in this pause, if the job is still in one."""
        if self._began_at is None and self._is_paused:
            self._began_at = self.loop.count

    def advance(self, iterations: int, seconds: float) -> int:
        if iterations <= 0:
            return 0
        self.begin()
        start, deadline = self._began_at, time.monotonic() + seconds
        self._began_at = None
        if start is None:
            start = self.loop.count
            if self.can_pause:
                iterations = max(iterations + 1, _FEWEST_FROM_WITHIN)
        if self.can_pause:
            line_tracing.tracer = sys.gettrace()
            is_done = self._run_until(start + iterations, deadline)
        else:
            began = time.monotonic()
            deadline = min(began + iterations, max(deadline, began + 1))
            while time.monotonic() < deadline and not self._has_ended:
                self._sleep()
            is_done = not self._has_ended
        if not is_done:
            raise RoundsEnded("the loop ended before the tracing did")
        return max(1, self.loop.count - start if self.can_pause else round(deadline - began))

    def collect_in_job(self) -> bool:
        """Has the job run one collection on a thread of its own. Returns whether it did."""
        if not self.can_pause:
            return main_thread.call(gc.collect, self._sleep)
        self.collects = True
        try:
            return self._run_until(self.loop.count + 1, math.inf)
        finally:
            self.collects = False

    def resume(self) -> None:
        """Lets the job run on, without another pause."""
        self._pause_at = self._pause_by = math.inf
        line_tracing.tracer = self._began_at = None
        if self._resumed:
            self._resumed.set()

    def _run_until(self, count: float, deadline: float) -> bool:
        pauses, seen, seen_at = self._pauses, self.loop.count, time.monotonic()
        self._pause_at, self._pause_by = count, deadline
        if self._resumed:
            self._resumed.set()
        try:
            while self._pauses == pauses and not self._has_ended:
                self._sleep()
                if self.loop.count != seen:
                    seen, seen_at = self.loop.count, time.monotonic()
                elif time.monotonic() - seen_at > self._patience:
                    self._has_ended = True
        finally:
            if self._pauses == pauses:
                self.resume()
        return self._pauses != pauses
