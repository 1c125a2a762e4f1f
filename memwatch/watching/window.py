"""A short stretch of a job in which the explainer steps its loop.

The explainer expects to call the step itself. So it runs on a thread of its own, where
`advance` lets the job go on for some iterations, and the job waits while the heap is read.
"""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from memwatch.explain.allocations import LoopEnded
from memwatch.watching.clock import Clock

_LONGEST_PAUSE = 120.0


class Window:
    def __init__(self, clock: Clock, patience: float) -> None:
        """A loop that does not beat for `patience` seconds is taken to have ended."""
        self.clock, self._patience = clock, patience
        self.is_over = False
        self._turn = threading.Condition()
        self._holding = True
        self._ended = False
        self._until_count = self._until_time = math.inf
        self._tracer: Any = None

    # On the job's threads.

    def open(self, work: Callable[[], None]) -> None:
        threading.Thread(target=self._run, args=(work,), name="memwatch", daemon=True).start()
        self._wait()

    def is_due(self) -> bool:
        return self.clock.count >= self._until_count or time.monotonic() >= self._until_time

    def hold(self) -> None:
        with self._turn:
            self._holding, self._tracer = True, None
            self._until_count = self._until_time = math.inf
            self._turn.notify_all()
        self._wait()

    def end(self, *, wait: bool = True) -> None:
        """Let the explainer conclude from what it has."""
        with self._turn:
            self._ended = True
            self._turn.notify_all()
            self._turn.wait_for(lambda: self.is_over, _LONGEST_PAUSE if wait else 0)

    def _wait(self) -> None:
        with self._turn:
            if not self._turn.wait_for(lambda: not self._holding, _LONGEST_PAUSE):
                self._ended = True
        # Never over a debugger's, nor where one thread's lines would be blamed for another's.
        if self._tracer and sys.gettrace() in (None, self._trace) and not self.clock.is_shared:
            frame: FrameType | None = sys._getframe()
            while frame:
                frame.f_trace = self._trace if self._tracer(frame, "call", None) else None
                frame = frame.f_back
            sys.settrace(self._trace)

    def _trace(self, frame: FrameType, event: str, argument: object) -> Any:
        """Lends the explainer's line tracer to this thread, until the round ends."""
        if (tracer := self._tracer) is None:
            sys.settrace(None)
            return None
        for_lines = tracer(frame, "call", None)
        if for_lines and event != "call":
            for_lines(frame, event, argument)
        return self._trace if for_lines else None

    # On the explainer's thread.

    def advance(self, iterations: int, seconds: float) -> int:
        if iterations <= 0:
            return 0
        if not self._holding:
            self._release(1, math.inf, None)  # a round starts where an iteration does
        return self._release(iterations, seconds, sys.gettrace())

    @contextlib.contextmanager
    def meanwhile(self) -> Iterator[None]:
        self._let_go()
        yield

    def _release(self, iterations: int, seconds: float, tracer: object) -> int:
        with self._turn:
            if self._ended:
                raise LoopEnded
            start = seen = self.clock.count
            self._until_count, self._until_time = start + iterations, time.monotonic() + seconds
            self._holding, self._tracer = False, tracer
            self._turn.notify_all()
            while not self._turn.wait_for(lambda: self._holding or self._ended, self._patience):
                self._ended, seen = self.clock.count == seen, self.clock.count
            if not self._holding:
                self._let_go()
                raise LoopEnded
            return max(1, self.clock.count - start)

    def _let_go(self) -> None:
        with self._turn:
            self._holding, self._tracer = False, None
            self._until_count = self._until_time = math.inf
            self._turn.notify_all()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            with self._turn:
                self.is_over = True
                self._let_go()
